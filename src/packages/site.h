/* A site folder that an installer has filled: checking it, naming it by its content, and packing it for wasm. */
#pragma once

#include <sodium.h>

#include "base/buffer.h"
#include "base/error.h"

#define BYTECODE_FOLDER "__pycache__"
#define DIGEST_SIZE ((size_t)32)

struct set_digest {
    char text[2 * DIGEST_SIZE + 1];
};

struct site_file {
    char *path; /* from the site folder */
    uint64_t size;
    bool is_program;
};

struct site {
    int folder;
    uint64_t limit; /* on the bytes in it */
    uint64_t size;
    struct buffer files; /* of struct site_file, in order of their paths */
};

#define SCOPED_SITE __attribute__((cleanup(site_close)))

void site_close(struct site *site);

static inline const struct site_file *site_files(const struct site *site, size_t *count)
{
    *count = site->files.length / sizeof(struct site_file);
    return (const struct site_file *)site->files.data;
}

/* Lists the files afresh, and makes everything readable by all. Anything but a regular file or a folder is refused. */
MUST_CHECK bool site_survey(struct site *site, struct error *error);

MUST_CHECK bool site_read(const struct site *site, const struct site_file *file, struct buffer *out,
                          struct error *error);

/* Of `target` and every file but bytecode, which follows from them. */
MUST_CHECK bool site_digest(const struct site *site, const char *target, int cancel, struct set_digest *digest,
                            struct error *error);

/* Makes a folder of packs in the format of tools/pack.py, numbered from 0, with the files beneath `guest_folder`. Each
 * name at the top has its own, so that sets can share them. */
MUST_CHECK bool site_pack(const struct site *site, const char *guest_folder, const char *folder, struct error *error);

struct set_digest digest_finish(crypto_generichash_state *state);
