#include "server/admission.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "model/units.h"

static const struct {
    const char *what;
    const char *hint;
    bool is_size;
} resources[] = {
    [RESOURCE_QUEUE] = {"waiting requests", "try again shortly, or raise cloche serve's --max-queue"},
    [RESOURCE_PAUSED] = {"memory", "ask for less ram and disk, close a sandbox, or raise cloche serve's --max-memory",
                         true},
    [RESOURCE_SANDBOXES] = {"live sandboxes and snapshots", "close one, or raise cloche serve's --max-sandboxes"},
    [RESOURCE_BODIES] = {"large bodies at once", "try again shortly, or raise cloche serve's --max-body", true},
    [RESOURCE_REQUESTS] = {"requests at once", "try again shortly, or raise cloche serve's --max-connections"},
    [RESOURCE_LONG_REQUESTS] = {"requests that wait on a sandbox",
                                "close one, or raise cloche serve's --max-connections"},
    [RESOURCE_TENANTS] = {"tokens in use at once", "try again shortly, or use fewer tokens"},
};

void admission_init(struct admission *admission, const uint64_t *caps, uint64_t percent)
{
    *admission = (struct admission){PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&admission->queue);
    for (size_t i = 0; i < RESOURCE_COUNT; i++) {
        admission->caps[i] = caps[i];
        admission->shares[i] = larger(caps[i] * percent / 100, caps[i] > 0);
    }
}

struct account admission_total(struct admission *admission)
{
    SCOPED_LOCK(&admission->lock);
    return admission->total;
}

static void change(struct party *party, enum resource resource, uint64_t before, uint64_t after)
{
    party->account.used[resource] += after - before;
    party->tree->account.used[resource] += after - before;
    party->admission->total.used[resource] += after - before;
}

static bool fits_server(const struct admission *admission, enum resource resource, uint64_t amount)
{
    return add_saturating(admission->total.used[resource], amount) <= admission->caps[resource];
}

static bool fits(const struct party *party, enum resource resource, uint64_t amount)
{
    return fits_server(party->admission, resource, amount) &&
           add_saturating(party->tree->account.used[resource], amount) <= party->admission->shares[resource];
}

static bool refuse(const struct party *party, enum resource resource, uint64_t amount, struct error *error)
{
    const struct admission *admission = party->admission;
    bool is_share = fits_server(admission, resource, amount);
    uint64_t cap = (is_share ? admission->shares : admission->caps)[resource];
    struct units_text shown = units_show_size(cap);
    if (!resources[resource].is_size)
        snprintf(shown.text, sizeof shown.text, "%" PRIu64, cap);
    fail(error, ERROR_BUSY, "this would pass %s limit on %s, which is %s",
         is_share ? "one token tree's" : "the server's", resources[resource].what, shown.text);
    return with_hint(error, "%s%s", resources[resource].hint, is_share ? " or --share" : "");
}

static uint64_t need(const struct ticket *ticket)
{
    return ticket->memory - smaller(ticket->memory, ticket->charge ? ticket->charge->now : 0);
}

static uint64_t need_beside_paused(const struct ticket *ticket)
{
    return ticket->memory - smaller(ticket->memory, ticket->charge ? ticket->charge->at_rest : 0);
}

static void recharge(struct party *party, struct memory_charge *charge, uint64_t wanted)
{
    uint64_t now = larger(charge->at_rest, charge->tickets ? larger(charge->now, wanted) : 0);
    change(party, RESOURCE_MEMORY, charge->now, now);
    charge->now = now;
}

/* A parked run keeps its memory for minutes, so a token or a tree that has one leaves the last room to others. */
static bool has_memory(const struct party *party, uint64_t amount)
{
    uint64_t for_siblings = party->account.used[RESOURCE_PARKED] ? amount : 0;
    uint64_t for_strangers = party->tree->account.used[RESOURCE_PARKED] ? amount : 0;
    return fits(party, RESOURCE_MEMORY, amount + for_siblings) &&
           fits_server(party->admission, RESOURCE_MEMORY, amount + for_siblings + for_strangers);
}

