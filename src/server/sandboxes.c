#include "server/sandboxes.h"

#include "base/thread.h"

/* Some clients reset a connection whose answer they have read, which looks the same as hanging up before reading it. */
#define ABANDONED_TIME (2 * SECOND)

void sandboxes_init(struct sandboxes *sandboxes)
{
    pthread_mutex_init(&sandboxes->lock, NULL);
    TAILQ_INIT(&sandboxes->all);
}

static struct family *found_family(const struct tenant *owner, const struct sandbox *live,
                                   const struct envelope *opening)
{
    const struct request *settings = sandbox_settings(live);
    struct family *family = calloc(1, sizeof *family);
    if (!family)
        return NULL;
    const struct engine *engine = owner->supervisor.engines[engine_from_word(slice_of(opening->engine))];
    *family = (struct family){opening->language, engine->name, settings->limits, settings->idle_timeout,
                              engine->runs_processes};
    family->settings_size = sandbox_settings_size(live) / MEGABYTE * MEGABYTE;
    return family;
}

static void tie(struct box *box, struct cancel_link *cancel_link)
{
    LIST_INSERT_HEAD(&box->calls, cancel_link, link);
    box->family->calls++;
}

struct box *sandboxes_add(struct sandboxes *sandboxes, struct tenant *owner, struct sandbox *live,
                          const struct box *source, bool is_snapshot, const struct envelope *opening,
                          struct cancel_link *cancel_link)
{
    struct box *box = malloc(sizeof *box);
    struct family *family = !box ? NULL : source ? source->family : found_family(owner, live, opening);
    if (!family) {
        free(box);
        sandbox_free(live);
        admission_adjust(&owner->party, RESOURCE_SANDBOXES, 1, 0);
        return NULL;
    }
    *box =
        (struct box){live, owner, family, .is_snapshot = is_snapshot, .sandboxes = sandboxes, .last_used = clock_now()};
    tenant_hold(owner);
    SCOPED_LOCK(&sandboxes->lock);
    family->members++;
    family->open_sandboxes += !is_snapshot;
    tie(box, cancel_link);
    TAILQ_INSERT_TAIL(&sandboxes->all, box, link);
    return box;
}

static void mark_closed(struct box *box)
{
    if (box->is_closed)
        return;
    struct grave *grave = &box->sandboxes->graves[box->sandboxes->grave_count++ % MAX_GRAVES];
    memcpy(grave->id, sandbox_id(box->live), sizeof grave->id);
    memcpy(grave->line, box->owner->token.line, sizeof grave->line);
    box->is_closed = true;
    if (box->lease && box->leads_lease)
        box->lease->end = 0;
    box->family->open_sandboxes -= !box->is_snapshot;
    cancel_links_cancel(&box->calls, ERROR_SANDBOX_GONE);
}

/* Closes it first, if its time has come. */
static bool is_open(struct box *box)
{
    bool is_over = box->is_snapshot
                       ? box->family->open_sandboxes == 0
                       : LIST_EMPTY(&box->calls) && clock_now() - box->last_used >= box->family->idle_timeout;
    is_over |= box->name[0] && box->is_lost && LIST_EMPTY(&box->calls);
    is_over |= box->lease && clock_now() >= box->lease->end;
    is_over |= box->abandoned_at && clock_now() - box->abandoned_at >= ABANDONED_TIME;
    if (is_over || box->owner->is_revoked)
        mark_closed(box);
    return !box->is_closed;
}

static bool sees(const struct token *token, const char *line)
{
    return token_sees(token, (struct slice){line, strlen(line)});
}

static bool fail_absent(const struct sandboxes *sandboxes, const struct token *token, struct slice id, const char *kind,
                        struct error *error)
{
    for (size_t i = 0; i < smaller(sandboxes->grave_count, MAX_GRAVES); i++) {
        if (slice_is(id, sandboxes->graves[i].id) && sees(token, sandboxes->graves[i].line)) {
            fail(error, ERROR_SANDBOX_GONE, "the %s has been closed, or was idle for longer than its idle_timeout",
                 kind);
            return with_hint(error, "open another sandbox");
        }
    }
    return fail(error, ERROR_NOT_FOUND, "there is no %s %.*s", kind, SHOWN(id));
}

