# The programs that the supervisor starts, in libexec/cloche.
add_executable(cloche-worker src/engine/wasm/worker/main.c)
target_link_libraries(cloche-worker worker scanner)

file(READ package.json manifest)
string(JSON esbuild_version GET ${manifest} dependencies esbuild)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS package.json)
configure_file(${ESBUILD} ${LIBEXEC}/esbuild COPYONLY)

add_executable(cloche-compiler src/source/compiler/main.c src/source/compiler/esbuild.c)
target_compile_definitions(cloche-compiler PRIVATE ESBUILD_VERSION="${esbuild_version}")
target_link_libraries(cloche-compiler common)

add_executable(cloche-scanner src/source/scanner/main.c)
target_link_libraries(cloche-scanner scanner)

add_executable(cloche-passkey src/authority/passkey_helper/main.c src/authority/passkey_helper/answer.c)
target_link_libraries(cloche-passkey common)
set_target_properties(cloche-scanner cloche-passkey PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

add_executable(cloche-sql src/broker/sql/main.c)
target_link_libraries(cloche-sql model sqlite3)

add_executable(cloche-egress src/egress/main.c)
target_link_libraries(cloche-egress egress)
set_target_properties(cloche-egress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

set_target_properties(cloche-worker cloche-compiler cloche-sql PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

add_executable(cloche-gateway src/gateway/main.c)
target_link_libraries(cloche-gateway gateway)
set_target_properties(cloche-gateway PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LIBEXEC})

file(GLOB installer_scripts CONFIGURE_DEPENDS src/packages/installer/*.py)
foreach(script ${installer_scripts})
  get_filename_component(name ${script} NAME)
  configure_file(${script} ${LIBEXEC}/installer/${name} COPYONLY)
endforeach()
configure_file(src/supervisor/review/patch.py ${LIBEXEC}/patch.py COPYONLY)
