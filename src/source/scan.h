/* Has a confined helper scan a guest's source. The helper opens no file: it asks for each by name, and the caller's
 * `answer` decides what it may see. Nothing that it says is trusted. */
#pragma once

#include "confine/pool.h"
#include "source/scan_memory.h"

/* Safe to use from many threads. */
struct scanners {
    struct pool pool; /* of cloche-scanner */
    struct scan_memory memory;
};

/* `question` is FRAME_SCAN_FILE or FRAME_SCAN_MOUNTED. `name` is the helper's own, and ends in a NUL. A task error
 * means that there is no such thing, and any other ends the scan. */
typedef bool scan_answerer(void *context, enum frame_type question, struct slice name, struct buffer *text,
                           struct error *error);

struct scan {
    struct scan_order order;
    scan_answerer *answer; /* NULL if there is nothing to ask about */
    void *context;
    bool asks_once;       /* an answer has an effect, so no question may be repeated */
    struct buffer *files; /* if not NULL, it is set to the order's name and text, and then those of each file served */
    struct pool *workers; /* if not NULL, one of these wasm workers scans, which spares starting another process */
    bool allow_weaker;
    struct wait wait;
};

/* Starts no process. `folder` must outlast them. */
void scanners_init(struct scanners *scanners, const char *folder);
void scanners_destroy(struct scanners *scanners);

/* Running past the deadline is a timeout. */
MUST_CHECK bool scan_run(struct scanners *scanners, const struct scan *scan, struct findings *findings,
                         struct error *error);
