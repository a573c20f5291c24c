/* Who may use what. Each resource has a cap for the whole server, and a smaller one for each tree of tokens, so that
 * minting children gains nothing. Work that does not fit yet waits in one bounded queue, from which the tree that is
 * running least goes first, and within it the token. Safe to use from many threads. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "authority/token.h"

enum resource {
    RESOURCE_JOBS,
    RESOURCE_QUEUE, /* queued or parked */
    RESOURCE_PARKED,
    RESOURCE_MEMORY,
    RESOURCE_PAUSED, /* the part of the memory that no end of a call will give back */
    RESOURCE_SANDBOXES,
    RESOURCE_BODIES,
    RESOURCE_REQUESTS,
    RESOURCE_TENANTS,
    RESOURCE_COUNT,
};

struct account {
    uint64_t used[RESOURCE_COUNT];
    uint64_t last_served;
};

struct tree {
    char root[TOKEN_ID_LENGTH + 1];
    struct account account;
    LIST_ENTRY(tree) link;
};

/* A token, as admission knows it. */
struct party {
    struct admission *admission;
    struct tree *tree;
    struct account account;
};

/* One piece of work's claim to a job slot. The caller sets the first four members and zeroes the rest. */
struct ticket {
    struct party *party;
    uint64_t memory;
    const _Atomic uint64_t *paid; /* how much of that is charged already; may be NULL */
    bool *is_turn_taken;          /* shared by tickets that must go one at a time; may be NULL */

    enum {
        TICKET_OUT,
        TICKET_QUEUED,
        TICKET_RUNNING,
        TICKET_PARKED
    } state;
    uint64_t charged;
    int wake;
    TAILQ_ENTRY(ticket) link;
};

struct admission {
    pthread_mutex_t lock;
    uint64_t caps[RESOURCE_COUNT];
    uint64_t shares[RESOURCE_COUNT];
    struct account total;
    LIST_HEAD(, tree) trees;
    TAILQ_HEAD(, ticket) queue;
};

/* `caps` has one for each resource. One tree may take `percent` of each. */
void admission_init(struct admission *admission, const uint64_t *caps, uint64_t percent);
struct account admission_total(struct admission *admission);

MUST_CHECK bool admission_join(struct admission *admission, const struct token *token, struct party *party,
                               struct error *error);
void admission_part(struct party *party);

/* `busy` beyond either cap. */
MUST_CHECK bool admission_take(struct party *party, enum resource resource, uint64_t amount, struct error *error);

/* Replaces one amount with another, whatever the caps: to give back, or to count what is there already. */
void admission_adjust(struct party *party, enum resource resource, uint64_t before, uint64_t after);

/* Waits for a slot, the memory and the turn. `busy` if the queue is full, or if the memory would not fit even with
 * nothing else running. */
MUST_CHECK bool admission_enter(struct ticket *ticket, int cancel, struct error *error);

/* Gives up the slot, and keeps the rest, for a run that waits for a person. It keeps the slot if the queue is full. */
void admission_park(struct ticket *ticket);
void admission_leave(struct ticket *ticket);
