#include "base/digest.h"

#include <sodium.h>

struct digest digest_of(struct slice bytes)
{
    struct digest digest;
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)(bytes.data ? bytes.data : ""), bytes.length);
    sodium_bin2hex(digest.hex, sizeof digest.hex, hash, sizeof hash);
    return digest;
}

void random_hex(char *hex, size_t size)
{
    uint8_t bytes[32];
    size_t count = smaller((size - 1) / 2, sizeof bytes);
    randombytes_buf(bytes, count);
    sodium_bin2hex(hex, size, bytes, count);
    sodium_memzero(bytes, sizeof bytes);
}

bool hex_decode(struct slice hex, uint8_t *bytes, size_t size)
{
    return hex.length == 2 * size && sodium_hex2bin(bytes, size, hex.data, hex.length, NULL, NULL, NULL) == 0;
}
