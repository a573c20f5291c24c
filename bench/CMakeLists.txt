add_executable(timing EXCLUDE_FROM_ALL timing.c)
target_link_libraries(timing cloche common)
add_executable(round-trip EXCLUDE_FROM_ALL round_trip.c)
add_executable(exec EXCLUDE_FROM_ALL exec.c)
target_link_libraries(exec cloche common)
add_executable(cold-boot EXCLUDE_FROM_ALL cold_boot.c)
target_link_libraries(cold-boot core)

# QuickJS-ng for this machine, from the same source as the guest, to compare compute speed.
list(TRANSFORM QUICKJS APPEND / OUTPUT_VARIABLE prefix)
add_executable(native-quickjs EXCLUDE_FROM_ALL native_quickjs.c)
add_library(quickjs STATIC EXCLUDE_FROM_ALL ${prefix}quickjs.c ${prefix}dtoa.c ${prefix}libregexp.c ${prefix}libunicode.c)
target_compile_options(quickjs PRIVATE -w -O3 -funsigned-char -fno-stack-protector -fno-stack-clash-protection)
target_include_directories(quickjs SYSTEM PUBLIC ${QUICKJS})
target_link_libraries(native-quickjs quickjs m)

set_target_properties(timing round-trip exec cold-boot native-quickjs
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_custom_target(bench-programs DEPENDS timing round-trip exec cold-boot native-quickjs)
