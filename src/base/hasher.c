/* OpenSSL uses the processor's SHA or vector instructions, and libsodium does not. So the system's libcrypto is loaded
 * for what is large enough to repay that. Its SHA256_ functions, unlike EVP's, read no configuration. */
#include "base/hasher.h"

#include <dlfcn.h>
#include <pthread.h>

#define LEAST_ACCELERATED_SIZE (2 * MEGABYTE)

/* The process's and not a runtime's, as with libcurl. */
static struct {
    __typeof__(SHA256_Init) *init;
    __typeof__(SHA256_Update) *update;
    __typeof__(SHA256_Final) *final;
} openssl;

static void load_once(void)
{
    void *library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    openssl.init = (__typeof__(openssl.init))dlsym(library, "SHA256_Init");
    openssl.update = (__typeof__(openssl.update))dlsym(library, "SHA256_Update");
    openssl.final = (__typeof__(openssl.final))dlsym(library, "SHA256_Final");
}

static bool load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return openssl.init && openssl.update && openssl.final;
}

void hasher_init(struct hasher *hasher, uint64_t expected_size)
{
    hasher->is_accelerated = expected_size >= LEAST_ACCELERATED_SIZE && load();
    if (hasher->is_accelerated)
        openssl.init(&hasher->accelerated);
    else
        crypto_hash_sha256_init(&hasher->portable);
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
