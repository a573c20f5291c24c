# The vm engine's launcher, init and builder. Its image is made later, by `cloche vm build`.
file(GLOB builder CONFIGURE_DEPENDS src/engine/vm/builder/*.py src/engine/vm/builder/*.lock)
foreach(file ${builder})
  get_filename_component(name ${file} NAME)
  configure_file(${file} ${LIBEXEC}/vm/builder/${name} COPYONLY)
endforeach()

add_executable(cloche-monitor src/engine/vm/launcher/main.c)
target_link_libraries(cloche-monitor common)
set_target_properties(cloche-monitor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

sources_in(files guest/init)
add_executable(cloche-init guest/init/main.c ${files})
target_link_libraries(cloche-init core)
target_link_options(cloche-init PRIVATE -static-pie -s)
set_target_properties(cloche-init PROPERTIES OUTPUT_NAME init RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC}/vm)

# An image is for one build of what goes in it, which the stamp names.
set(parts ${builder} ${runner_copies} $<TARGET_FILE:cloche-init> $<TARGET_FILE:cloche-nursery>
          $<TARGET_FILE:cloche-template>)
if(DENO)
  list(APPEND parts ${DENO} ${LIBEXEC}/deno/bundle.js ${LIBEXEC}/deno/arguments ${LIBEXEC}/deno/runner.mjs
       $<TARGET_FILE:cloche-deno-template>)
endif()
add_custom_command(OUTPUT ${LIBEXEC}/vm/stamp
  COMMAND sh -c "cat \"$@\" | sha256sum | cut -c1-32 > \"$0\"" ${LIBEXEC}/vm/stamp ${parts}
  DEPENDS ${parts}
  COMMENT "Stamping the vm engine's parts" VERBATIM)
add_custom_target(vm-stamp ALL DEPENDS ${LIBEXEC}/vm/stamp)
