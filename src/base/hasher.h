/* SHA-256 of something that comes in pieces, and may be large. */
#pragma once

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <sodium.h>

#include "base/digest.h"

struct hasher {
    bool is_accelerated;
    union {
        SHA256_CTX accelerated;
        crypto_hash_sha256_state portable;
    };
};

/* `expected_size` decides only how the digest is worked out. */
void hasher_init(struct hasher *hasher, uint64_t expected_size);
void hasher_add(struct hasher *hasher, struct slice bytes);
struct digest hasher_finish(struct hasher *hasher);
