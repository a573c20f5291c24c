# What compiles Rust, but for the toolchain itself: `cloche rust install` fetches that, and builds the crates with it.
file(GLOB rust_files CONFIGURE_DEPENDS guest/rust/*.rs src/source/rust_installer/*.py src/source/rust_installer/*.lock)

# The crates are for one version of what goes in them, which the stamp names.
set(digests)
foreach(file ${rust_files} ${PROJECT_SOURCE_DIR}/src/source/rustc/hide_paths.c)
  file(SHA256 ${file} digest)
  list(APPEND digests ${digest})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
string(SHA256 stamp "${digests}")
string(SUBSTRING ${stamp} 0 32 stamp)
set_source_files_properties(src/supervisor/rust_spec.c PROPERTIES COMPILE_DEFINITIONS RUST_STAMP="${stamp}")

if(CLOCHE_SANITIZE)
  return()
endif()

foreach(file ${rust_files})
  get_filename_component(name ${file} NAME)
  configure_file(${file} ${LIBEXEC}/rust/${name} COPYONLY)
endforeach()

add_executable(cloche-rustc src/source/rustc/main.c src/source/rustc/diagnosis.c src/source/rustc/stage.c)
target_link_libraries(cloche-rustc model)
set_target_properties(cloche-rustc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

add_library(hide_paths MODULE src/source/rustc/hide_paths.c)
set_target_properties(hide_paths PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${LIBEXEC}/rust)
