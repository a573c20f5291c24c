add_executable(timing EXCLUDE_FROM_ALL timing.c)
target_link_libraries(timing cloche common)
add_executable(round-trip EXCLUDE_FROM_ALL round_trip.c)
add_executable(exec EXCLUDE_FROM_ALL exec.c)
target_link_libraries(exec cloche common)
add_executable(cold-boot EXCLUDE_FROM_ALL cold_boot.c)
target_link_libraries(cold-boot core)

set_target_properties(timing round-trip exec cold-boot
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_custom_target(bench-programs DEPENDS timing round-trip exec cold-boot)
