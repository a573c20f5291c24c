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
    RESOURCE_LONG_REQUESTS, /* the part of those that last for as long as their clients like */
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

/* A live sandbox's memory. It is charged once, however many operations are under way in it. */
struct memory_charge {
    uint64_t at_rest; /* between operations */
    uint64_t now;     /* the most that any of those under way has needed, if that is more */
    size_t tickets;
};

/* One piece of work's claim to a job slot and to memory. The caller sets the first four members and zeroes the rest. */
struct ticket {
    struct party *party;
    uint64_t memory;
    struct memory_charge *charge; /* the sandbox's, if `memory` is for the whole of one; else NULL */
    bool needs_no_slot;           /* it only moves bytes, at its client's pace */

    enum {
        TICKET_OUT,
        TICKET_BEHIND, /* it waits for its sandbox, and has only a place in the queue */
        TICKET_QUEUED,
        TICKET_RUNNING,
        TICKET_PARKED
    } state;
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

/* Sets what a sandbox takes between operations, whatever the caps. */
void admission_charge(struct party *party, struct memory_charge *charge, uint64_t at_rest);

/* Takes a place in the queue for work that must first wait for its sandbox. `busy` if there is none. */
MUST_CHECK bool admission_hold_place(struct ticket *ticket, struct error *error);

/* Whether it would have to wait, as things stand. */
bool admission_is_busy(const struct ticket *ticket);

/* Waits for a slot and the memory. `busy` if the queue is full, or if the memory would not fit even with
 * nothing else running. */
MUST_CHECK bool admission_enter(struct ticket *ticket, int cancel, struct error *error);

/* Gives up the slot, and keeps the rest, for a run that waits for a person. It keeps the slot if the queue is full. */
void admission_park(struct ticket *ticket);
void admission_leave(struct ticket *ticket);
