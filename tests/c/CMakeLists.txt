add_custom_target(c-tests)
file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  target_link_libraries(${name} cmocka cloche cli worker)
  add_dependencies(c-tests ${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT CLOCHE_HOME=${PROJECT_BINARY_DIR}/test-home)
endforeach()

target_link_libraries(test_egress fuzzing)
target_link_options(test_landlock_scopes PRIVATE LINKER:--wrap=syscall)

# Only its bookkeeping is used, and the linker drops the rest.
set(zygote ${PROJECT_SOURCE_DIR}/src/engine/process/zygote)
target_sources(test_copies PRIVATE ${zygote}/init/copies.c ${zygote}/init/meter.c)

target_sources(test_heap_holes PRIVATE ${zygote}/heap_holes.c)
target_link_options(test_heap_holes PRIVATE LINKER:--wrap=malloc)

# The sanitized command preloads the plain build's.
if(NOT CLOCHE_SANITIZE)
  add_library(faults MODULE faults.c)
  set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  add_library(intruder MODULE intruder.c)
  set_target_properties(intruder PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  add_executable(impostor impostor.c)
  target_link_libraries(impostor common)
  set_target_properties(impostor PROPERTIES OUTPUT_NAME qemu-system-${CMAKE_SYSTEM_PROCESSOR}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin/impostor)
endif()
