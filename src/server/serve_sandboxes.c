/* The routes for live sandboxes. All work on one is done, and charged, under the token that opened it. */
#include "server/serve_sandboxes.h"

#include "server/routes.h"

static uint64_t overhead_of(const struct box *box)
{
    return BOX_OVERHEAD + (box ? box->family->settings_size : 0);
}

/* With `is_in_all`, `memory` includes what the sandbox holds when its turn comes. */
static bool begin_in(struct work *work, struct exchange *exchange, struct box *box, uint64_t memory, bool is_in_all,
                     struct error *error)
{
    struct ticket ticket = {.memory = memory,
                            .paid = is_in_all ? &box->held : NULL,
                            .is_turn_taken =
                                box->family->shares_turn ? &box->family->is_turn_taken : &box->is_turn_taken};
    return work_begin(work, exchange, box->owner, ticket, error);
}

/* Registers what has just been made, and ends the work that made it. */
static bool finish_making(struct work *work, struct box *box, struct cancel_link *cancel_link, uint64_t held,
                          struct error *error)
{
    if (box)
        box_settle(box, STATE_KEPT, held);
    work_end(work);
    if (!box)
        return fail_no_memory(error);
    if (!wait_is_cancelled(work->options.cancel))
        return true;
    /* Nobody would know its id. */
    SCOPED_ENVELOPE struct envelope closing;
    box_close(box, cancel_link, &closing);
    box_leave(box, cancel_link);
    return fail(error, ERROR_CANCELLED, "the request was cancelled");
}

/* A proxy reads every answer, and may reset its own connections as a matter of course. */
static bool may_be_proxied(const struct exchange *exchange)
{
    const struct message *message = &exchange->peer->message;
    return exchange->server->settings.hostnames || message_header(message, "Via").data ||
           message_header(message, "Forwarded").data || message_header(message, "X-Forwarded-For").data;
}

bool exchange_answer_made(struct exchange *exchange, struct box *box, struct cancel_link *cancel_link,
                          const struct buffer *json)
{
    struct peer *peer = exchange->peer;
    struct made made = {.at = clock_now()};
    memcpy(made.id, sandbox_id(box->live), sizeof made.id);
    box_leave(box, cancel_link);
    exchange_answer_json(exchange, HTTP_STATUS_CREATED, json);
    if (json->failed || peer->is_broken)
        sandboxes_abandon(&exchange->server->sandboxes, made.id);
    else if (!may_be_proxied(exchange))
        peer->made = made;
    return true;
}

static bool answer_made(struct exchange *exchange, struct box *box, struct cancel_link *cancel_link)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (box->is_snapshot)
        buffer_format(&json, "{\"snapshot_id\":\"%s\"}", sandbox_id(box->live));
    else
        box_describe(box, &json);
    return exchange_answer_made(exchange, box, cancel_link, &json);
}

static bool take_room(struct exchange *exchange, struct tenant *owner, struct error *error)
{
    return admission_take(&owner->party, RESOURCE_SANDBOXES, 1, error) ||
           (sandboxes_free_abandoned(&exchange->server->sandboxes, owner) &&
            admission_take(&owner->party, RESOURCE_SANDBOXES, 1, error));
}

static bool give_up(struct tenant *owner)
{
    admission_adjust(&owner->party, RESOURCE_SANDBOXES, 1, 0);
    return false;
}

bool exchange_open_box(struct exchange *exchange, struct box **box, struct cancel_link *cancel_link,
                       struct error *error)
{
    struct tenant *owner = exchange->tenant;
    struct work work;
    uint64_t memory = work_weigh(exchange, owner, tenant_ceiling(owner)) + BOX_OVERHEAD;
    if (!take_room(exchange, owner, error))
        return false;
    if (!work_begin(&work, exchange, owner, (struct ticket){.memory = memory}, error))
        return give_up(owner);
    SCOPED_ENVELOPE struct envelope envelope;
    struct sandbox *live = sandbox_open(&owner->supervisor, exchange->body, &work.options, &envelope);
    if (!live) {
        work_end(&work);
        fail_as(&envelope, error);
        return give_up(owner);
    }
    *box = sandboxes_add(&exchange->server->sandboxes, owner, live, NULL, false, &envelope, cancel_link);
    return finish_making(&work, *box, cancel_link, envelope.held + overhead_of(*box), error);
}

