# Each guest is linked as a WASI reactor, compiled ahead of time, initialised once, and saved as a snapshot.
set(GUESTS ${PROJECT_BINARY_DIR}/guests)
set(TOOL ${CMAKE_COMMAND} -E chdir ${PROJECT_SOURCE_DIR}
         ${CMAKE_COMMAND} -E env CLOCHE_ARCH=${CMAKE_SYSTEM_PROCESSOR} ${TOOLS_PYTHON} -m)
file(MAKE_DIRECTORY ${GUESTS})
# Compiling takes most of a snapshot's time, and most changes leave the module as it was.
file(CONFIGURE OUTPUT ${GUESTS}/cache.toml CONTENT "[cache]\ndirectory = '${MACHINE_CODE_CACHE}'\n")

add_executable(cloche-snapshot src/engine/wasm/worker/snapshot.c)
target_link_libraries(cloche-snapshot worker)
set_target_properties(cloche-snapshot PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${GUESTS})

# The stack comes first in memory, so overflowing it traps and corrupts nothing.
function(add_guest name)
  cmake_parse_arguments(PARSE_ARGV 1 guest "" STACK "LINK;DEPENDS;FOLDERS;FOLDER_DEPENDS")
  set(work ${GUESTS}/${name})
  set(out ${LIBEXEC}/${name})
  add_custom_command(OUTPUT ${work}.code ${work}.data
    COMMAND ${WASM_COMPILER} -mexec-model=reactor -Wl,--export-table,--stack-first,-z,stack-size=${guest_STACK}
            ${guest_LINK} -o ${work}.wasm
    COMMAND ${TOOL} tools.split_module ${work}.wasm ${work}.code ${work}.data
    DEPENDS ${guest_DEPENDS} tools/split_module.py
    COMMENT "Linking the ${name} guest" VERBATIM)
  add_custom_command(OUTPUT ${out}.pack
    COMMAND ${TOOL} tools.pack ${out}.pack ${guest_FOLDERS}
    DEPENDS ${guest_FOLDER_DEPENDS} tools/pack.py
    COMMENT "Packing the ${name} guest's files" VERBATIM)
  add_custom_command(OUTPUT ${out}.cwasm ${out}.image
    COMMAND cloche-snapshot ${work}.code ${work}.data ${out}.pack ${out}.cwasm ${out}.image
            ${GUESTS}/cache.toml
    DEPENDS cloche-snapshot ${work}.code ${work}.data ${out}.pack
    COMMENT "Compiling the ${name} guest and taking its snapshot" VERBATIM)
  add_custom_target(guest-${name} ALL DEPENDS ${out}.cwasm ${out}.image)
endfunction()

# Compiles `source` for WASI, and adds the object to the list `objects`.
function(compile_for_guest objects source)
  cmake_parse_arguments(PARSE_ARGV 2 object "" "" "FLAGS;DEPENDS")
  get_filename_component(stem ${source} NAME_WE)
  set(object ${GUESTS}/${objects}-${stem}.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${WASM_COMPILER} -O3 -DNDEBUG ${object_FLAGS} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source} ${object_DEPENDS} DEPFILE ${object}.d
    COMMENT "Compiling ${stem}.c for WebAssembly" VERBATIM)
  set(${objects} ${${objects}} ${object} PARENT_SCOPE)
endfunction()

# Python

foreach(name depth gaps hooks linux_numbers local_time locale maths modes object_size paths sizes strftime main script)
  compile_for_guest(python ${PROJECT_SOURCE_DIR}/guest/python/${name}.c
                    FLAGS -Wall ${WERROR} -isystem ${CPYTHON}/include)
endforeach()
# Calls to each of these go to __wrap_NAME, in guest/python.
set(wrapped PyDescr_NewMethod PyErr_NoMemory PyTraceBack_Here Py_SetRecursionLimit _PyTime_gmtime _PyTime_localtime
            __wasilibc_find_relpath_alloc chdir clock_gettime mktime setlocale wcsftime
            __wasi_fd_filestat_get __wasi_path_filestat_get
            access faccessat fstat fstatat lstat mkdir mkdirat open openat stat
            acos asin atan atan2 cos cosh fma hypot log10 sin tan tanh)
