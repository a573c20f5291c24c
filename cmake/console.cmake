# The console's page, which `cloche serve` reads from libexec.
set(CONSOLE ${LIBEXEC}/console)
file(GLOB_RECURSE files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/*)
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/workbench/*.*
     ${PROJECT_SOURCE_DIR}/examples/mounting-plate/*.* ${PROJECT_SOURCE_DIR}/examples/mounting-plate/*/*.*)
add_custom_command(OUTPUT ${CONSOLE}/index.html
                   COMMAND node ${PROJECT_SOURCE_DIR}/web/build.mjs ${CONSOLE}
                   DEPENDS ${files} ${examples} package-lock.json
                   COMMENT "Bundling the console's page" VERBATIM)
add_custom_target(console-page ALL DEPENDS ${CONSOLE}/index.html)
