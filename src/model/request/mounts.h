/* The entries of `allowed_files`, as they were asked for and as they were granted. */
#pragma once

#include "model/json.h"

#define MAX_MOUNTS 32

struct mount_wish {
    struct buffer host;  /* as it was written */
    struct buffer guest; /* absolute, with no "." or ".." */
    bool is_aliased;
    bool is_writable;
    bool is_frozen; /* a plan's copy, in Cloche's home: no text of a request can say so */
};

struct mount_wishes {
    struct mount_wish *items;
    size_t count;
};

/* One that has been granted. */
struct mount {
    struct buffer host; /* absolute, with no link in it */
    struct slice guest;
    bool is_writable;
    bool is_frozen;
    bool hides_host; /* from a token's holder */
    int folder;
};

/* What a message calls it. */
static inline const char *mount_name(const struct mount *mount)
{
    return mount->hides_host ? mount->guest.data : mount->host.data;
}

/* Shortest guest path first. */
struct mount_list {
    const struct mount *items;
    size_t count;
};

/* Free `wishes` either way. */
MUST_CHECK bool mount_wishes_read(yyjson_val *entries, struct mount_wishes *wishes, struct error *error);
void mount_wishes_free(struct mount_wishes *wishes);

/* Writes them as `allowed_files`. Each is seen under the path that was written, but is found from any `folder`. */
void mount_wishes_write(struct buffer *out, const struct mount_wishes *wishes, const char *folder);

/* Sets `out` to `path` from the absolute folder `base`, by its text alone. */
void path_resolve(struct buffer *out, struct slice base, struct slice path);

/* Whether the absolute `path` is `folder` or lies beneath it. */
bool path_is_within(struct slice path, struct slice folder);