list(TRANSFORM wrapped PREPEND -Wl,--wrap=)
file(GLOB python_libraries ${CPYTHON}/lib/*.a)
file(GLOB_RECURSE python_runner CONFIGURE_DEPENDS guest/python/*.py)
set(linux_names ${GUESTS}/python-share/linux-names)
add_custom_command(OUTPUT ${linux_names}
  COMMAND ${BUILD_CPYTHON}/bin/python3 -I ${PROJECT_SOURCE_DIR}/tools/linux_names.py ${linux_names}
  DEPENDS tools/linux_names.py
  COMMENT "Listing the names that Python has on Linux" VERBATIM)
# The stack holds 30,000 levels of recursion through lru_cache.
add_guest(python STACK 37748736
  LINK ${python} ${python_libraries} ${wrapped} -Wl,--lto-O3,--thinlto-cache-dir=${MACHINE_CODE_CACHE}-lto
       -ldl -lwasi-emulated-signal -lwasi-emulated-getpid -lwasi-emulated-process-clocks
  DEPENDS ${python} ${python_libraries}
  FOLDERS ${CPYTHON}/root=/usr ${PROJECT_SOURCE_DIR}/guest/python/cloche=/usr/lib/python3.13/cloche
          ${PROJECT_SOURCE_DIR}/guest/python/capsule=/usr/lib/python3.13/capsule ${GUESTS}/python-share=/usr/share/cloche
          ${PYTHON_VENDOR}=/usr/lib/python3.13/cloche/_vendor
  FOLDER_DEPENDS ${linux_names} ${python_runner} ${python_libraries})

# JavaScript

set(library ${GUESTS}/javascript-library)
file(MAKE_DIRECTORY ${library})
file(GLOB_RECURSE runner_sources CONFIGURE_DEPENDS guest/javascript/src/*.ts)
add_custom_command(OUTPUT ${library}/runner.js
  COMMAND node ${PROJECT_SOURCE_DIR}/guest/javascript/build.mjs ${library}/runner.js
  DEPENDS ${runner_sources} guest/javascript/build.mjs package-lock.json
  COMMENT "Bundling the JavaScript runner" VERBATIM)
file(GLOB table_sources CONFIGURE_DEPENDS guest/javascript/tables/*.ts)
add_custom_command(OUTPUT ${library}/tables
  COMMAND node ${PROJECT_SOURCE_DIR}/guest/javascript/build.mjs ${library}/tables --tables ${CPYTHON}/root/share/zoneinfo
  DEPENDS ${table_sources} guest/javascript/src/table_types.ts
  COMMENT "Drawing the JavaScript guest's tables from Node" VERBATIM)
add_custom_command(OUTPUT ${GUESTS}/quickjs_hooked.c
  COMMAND ${TOOL} tools.hook_quickjs ${QUICKJS}/quickjs.c ${GUESTS}/quickjs_hooked.c
  DEPENDS ${QUICKJS}/quickjs.c tools/hook_quickjs.py VERBATIM)

set(native ${PROJECT_SOURCE_DIR}/guest/javascript/native)
set(flags -D_GNU_SOURCE -D_WASI_EMULATED_SIGNAL -funsigned-char -isystem ${QUICKJS} -isystem ${GUESTS})
foreach(name dtoa libregexp libunicode)
  compile_for_guest(javascript ${QUICKJS}/${name}.c FLAGS ${flags} -w)
endforeach()
list(APPEND flags -std=gnu23 -Wall ${WERROR})
compile_for_guest(javascript ${native}/internals.c FLAGS ${flags} DEPENDS ${GUESTS}/quickjs_hooked.c)
foreach(name engine main radix system wording zone)
  compile_for_guest(javascript ${native}/${name}.c FLAGS ${flags})
endforeach()
add_guest(javascript STACK 8388608 LINK ${javascript} DEPENDS ${javascript}
  FOLDERS ${library}=/usr/lib/cloche FOLDER_DEPENDS ${library}/runner.js ${library}/tables)

# The module that scales an image for a model

compile_for_guest(scale ${PROJECT_SOURCE_DIR}/guest/scale/main.c FLAGS -Wall ${WERROR} -isystem ${STB})
add_custom_command(OUTPUT ${LIBEXEC}/scale.wasm
  COMMAND ${WASM_COMPILER} -Wl,--strip-all,--stack-first,-z,stack-size=1048576 ${scale} -o ${LIBEXEC}/scale.wasm
  DEPENDS ${scale} COMMENT "Linking the image scaler" VERBATIM)
add_custom_target(guest-scale ALL DEPENDS ${LIBEXEC}/scale.wasm)
