# Deno and its runner, for the process engine.
set(folder ${LIBEXEC}/deno)
if(NOT DENO)
  file(REMOVE_RECURSE ${folder})
  return()
endif()

# A copy and not a link, since a sandbox sees this folder and not the cache.
file(COPY ${DENO} DESTINATION ${folder}
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
configure_file(guest/javascript/deno/arguments ${folder}/arguments COPYONLY)
