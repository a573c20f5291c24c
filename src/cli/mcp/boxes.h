/* The named sandboxes of one `cloche mcp`. Safe to use from many threads, with one call at a time for each name. */
#pragma once

#include "server/mcp/job.h"

/* A zeroed struct has none. */
struct mcp_boxes {
    pthread_mutex_t lock;
    size_t count;
    struct mcp_box {
        char name[MAX_SANDBOX_NAME + 1];
        struct sandbox *live;
    } idle[MAX_NAMED_SANDBOXES]; /* the idlest first; one that is in a call is not here */
};

/* Runs the call in the sandbox that it names, which it opens if there is none. The envelope is the caller's to free. */
void mcp_boxes_run(struct mcp_boxes *boxes, struct supervisor *supervisor, struct mcp_call *call,
                   const struct run_options *options, struct envelope *envelope);
void mcp_boxes_free(struct mcp_boxes *boxes);