static bool can_start(const struct ticket *ticket)
{
    return (ticket->needs_no_slot || fits(ticket->party, RESOURCE_JOBS, 1)) &&
           (!need(ticket) || has_memory(ticket->party, need(ticket)));
}

static bool could_start(const struct ticket *ticket)
{
    return !need(ticket) || fits(ticket->party, RESOURCE_PAUSED, need_beside_paused(ticket));
}

static void start(struct ticket *ticket)
{
    struct party *party = ticket->party;
    ticket->state = TICKET_RUNNING;
    change(party, RESOURCE_JOBS, 0, !ticket->needs_no_slot);
    if (ticket->charge) {
        ticket->charge->tickets++;
        recharge(party, ticket->charge, ticket->memory);
    } else {
        change(party, RESOURCE_MEMORY, 0, ticket->memory);
    }
    party->account.last_served = party->tree->account.last_served = ++party->admission->total.last_served;
}

static bool goes_before(const struct party *one, const struct party *other)
{
    const struct account *ours = one->tree == other->tree ? &one->account : &one->tree->account;
    const struct account *theirs = one->tree == other->tree ? &other->account : &other->tree->account;
    if (ours->used[RESOURCE_JOBS] != theirs->used[RESOURCE_JOBS])
        return ours->used[RESOURCE_JOBS] < theirs->used[RESOURCE_JOBS];
    return ours->last_served < theirs->last_served;
}

static void unqueue(struct ticket *ticket)
{
    if (ticket->state == TICKET_QUEUED)
        TAILQ_REMOVE(&ticket->party->admission->queue, ticket, link);
    change(ticket->party, RESOURCE_QUEUE, 1, 0);
    ticket->state = TICKET_OUT;
}

/* Afterwards nothing in the queue can start, so a newcomer that can is overtaking nobody. */
static void dispatch(struct admission *admission)
{
    for (;;) {
        struct ticket *best = NULL;
        for (struct ticket *ticket = TAILQ_FIRST(&admission->queue); ticket; ticket = TAILQ_NEXT(ticket, link))
            if ((!best || goes_before(ticket->party, best->party)) && (can_start(ticket) || !could_start(ticket)))
                best = ticket;
        if (!best)
            return;
        unqueue(best);
        if (can_start(best))
            start(best);
        eventfd_write(best->wake, 1);
    }
}

bool admission_join(struct admission *admission, const struct token *token, struct party *party, struct error *error)
{
    SCOPED_LOCK(&admission->lock);
    struct tree *tree = LIST_FIRST(&admission->trees);
    while (tree && memcmp(token->line, tree->root, TOKEN_ID_LENGTH) != 0)
        tree = LIST_NEXT(tree, link);
    *party = (struct party){admission, tree ? tree : calloc(1, sizeof *tree)};
    if (!party->tree)
        return fail_no_memory(error);
    if (!fits(party, RESOURCE_TENANTS, 1)) {
        refuse(party, RESOURCE_TENANTS, 1, error);
        if (!tree)
            free(party->tree);
        return false;
    }
    if (!tree) {
        memcpy(party->tree->root, token->line, TOKEN_ID_LENGTH);
        LIST_INSERT_HEAD(&admission->trees, party->tree, link);
    }
    change(party, RESOURCE_TENANTS, 0, 1);
    return true;
}

void admission_part(struct party *party)
{
    SCOPED_LOCK(&party->admission->lock);
    change(party, RESOURCE_TENANTS, 1, 0);
    if (party->tree->account.used[RESOURCE_TENANTS] == 0) {
        LIST_REMOVE(party->tree, link);
        free(party->tree);
    }
}

bool admission_take(struct party *party, enum resource resource, uint64_t amount, struct error *error)
{
    SCOPED_LOCK(&party->admission->lock);
    if (!fits(party, resource, amount))
        return refuse(party, resource, amount, error);
    change(party, resource, 0, amount);
    return true;
}

