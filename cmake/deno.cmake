# Deno and its runner, for the process engine.
set(folder ${LIBEXEC}/deno)
if(NOT DENO)
  file(REMOVE_RECURSE ${folder})
  return()
endif()

# A copy and not a link, since a sandbox sees this folder and not the cache.
file(COPY ${DENO} DESTINATION ${folder}
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
foreach(name arguments runner.mjs)
  configure_file(guest/javascript/deno/${name} ${folder}/${name} COPYONLY)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS guest/javascript/src/*.ts guest/javascript/deno/*.ts)
add_custom_command(OUTPUT ${folder}/bundle.js
  COMMAND node ${PROJECT_SOURCE_DIR}/guest/javascript/build.mjs ${folder}/bundle.js --deno
  DEPENDS ${sources} guest/javascript/build.mjs guest/javascript/deno/tsconfig.json package-lock.json
  COMMENT "Bundling the JavaScript runner for Deno" VERBATIM)
add_custom_target(guest-deno ALL DEPENDS ${folder}/bundle.js)

sources_in(files ${zygote}/deno)
add_library(cloche-deno-template MODULE ${files} ${zygote}/fork_server.c ${zygote}/reparent.c ${zygote}/thread_state.c)
# See threads.h.
target_compile_definitions(cloche-deno-template PRIVATE fork=_Fork)
target_link_libraries(cloche-deno-template common)
target_link_options(cloche-deno-template PRIVATE LINKER:--exclude-libs=libseccomp.a,--exclude-libs=libsodium.a)
set_target_properties(cloche-deno-template PROPERTIES OUTPUT_NAME cloche-template LIBRARY_OUTPUT_DIRECTORY ${folder})