bool serve_open(struct exchange *exchange, struct error *error)
{
    struct box *box = NULL;
    struct cancel_link cancel_link = {&exchange->peer->cancellation};
    exchange->body = exchange->body.length ? exchange->body : slice_of("{}");
    return exchange_open_box(exchange, &box, &cancel_link, error) && answer_made(exchange, box, &cancel_link);
}

bool serve_sandboxes(struct exchange *exchange, struct error *error)
{
    (void)error;
    SCOPED_BUFFER struct buffer json = {0};
    sandboxes_list(&exchange->server->sandboxes, &exchange->tenant->token, &json);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool serve_sandbox(struct exchange *exchange, struct error *error)
{
    (void)error;
    SCOPED_BUFFER struct buffer json = {0};
    box_describe(exchange->box, &json);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

void exchange_close_box(struct exchange *exchange, struct envelope *envelope)
{
    box_close(exchange->box, &exchange->box_cancel_link, envelope);
    /* Its room, and that of its snapshots, is free by the time the client hears. */
    exchange_leave_box(exchange);
    sandboxes_sweep(&exchange->server->sandboxes, false);
    sandboxes_reap(&exchange->server->sandboxes);
}

bool serve_close(struct exchange *exchange, struct error *error)
{
    (void)error;
    SCOPED_ENVELOPE struct envelope envelope;
    exchange_close_box(exchange, &envelope);
    return exchange_answer_envelope(exchange, &envelope);
}

bool work_begin_call(struct work *work, struct exchange *exchange, struct box *box, struct error *error)
{
    const struct limits *settings = &box->family->limits;
    uint64_t most = larger(work_weigh(exchange, box->owner, settings), settings->disk) + overhead_of(box);
    return begin_in(work, exchange, box, most, true, error);
}

void work_call(struct work *work, struct box *box, bool is_exec, struct envelope *envelope)
{
    sandbox_run(box->live, work->exchange->body, is_exec, &work->options, envelope);
    box_settle(box, envelope->outcome.state, envelope->outcome.ended ? envelope->held + overhead_of(box) : box->held);
}

static bool call(struct exchange *exchange, bool is_exec, struct error *error)
{
    struct work work;
    if (!work_begin_call(&work, exchange, exchange->box, error))
        return false;
    struct envelope envelope;
    work_allow_stream(&work);
    work_call(&work, exchange->box, is_exec, &envelope);
    return work_answer(&work, &envelope, error);
}

bool serve_call(struct exchange *exchange, struct error *error)
{
    return call(exchange, false, error);
}

bool serve_exec(struct exchange *exchange, struct error *error)
{
    return call(exchange, true, error);
}

static bool check_empty(const struct exchange *exchange, struct error *error)
{
    SCOPED_JSON yyjson_doc *body =
        json_parse(exchange->body.length ? exchange->body : slice_of("{}"), "the body", error);
    yyjson_val *root = yyjson_doc_get_root(body);
    return body && ((yyjson_is_obj(root) && yyjson_obj_size(root) == 0) ||
                    fail(error, ERROR_INVALID_REQUEST, "a snapshot or a fork takes no settings: send no body, or {}"));
}

static bool copy(struct exchange *exchange, bool as_snapshot, struct error *error)
{
    struct box *source = exchange->box;
    struct tenant *owner = source->owner;
    struct work work;
    if (!check_empty(exchange, error) || !take_room(exchange, owner, error))
        return false;
    if (!begin_in(&work, exchange, source, source->held, false, error))
        return give_up(owner);
    SCOPED_ENVELOPE struct envelope envelope;
    struct sandbox *live = sandbox_copy(source->live, as_snapshot, work.options.cancel, &envelope);
    box_settle(source, envelope.outcome.state, source->held);
    if (!live) {
        work_end(&work);
        fail_as(&envelope, error);
        return give_up(owner);
    }
    struct cancel_link cancel_link = {&exchange->peer->cancellation};
    struct box *box = sandboxes_add(&exchange->server->sandboxes, owner, live, source, as_snapshot, NULL, &cancel_link);
    return finish_making(&work, box, &cancel_link, source->held, error) && answer_made(exchange, box, &cancel_link);
}

bool serve_snapshot(struct exchange *exchange, struct error *error)
{
    return copy(exchange, true, error);
}

bool serve_fork(struct exchange *exchange, struct error *error)
{
    return copy(exchange, false, error);
}

bool serve_forget(struct exchange *exchange, struct error *error)
{
    struct cancel_link cancel_link = {&exchange->peer->cancellation};
    struct box *snapshot = sandboxes_enter(&exchange->server->sandboxes, &exchange->tenant->token,
                                           exchange->parameters[0], true, &cancel_link, error);
    if (!snapshot)
        return false;
    SCOPED_ENVELOPE struct envelope envelope;
    box_close(snapshot, &cancel_link, &envelope);
    box_leave(snapshot, &cancel_link);
    return exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

static struct box *enter_snapshot(struct exchange *exchange, struct slice id, struct cancel_link *cancel_link,
                                  struct error *error)
{
    const struct box *box = exchange->box;
    struct box *snapshot =
        sandboxes_enter(&exchange->server->sandboxes, &exchange->tenant->token, id, true, cancel_link, error);
    if (!snapshot || snapshot->family == box->family)
        return snapshot;
    box_leave(snapshot, cancel_link);
    fail(error, ERROR_INVALID_REQUEST, "the snapshot is of another sandbox, which may have other grants");
    return NULL;
}

static bool restore(struct exchange *exchange, struct box *snapshot, struct error *error)
{
    struct box *box = exchange->box;
    struct work work;
    uint64_t held = snapshot->held;
    if (!begin_in(&work, exchange, box, held, true, error))
        return false;
    SCOPED_ENVELOPE struct envelope envelope;
    sandbox_restore(box->live, snapshot->live, work.options.cancel, &envelope);
    bool is_restored = !envelope.outcome.failure.type;
    box_settle(box, envelope.outcome.state, is_restored ? held : box->held);
    work_end(&work);
    return is_restored ? exchange_answer_envelope(exchange, &envelope) : fail_as(&envelope, error);
}

bool serve_restore(struct exchange *exchange, struct error *error)
{
    SCOPED_JSON yyjson_doc *body = json_parse(exchange->body, "the body", error);
    yyjson_val *root = yyjson_doc_get_root(body);
    if (!body)
        return false;
    if (yyjson_obj_size(root) != 1 || !yyjson_is_str(yyjson_obj_get(root, "snapshot_id")))
        return fail(error, ERROR_INVALID_REQUEST, "the body must be {\"snapshot_id\": \"...\"}");
    struct cancel_link second = {&exchange->peer->cancellation};
    struct box *snapshot = enter_snapshot(exchange, json_member(root, "snapshot_id"), &second, error);
    if (!snapshot)
        return false;
    bool is_restored = restore(exchange, snapshot, error);
    box_leave(snapshot, &second);
    return is_restored;
}

bool exchange_visit_box(struct exchange *exchange, enum control_kind kind, const char *path, struct slice written,
                        struct buffer *data, struct envelope *envelope, struct error *error)
{
    struct box *box = exchange->box;
    struct work work;
    uint64_t disk = box->family->limits.disk;
    uint64_t added = smaller(written.length, disk);
    if (!begin_in(&work, exchange, box, added, false, error))
        return false;
    sandbox_visit(box->live, kind, path, written, data, work.options.cancel, envelope);
    /* A file may have replaced another. The next call measures. */
    box_settle(box, envelope->outcome.state,
               smaller(box->held + added, tenant_ceiling(box->owner)->ram + disk + overhead_of(box)));
    work_end(&work);
    return true;
}