void admission_adjust(struct party *party, enum resource resource, uint64_t before, uint64_t after)
{
    SCOPED_LOCK(&party->admission->lock);
    change(party, resource, before, after);
    if (resource == RESOURCE_MEMORY)
        dispatch(party->admission);
}

void admission_charge(struct party *party, struct memory_charge *charge, uint64_t at_rest)
{
    SCOPED_LOCK(&party->admission->lock);
    if (at_rest == charge->at_rest)
        return;
    change(party, RESOURCE_PAUSED, charge->at_rest, at_rest);
    charge->at_rest = at_rest;
    recharge(party, charge, 0);
    dispatch(party->admission);
}

bool admission_hold_place(struct ticket *ticket, struct error *error)
{
    bool has_place = admission_take(ticket->party, RESOURCE_QUEUE, 1, error);
    ticket->state = has_place ? TICKET_BEHIND : TICKET_OUT;
    return has_place;
}

bool admission_is_busy(const struct ticket *ticket)
{
    SCOPED_LOCK(&ticket->party->admission->lock);
    return !can_start(ticket);
}

/* Starts the ticket, or queues it with a descriptor in `*wake`. */
static bool present(struct ticket *ticket, int *wake, struct error *error)
{
    struct party *party = ticket->party;
    SCOPED_LOCK(&party->admission->lock);
    if (ticket->state == TICKET_BEHIND)
        unqueue(ticket);
    if (can_start(ticket)) {
        start(ticket);
        return true;
    }
    if (!could_start(ticket))
        return refuse(party, RESOURCE_PAUSED, need_beside_paused(ticket), error);
    if (!fits(party, RESOURCE_QUEUE, 1))
        return refuse(party, RESOURCE_QUEUE, 1, error);
    ticket->wake = *wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (*wake < 0)
        return fail_errno(error, ERROR_BUSY, "cannot queue the request");
    ticket->state = TICKET_QUEUED;
    change(party, RESOURCE_QUEUE, 0, 1);
    TAILQ_INSERT_TAIL(&party->admission->queue, ticket, link);
    return true;
}

bool admission_enter(struct ticket *ticket, int cancel, struct error *error)
{
    SCOPED_FD int wake = -1;
    if (!present(ticket, &wake, error))
        return false;
    if (wake < 0)
        return true;
    if (wait_for(wake, POLLIN, (struct wait){NEVER, cancel}) != WAIT_READY) {
        admission_leave(ticket);
        return fail(error, ERROR_CANCELLED, "the request was cancelled while it waited");
    }
    SCOPED_LOCK(&ticket->party->admission->lock);
    return ticket->state == TICKET_RUNNING || refuse(ticket->party, RESOURCE_PAUSED, need_beside_paused(ticket), error);
}

void admission_park(struct ticket *ticket)
{
    struct party *party = ticket->party;
    SCOPED_LOCK(&party->admission->lock);
    if (ticket->state != TICKET_RUNNING || ticket->needs_no_slot || !fits(party, RESOURCE_QUEUE, 1))
        return;
    ticket->state = TICKET_PARKED;
    change(party, RESOURCE_JOBS, 1, 0);
    change(party, RESOURCE_QUEUE, 0, 1);
    change(party, RESOURCE_PARKED, 0, 1);
    dispatch(party->admission);
}

void admission_leave(struct ticket *ticket)
{
    struct party *party = ticket->party;
    SCOPED_LOCK(&party->admission->lock);
    if (ticket->state == TICKET_BEHIND || ticket->state == TICKET_QUEUED)
        unqueue(ticket);
    if (ticket->state == TICKET_OUT)
        return;
    change(party, ticket->state == TICKET_RUNNING ? RESOURCE_JOBS : RESOURCE_QUEUE, !ticket->needs_no_slot, 0);
    change(party, RESOURCE_PARKED, ticket->state == TICKET_PARKED, 0);
    if (ticket->charge) {
        ticket->charge->tickets--;
        recharge(party, ticket->charge, 0);
    } else {
        change(party, RESOURCE_MEMORY, ticket->memory, 0);
    }
    ticket->state = TICKET_OUT;
    dispatch(party->admission);
}
