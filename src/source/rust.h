/* Rust to a WASI module, by rustc and its linker in confined processes that serve one compilation. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/wait.h"

/* In a toolchain's folder: its programs, and the digests of all that it was made from. */
#define RUST_MANIFEST "/toolchain.json"

/* The modules that one supervisor has compiled, by content. Safe to use from many threads. */
struct rust_cache {
    pthread_mutex_t lock;
    struct rust_entry *first; /* the one used last */
};

struct rust_order {
    const char *libexec;
    const char *toolchain; /* its folder */
    const char *work;      /* an empty folder, which the caller removes */
    struct slice sources;  /* as fields: a name and contents for each file, the crate's root first */
    bool is_pure;
    uint64_t cpu;
    struct wait wait;
};

struct rust_build {
    struct buffer module;
    struct digest digest; /* of the module */
    /* After a failure that is the source's fault: */
    uint64_t line;
    struct buffer exception;
    struct buffer report;
};

/* Sets `key` to all that the module depends on. It fails if the toolchain is not installed. */
MUST_CHECK bool rust_key(const struct rust_order *order, struct buffer *key, struct error *error);

MUST_CHECK bool rust_compile(const struct rust_order *order, struct rust_build *build, struct error *error);
void rust_build_free(struct rust_build *build);

MUST_CHECK bool rust_cache_find(struct rust_cache *cache, struct slice key, struct rust_build *build);
void rust_cache_add(struct rust_cache *cache, struct slice key, const struct rust_build *build);
void rust_cache_free(struct rust_cache *cache);
