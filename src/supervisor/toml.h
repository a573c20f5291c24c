/* A file of TOML, parsed in a sandbox, in a new worker that has run nothing else. */
#pragma once

#include "model/json.h"

#define MAX_TOML_SIZE MEGABYTE

/* Set the first two members, and free `text` afterwards. */
struct toml {
    const char *path;
    bool allow_weaker;
    struct buffer text;
};

/* The file as JSON, or NULL. */
MUST_CHECK yyjson_doc *toml_parse(struct toml *toml, struct error *error);

/* Puts the file and the line of the keys in `where` before the error's message, and returns false. */
bool toml_locate(const struct toml *toml, const struct buffer *where, struct error *error);
