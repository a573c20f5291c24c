/* The live sandboxes and snapshots that the server holds, by id. Safe to use from many threads. */
#pragma once

#include "server/mcp/call.h"
#include "server/tenants.h"
#include "supervisor/sandbox/sandbox.h"

/* How many closed ones are remembered, so as to be `sandbox_gone` rather than `not_found`. */
#define MAX_GRAVES 4096

/* A sandbox with its forks and their snapshots. The snapshots go with the last of the sandboxes. */
struct family {
    enum language language;
    const char *engine;
    struct limits limits;
    uint64_t idle_timeout;
    bool shares_turn;
    uint64_t settings_size; /* in whole megabytes; each member is charged it, even one that is lost */
    bool is_turn_taken;     /* admission's */
    size_t members;
    size_t open_sandboxes;
    size_t calls;
};

/* Ends a group of sandboxes together: at a set time, or as soon as its first is closed. */
struct lease {
    _Atomic uint64_t end;     /* on clock_now() */
    atomic_size_t references; /* its sandboxes, and whoever is making it */
    void (*destroy)(struct lease *lease);
};

struct box {
    struct sandbox *live;
    struct tenant *owner;
    struct family *family;
    struct lease *lease; /* may be NULL */
    bool leads_lease;
    bool is_snapshot;
    bool is_turn_taken; /* admission's */
    atomic_bool is_lost;
    _Atomic uint64_t held; /* the memory that it is charged between calls */

    struct sandboxes *sandboxes;
    struct cancel_links calls;
    bool is_closed; /* it is freed once it has no calls */
    uint64_t last_used;
    bool is_known;                   /* a request has named it, so its id has reached someone */
    uint64_t abandoned_at;           /* when the answer that gave its id seemed to be lost, or 0 */
    char name[MAX_SANDBOX_NAME + 1]; /* by which MCP finds it; empty for others */
    TAILQ_ENTRY(box) link;
};

/* For the processes around a sandbox, and the pages of its interpreter that it comes to have copies of. */
#define BOX_OVERHEAD (8 * MEGABYTE)

struct sandboxes {
    pthread_mutex_t lock;
    TAILQ_HEAD(box_list, box) all;
    uint64_t grave_count;
    struct grave {
        char id[33];
        char line[sizeof((struct token *)0)->line];
    } graves[MAX_GRAVES];
};

void sandboxes_init(struct sandboxes *sandboxes);

/* Takes `live`, and the RESOURCE_SANDBOXES that the caller took for it, even if it fails. `source` is what it is a copy
 * of; without one, `opening` is its envelope. The caller is tied to it, as by sandboxes_enter(). */
MUST_CHECK struct box *sandboxes_add(struct sandboxes *sandboxes, struct tenant *owner, struct sandbox *live,
                                     const struct box *source, bool is_snapshot, const struct envelope *opening,
                                     struct cancel_link *cancel_link);

/* The answer that gave this id seems not to have been read. Unless a request has named it, or does within two seconds,
 * it is closed, and meanwhile it is not listed. */
void sandboxes_abandon(struct sandboxes *sandboxes, const char *id);

/* Frees the owner's abandoned ones now, for their room. False if there were none. */
bool sandboxes_free_abandoned(struct sandboxes *sandboxes, const struct tenant *owner);

/* Ties a request to one that `token` sees: else `not_found`, or `sandbox_gone`. */
MUST_CHECK struct box *sandboxes_enter(struct sandboxes *sandboxes, const struct token *token, struct slice id,
                                       bool is_snapshot, struct cancel_link *cancel_link, struct error *error);
void box_leave(struct box *box, struct cancel_link *cancel_link);

/* The same, for the owner's own of this name that still has its state. NULL if there is none. */
MUST_CHECK struct box *sandboxes_enter_named(struct sandboxes *sandboxes, const struct tenant *owner, struct slice name,
                                             struct cancel_link *cancel_link);

/* Names a new one, unless another was quicker. Beyond MAX_NAMED_SANDBOXES it closes the owner's idlest. */
MUST_CHECK bool box_take_name(struct box *box, struct slice name);

/* After a call, with the turn still held: notes its state and what it now holds, and restarts its idle time. */
void box_settle(struct box *box, enum state state, uint64_t held);

/* Stops its other calls and ends it. The envelope is the caller's to free. */
void box_close(struct box *box, struct cancel_link *cancel_link, struct envelope *envelope);

/* For one that has just been added. */
void box_join_lease(struct box *box, struct lease *lease, bool leads);
void lease_release(struct lease *lease);

/* Shows each open sandbox that leads a lease, the latest first, with the lock held. */
void sandboxes_show_leased(struct sandboxes *sandboxes, void (*see)(struct box *box, void *context), void *context);

void box_describe(const struct box *box, struct buffer *out);
void sandboxes_list(struct sandboxes *sandboxes, const struct token *token, struct buffer *out);

/* Closes those that are idle or whose token is no longer good, or with `is_final` all, and stops their calls. */
void sandboxes_sweep(struct sandboxes *sandboxes, bool is_final);

/* Frees those that are closed, which may be slow. */
void sandboxes_reap(struct sandboxes *sandboxes);