static struct box *find(const struct sandboxes *sandboxes, struct slice id)
{
    struct box *box = TAILQ_FIRST(&sandboxes->all);
    while (box && !slice_is(id, sandbox_id(box->live)))
        box = TAILQ_NEXT(box, link);
    return box;
}

void sandboxes_abandon(struct sandboxes *sandboxes, const char *id)
{
    SCOPED_LOCK(&sandboxes->lock);
    struct box *box = find(sandboxes, slice_of(id));
    if (box && !box->is_known)
        box->abandoned_at = clock_now();
}

bool sandboxes_free_abandoned(struct sandboxes *sandboxes, const struct tenant *owner)
{
    bool has_found = false;
    pthread_mutex_lock(&sandboxes->lock);
    for (struct box *box = TAILQ_FIRST(&sandboxes->all); box; box = TAILQ_NEXT(box, link)) {
        if (box->owner == owner && box->abandoned_at) {
            mark_closed(box);
            has_found = true;
        }
    }
    pthread_mutex_unlock(&sandboxes->lock);
    if (has_found)
        sandboxes_reap(sandboxes);
    return has_found;
}

struct box *sandboxes_enter(struct sandboxes *sandboxes, const struct token *token, struct slice id, bool is_snapshot,
                            struct cancel_link *cancel_link, struct error *error)
{
    SCOPED_LOCK(&sandboxes->lock);
    struct box *box = find(sandboxes, id);
    if (box && box->is_snapshot == is_snapshot && sees(token, box->owner->token.line) && is_open(box)) {
        box->is_known = true;
        box->abandoned_at = 0;
        tie(box, cancel_link);
        return box;
    }
    fail_absent(sandboxes, token, id, is_snapshot ? "snapshot" : "sandbox", error);
    return NULL;
}

static bool is_named_by(struct box *box, const struct tenant *owner)
{
    return box->owner == owner && box->name[0] && is_open(box) && !box->is_lost;
}

struct box *sandboxes_enter_named(struct sandboxes *sandboxes, const struct tenant *owner, struct slice name,
                                  struct cancel_link *cancel_link)
{
    SCOPED_LOCK(&sandboxes->lock);
    struct box *box = TAILQ_FIRST(&sandboxes->all);
    while (box && !(slice_is(name, box->name) && is_named_by(box, owner)))
        box = TAILQ_NEXT(box, link);
    if (box)
        tie(box, cancel_link);
    return box;
}

bool box_take_name(struct box *box, struct slice name)
{
    SCOPED_LOCK(&box->sandboxes->lock);
    struct box *idlest = NULL;
    size_t count = 0;
    for (struct box *other = TAILQ_FIRST(&box->sandboxes->all); other; other = TAILQ_NEXT(other, link)) {
        if (!is_named_by(other, box->owner))
            continue;
        if (slice_is(name, other->name))
            return false;
        count++;
        if (LIST_EMPTY(&other->calls) && (!idlest || other->last_used < idlest->last_used))
            idlest = other;
    }
    if (idlest && count >= MAX_NAMED_SANDBOXES)
        mark_closed(idlest);
    memcpy(box->name, name.data, smaller(name.length, MAX_SANDBOX_NAME));
    return true;
}

static void discharge(struct box *box)
{
    admission_adjust(&box->owner->party, RESOURCE_PAUSED, atomic_exchange(&box->held, 0), 0);
    admission_adjust(&box->owner->party, RESOURCE_SANDBOXES, 1, 0);
}

/* With the lock held. */
static void unlist(struct box *box)
{
    TAILQ_REMOVE(&box->sandboxes->all, box, link);
    if (--box->family->members == 0)
        free(box->family);
}

static void box_free(struct box *box)
{
    sandbox_free(box->live);
    discharge(box);
    if (box->lease)
        lease_release(box->lease);
    tenant_release(box->owner);
    free(box);
}

