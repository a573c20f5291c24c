# What only the packages need. tools/ship puts them together.
set(SHIP ${PROJECT_BINARY_DIR}/ship)
file(MAKE_DIRECTORY ${SHIP})

add_executable(launcher packaging/launcher.c)
set_target_properties(launcher PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SHIP})

add_custom_command(OUTPUT ${SHIP}/THIRD-PARTY-LICENSES.txt
  COMMAND ${TOOL} tools.ship.licenses ${SHIP}/THIRD-PARTY-LICENSES.txt
  DEPENDS tools/ship/licenses.py package-lock.json ${PLAIN_BUILD}/dependencies.cmake
  COMMENT "Gathering the licences of what is bundled" VERBATIM)
add_custom_target(licenses ALL DEPENDS ${SHIP}/THIRD-PARTY-LICENSES.txt)
