/* How a layer differs from the host's folders. Only `upper` is walked, so this costs by what the code has touched. */
#pragma once

#include "base/digest.h"
#include "workspace/layer.h"

enum change_kind {
    CHANGE_NONE, /* it was touched, but is as the host's is, or was when it was last settled */
    CHANGE_ADDED,
    CHANGE_CHANGED,
    CHANGE_REMOVED,
};

struct change {
    size_t folder;
    struct slice path; /* from the top of that, with a NUL after it */
    enum change_kind kind;
    mode_t mode; /* 0 if the layer has nothing there */
    mode_t host_mode;
    uint64_t size;
    uint64_t space;
    struct record known;
    bool is_settled;  /* known to be CHANGE_NONE with no look at the host */
    bool is_implied;  /* a folder whose contents tell of it, so it is not listed */
    bool is_conflict; /* the host's has changed too */
    bool is_hidden;   /* the host's is one that the code may not read */
    bool is_too_deep; /* a folder that has not been looked into */
    const char *caution;
    struct digest digest; /* of a file's contents or a link's text, if they have been read */
    bool is_chosen;
};

/* In order of folder and path. */
struct changes {
    struct layer *layer;
    struct change *items;
    size_t count;
    size_t capacity;
};

#define SCOPED_CHANGES __attribute__((cleanup(changes_free))) struct changes
#define EACH_CHANGE(each, changes)                                                                                     \
    for (struct change * (each) = (changes)->items; (each) && (each) < (changes)->items + (changes)->count; (each)++)

/* Every path that has been touched: in the review mounts, or with `with_own` in the sandbox's own folders too. */
MUST_CHECK bool changes_find(struct changes *changes, struct layer *layer, bool with_own, struct error *error);
void changes_free(struct changes *changes);

static inline bool change_is_listed(const struct change *change)
{
    return change->kind && !change->is_implied;
}

/* For what must take all of them: fails if a folder was too deep to look into. */
MUST_CHECK bool changes_check_whole(const struct changes *changes, struct error *error);

size_t changes_count_listed(const struct changes *changes);
struct change *changes_get(const struct changes *changes, size_t folder, struct slice path);

/* Sets `path` to where the code sees it. */
void change_locate(const struct changes *changes, const struct change *change, struct buffer *path);

/* Chooses those at or beneath each of `paths`, a JSON array; or with NULL, all. With `heeds_cautions`, one that has a
 * caution is chosen only by its own path. A path with no change is `not_found`. */
MUST_CHECK bool changes_choose(struct changes *changes, yyjson_val *paths, bool heeds_cautions, struct error *error);

/* Reads those that are chosen, and gives the digest of them all. Nothing else can then be applied in their place. */
MUST_CHECK bool changes_fix(struct changes *changes, struct digest *digest, struct error *error);

/* Writes those that are listed and chosen, as a JSON array. */
void changes_write(struct buffer *out, const struct changes *changes);
