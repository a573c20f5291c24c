/* The part of libsodium that the shared sources use. src/browser/system.c has it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define crypto_sign_BYTES 64
#define crypto_sign_PUBLICKEYBYTES 32
#define crypto_sign_SECRETKEYBYTES 64

#define sodium_base64_VARIANT_ORIGINAL 1
#define sodium_base64_VARIANT_ORIGINAL_NO_PADDING 3
/* Only passkeys use it, and a page checks none. */
#define sodium_base64_VARIANT_URLSAFE_NO_PADDING 7

size_t sodium_base64_encoded_len(size_t length, int variant);
char *sodium_bin2base64(char *text, size_t room, const uint8_t *bytes, size_t length, int variant);
int sodium_base642bin(uint8_t *bytes, size_t room, const char *text, size_t length, const char *ignored, size_t *count,
                      const char **end, int variant);

__attribute__((import_module("page"), import_name("chacha20"))) int
crypto_stream_chacha20(uint8_t *bytes, unsigned long long count, const uint8_t *nonce, const uint8_t *key);
