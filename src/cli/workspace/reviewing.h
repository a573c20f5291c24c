/* What a person sees of kept changes, and does with them. `paths` is a JSON array, or NULL for all. */
#pragma once

#include "supervisor/review/kept.h"
#include "supervisor/supervisor.h"

struct reviewing {
    struct supervisor *supervisor;
    int cancel;
    bool allow_weaker;
    bool as_json;
    yyjson_val *paths;
};

/* Each takes changes of which none is chosen. */
typedef bool review_step(const struct reviewing *reviewing, struct kept *kept, struct error *error);
review_step reviewing_show, reviewing_apply, reviewing_discard;

/* Says what a command has left. With `may_ask` it offers to show, apply or discard that; otherwise it says how to. */
void reviewing_offer(const struct reviewing *reviewing, const char *id, bool may_ask);
