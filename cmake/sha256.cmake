# OpenSSL's SHA-256 alone, out of its archive, so that the supervisor need not load libcrypto to hash large files. Its
# names are changed, so that they never meet a whole OpenSSL's, and it probes the processor only when first used.
# On aarch64 it probes by catching SIGILL, which a library must leave to its program.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

set(libcrypto_archive ${SYSROOT_LIBRARIES}/libcrypto.a)
set(object ${PROJECT_BINARY_DIR}/openssl_sha256.o)
set(wanted)
set(renaming --redefine-sym=OPENSSL_ia32cap_P=own_OPENSSL_ia32cap_P --keep-global-symbol=own_OPENSSL_ia32cap_P)
foreach(name SHA256_Init SHA256_Update SHA256_Final OPENSSL_cpuid_setup)
  list(APPEND wanted --undefined=${name})
  list(APPEND renaming --redefine-sym=${name}=own_${name} --keep-global-symbol=own_${name} --keep-global-symbol=${name})
endforeach()
add_custom_command(OUTPUT ${object}
  COMMAND ${CMAKE_LINKER} --relocatable ${wanted} ${libcrypto_archive} -o ${object}
  COMMAND ${CMAKE_OBJCOPY} --remove-section=.init --remove-section=.init_array ${renaming}
          --keep-global-symbol=OPENSSL_ia32cap_P ${object}
  DEPENDS ${libcrypto_archive}
  COMMENT "Taking SHA-256 out of OpenSSL" VERBATIM)
target_sources(common PRIVATE ${object})
set_source_files_properties(src/base/hasher.c PROPERTIES COMPILE_DEFINITIONS HAS_OPENSSL_SHA256)