/* Freeing a process waits for its family's turn, so it is left until that is free. */
static bool can_free(const struct box *box)
{
    return box->is_closed && LIST_EMPTY(&box->calls) && !(box->family->shares_turn && box->family->calls);
}

void box_leave(struct box *box, struct cancel_link *cancel_link)
{
    pthread_mutex_lock(&box->sandboxes->lock);
    LIST_REMOVE(cancel_link, link);
    box->family->calls--;
    bool is_last = can_free(box);
    if (is_last)
        unlist(box);
    pthread_mutex_unlock(&box->sandboxes->lock);
    if (is_last)
        box_free(box);
}

void box_settle(struct box *box, enum state state, uint64_t held)
{
    SCOPED_LOCK(&box->sandboxes->lock);
    box->last_used = clock_now();
    box->is_lost = state == STATE_LOST;
    held = box->is_lost ? box->family->settings_size : held;
    admission_adjust(&box->owner->party, RESOURCE_PAUSED, atomic_exchange(&box->held, held), held);
}

void box_close(struct box *box, struct cancel_link *cancel_link, struct envelope *envelope)
{
    pthread_mutex_lock(&box->sandboxes->lock);
    LIST_REMOVE(cancel_link, link);
    mark_closed(box);
    LIST_INSERT_HEAD(&box->calls, cancel_link, link);
    pthread_mutex_unlock(&box->sandboxes->lock);
    sandbox_close(box->live, envelope);
}

void box_join_lease(struct box *box, struct lease *lease, bool leads)
{
    SCOPED_LOCK(&box->sandboxes->lock);
    lease->references++;
    box->lease = lease;
    box->leads_lease = leads;
}

void lease_release(struct lease *lease)
{
    if (--lease->references == 0)
        lease->destroy(lease);
}

void sandboxes_show_leased(struct sandboxes *sandboxes, void (*see)(struct box *box, void *context), void *context)
{
    SCOPED_LOCK(&sandboxes->lock);
    for (struct box *box = TAILQ_LAST(&sandboxes->all, box_list); box; box = TAILQ_PREV(box, box_list, link))
        if (box->leads_lease && is_open(box))
            see(box, context);
}

void box_describe(const struct box *box, struct buffer *out)
{
    const struct family *family = box->family;
    buffer_format(out, "{\"sandbox_id\":\"%s\",\"language\":\"%s\",\"engine\":\"%s\",\"state\":\"%s\"",
                  sandbox_id(box->live), language_name(family->language), family->engine,
                  box->is_lost ? "lost" : "kept");
    json_next(out, "idle_timeout_ms");
    buffer_append_number(out, family->idle_timeout / MILLISECOND);
    buffer_append_byte(out, '}');
}

void sandboxes_list(struct sandboxes *sandboxes, const struct token *token, struct buffer *out)
{
    SCOPED_LOCK(&sandboxes->lock);
    buffer_append_text(out, "{\"sandboxes\":[");
    for (struct box *box = TAILQ_FIRST(&sandboxes->all); box; box = TAILQ_NEXT(box, link)) {
        if (!box->is_snapshot && !box->abandoned_at && sees(token, box->owner->token.line) && is_open(box)) {
            json_next(out, NULL);
            box_describe(box, out);
        }
    }
    buffer_append_text(out, "]}");
}

void sandboxes_sweep(struct sandboxes *sandboxes, bool is_final)
{
    SCOPED_LOCK(&sandboxes->lock);
    for (struct box *box = TAILQ_FIRST(&sandboxes->all); box; box = TAILQ_NEXT(box, link))
        if (is_open(box) && is_final)
            mark_closed(box);
}

static struct box *take_closed(struct sandboxes *sandboxes)
{
    SCOPED_LOCK(&sandboxes->lock);
    struct box *box = TAILQ_FIRST(&sandboxes->all);
    while (box && !can_free(box))
        box = TAILQ_NEXT(box, link);
    if (box)
        unlist(box);
    return box;
}

void sandboxes_reap(struct sandboxes *sandboxes)
{
    for (struct box *box = NULL; (box = take_closed(sandboxes));)
        box_free(box);
}
