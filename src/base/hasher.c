/* OpenSSL uses the processor's SHA or vector instructions, and libsodium does not. So OpenSSL's is for what is large
 * enough to repay probing the processor. cmake/sha256.cmake links that function alone. */
#include "base/hasher.h"

#include <pthread.h>

#define LEAST_ACCELERATED_SIZE (2 * MEGABYTE)

struct accelerator {
    void (*probe)(void);
    __typeof__(SHA256_Init) *init;
    __typeof__(SHA256_Update) *update;
    __typeof__(SHA256_Final) *final;
};

#ifdef HAS_OPENSSL_SHA256
__typeof__(SHA256_Init) own_SHA256_Init;
__typeof__(SHA256_Update) own_SHA256_Update;
__typeof__(SHA256_Final) own_SHA256_Final;
void own_OPENSSL_cpuid_setup(void);

static const struct accelerator openssl = {own_OPENSSL_cpuid_setup, own_SHA256_Init, own_SHA256_Update,
                                           own_SHA256_Final};
#else
static const struct accelerator openssl = {0};
#endif

void hasher_init(struct hasher *hasher, uint64_t expected_size)
{
    static pthread_once_t probed = PTHREAD_ONCE_INIT;
    void (*probe)(void) = openssl.probe;
    hasher->is_accelerated = expected_size >= LEAST_ACCELERATED_SIZE && probe;
    if (hasher->is_accelerated) {
        pthread_once(&probed, probe);
        openssl.init(&hasher->accelerated);
    } else {
        crypto_hash_sha256_init(&hasher->portable);
    }
}

void hasher_add(struct hasher *hasher, struct slice bytes)
{
    if (hasher->is_accelerated)
        openssl.update(&hasher->accelerated, bytes.data, bytes.length);
    else
        crypto_hash_sha256_update(&hasher->portable, (const uint8_t *)bytes.data, bytes.length);
}

struct digest hasher_finish(struct hasher *hasher)
{
    struct digest digest;
    uint8_t hash[crypto_hash_sha256_BYTES];
    if (hasher->is_accelerated)
        openssl.final(hash, &hasher->accelerated);
    else
        crypto_hash_sha256_final(&hasher->portable, hash);
    sodium_bin2hex(digest.hex, sizeof digest.hex, hash, sizeof hash);
    return digest;
}
