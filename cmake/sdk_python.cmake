# The Python SDK, as a package that can be imported from build/sdk/python.
set(SDK_PYTHON_SOURCE ${PROJECT_SOURCE_DIR}/sdk/python)
set(SDK_PYTHON_PACKAGE ${PROJECT_BINARY_DIR}/sdk/python/cloche)

# It links neither libcloche, which it loads by path, nor libpython, which the interpreter has.
file(GLOB files CONFIGURE_DEPENDS ${SDK_PYTHON_SOURCE}/binding/*.c)
add_library(python-binding MODULE ${files})
target_include_directories(python-binding SYSTEM PRIVATE ${SYSROOT}/usr/include/python3.11)
set_target_properties(python-binding PROPERTIES PREFIX "" OUTPUT_NAME _binding SUFFIX .abi3.so
                                                LIBRARY_OUTPUT_DIRECTORY ${SDK_PYTHON_PACKAGE})

file(GLOB files CONFIGURE_DEPENDS ${SDK_PYTHON_SOURCE}/cloche/*.py ${SDK_PYTHON_SOURCE}/cloche/*.pyi
     ${SDK_PYTHON_SOURCE}/cloche/py.typed)
string(REPLACE ${SDK_PYTHON_SOURCE}/cloche ${SDK_PYTHON_PACKAGE} copies "${files}")
add_custom_command(OUTPUT ${copies}
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${SDK_PYTHON_PACKAGE}
                   COMMAND ${CMAKE_COMMAND} -E copy ${files} ${SDK_PYTHON_PACKAGE}
                   COMMAND ${TOOLS_PYTHON} -m compileall -q -f -l ${SDK_PYTHON_PACKAGE}
                   DEPENDS ${files} COMMENT "Assembling the Python SDK" VERBATIM)
add_custom_target(sdk-python ALL DEPENDS ${copies} python-binding)
