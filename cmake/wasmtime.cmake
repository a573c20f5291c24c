# Wasmtime's library comes from its makers' wheel, and its headers from the crate of the same version.
foreach(feature ASYNC CACHE COMPONENT_MODEL CRANELIFT GC PARALLEL_COMPILATION THREADS WASI WAT)
  set(WASMTIME_FEATURE_${feature} ON)
endforeach()
configure_file(${WASMTIME_HEADERS}/wasmtime/conf.h.in ${PROJECT_BINARY_DIR}/generated/wasmtime/conf.h)
configure_file(${WASMTIME_LIBRARY} ${LIBEXEC}/libwasmtime.so COPYONLY)

add_library(wasmtime SHARED IMPORTED)
set_target_properties(wasmtime PROPERTIES IMPORTED_LOCATION ${LIBEXEC}/libwasmtime.so IMPORTED_NO_SONAME ON)
target_include_directories(wasmtime SYSTEM INTERFACE ${WASMTIME_HEADERS} ${PROJECT_BINARY_DIR}/generated)
