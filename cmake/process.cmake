# The process engine's programs, in libexec/cloche.
set(zygote src/engine/process/zygote)
sources_in(files ${zygote} ${zygote}/init)
list(FILTER files EXCLUDE REGEX "/(python|python_live|heap_holes)\\.c$")
sources_in(shell guest/shell)
add_executable(cloche-nursery ${zygote}/main.c ${shell} ${files} src/engine/mount_table.c)
target_include_directories(cloche-nursery PRIVATE guest)
target_link_libraries(cloche-nursery model)
set_target_properties(cloche-nursery PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

# Part of cloche-nursery, which writes it into each root. Every program there loads it, so it is kept to two segments.
add_library(cloche-preload MODULE ${zygote}/preload/preload.c ${zygote}/preload/interfaces.c)
target_compile_options(cloche-preload PRIVATE -U_FORTIFY_SOURCE -fno-builtin)
target_link_options(cloche-preload PRIVATE -nostartfiles -s LINKER:--no-rosegment,-z,norelro,-z,lazy)
set(preload ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libcloche-preload.so)
set(sudo ${PROJECT_SOURCE_DIR}/src/engine/process/zygote/sudo.sh)
set_source_files_properties(${zygote}/system_files.c PROPERTIES OBJECT_DEPENDS "${preload};${sudo}"
                            COMPILE_DEFINITIONS "PRELOAD_FILE=\"${preload}\";SUDO_FILE=\"${sudo}\"")
add_dependencies(cloche-nursery cloche-preload)

add_library(cloche-template MODULE ${zygote}/python.c ${zygote}/fork_server.c ${zygote}/reparent.c ${zygote}/hot_pages.c
            ${zygote}/heap_holes.c ${zygote}/python_live.c ${zygote}/thread_state.c)
target_link_libraries(cloche-template common)
target_link_options(cloche-template PRIVATE LINKER:--exclude-libs=libseccomp.a,--exclude-libs=libsodium.a)
set_target_properties(cloche-template PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${LIBEXEC}/python)

configure_file(src/engine/probe.py ${LIBEXEC}/probe.py COPYONLY)
configure_file(packaging/cloche.apparmor ${LIBEXEC}/cloche.apparmor COPYONLY)
configure_file(packaging/cloche.seccomp.json ${LIBEXEC}/cloche.seccomp.json COPYONLY)
