/* Copies of a live sandbox. On wasm, one starts in another worker from the state that the first exports. On process, it
 * is a fork in the same residence. */
#include "supervisor/lineage.h"

bool body_export(const struct lineage *lineage, struct body *body, struct buffer *state, struct error *error)
{
    const struct limits *limits = &lineage->spec.request.limits;
    uint64_t most = smaller(larger(limits->ram, body->most_ram) + limits->disk + 64 * MEGABYTE, GIGABYTE);
    int status = 0;
    if (!residence_send(body->residence, &(struct control){CONTROL_EXPORT}, most, state, &status, error))
        return false;
    if (status == ENOMEM)
        return fail(error, ERROR_MEMORY_LIMIT, "the sandbox holds too much to be copied; the limit is 1 GB");
    errno = status;
    return !status || fail_errno(error, ERROR_TASK, "the sandbox cannot be copied");
}

bool body_start(const struct lineage *lineage, struct body *body, const char *kind, const char *members,
                struct slice state, int cancel, struct error *error)
{
    bool is_kept = false;
    body->residence = residence_make(lineage->engine, &lineage->spec, &lineage->supervisor->open_files);
    return (body->residence || fail_no_memory(error)) &&
           body_call(lineage, body, kind, members, state, cancel, &is_kept, error);
}

static bool fork_process(const struct lineage *lineage, struct body *body, struct body *copy, int cancel, bool *is_kept,
                         struct error *error)
{
    struct residence *residence = body->residence;
    if (lineage->engine->is_machine) {
        fail(error, ERROR_UNAVAILABLE, "a virtual machine is never copied: each sandbox has one of its own");
        return with_hint(error, "snapshot and fork are for the wasm and process engines");
    }
    if (lineage->spec.source.language != LANGUAGE_PYTHON) {
        fail(error, ERROR_UNAVAILABLE, "%s cannot be copied",
             lineage->spec.source.language == LANGUAGE_SHELL ? "a shell" : "Deno");
        return with_hint(error, "snapshot and fork are for Python on wasm and process, and JavaScript on wasm");
    }
    SCOPED_BUFFER struct buffer answer = {0};
    int status = 0;
    struct control adoption = {CONTROL_ADOPT, ++residence->last_number};
    if (!body_call(lineage, body, "copy", ",\"fork\":true", (struct slice){0}, cancel, is_kept, error) ||
        !residence_send(residence, &adoption, 0, &answer, &status, error))
        return false;
    errno = status;
    if (status)
        return fail_errno(error, ERROR_TASK, "the sandbox cannot be copied");
    residence->residents++;
    copy->residence = residence;
    copy->copy = adoption.copy;
    return true;
}

/* After a failure `copy` is still to be ended. */
static bool copy_body(struct live *live, bool as_snapshot, int cancel, struct body *copy, struct error *error)
{
    struct lineage *lineage = live->lineage;
    struct body *body = &live->body;
    if (!live_take(live, cancel, error))
        return false;
    *copy = (struct body){.seed = (lineage->spec.request.seed + ++lineage->copies_made) * UINT64_C(0x9E3779B97F4A7C15),
                          .most_ram = body->most_ram};
    buffer_append(&copy->packages, buffer_slice(&body->packages));
    buffer_append(&copy->set.folder, buffer_slice(&body->set.folder));
    buffer_append(&copy->set.pack, buffer_slice(&body->set.pack));
    bool is_kept = true;
    bool done = !(copy->packages.failed || copy->set.folder.failed || copy->set.pack.failed) || fail_no_memory(error);
    if (lineage->engine->is_native) {
        done = done && fork_process(lineage, body, copy, cancel, &is_kept, error);
    } else {
        done = done && (live->is_snapshot || body_export(lineage, body, &copy->state, error));
        struct slice state = buffer_slice(live->is_snapshot ? &body->state : &copy->state);
        done = done && (as_snapshot || body_start(lineage, copy, "copy", ",\"is_copy\":true", state, cancel, error));
        if (!as_snapshot)
            buffer_free(&copy->state);
    }
    live_let_go(live, is_kept);
    return done;
}

struct live *live_copy(struct live *live, bool as_snapshot, int cancel, struct envelope *envelope)
{
    struct error error = {0};
    struct body body = {0};
    struct live *copy = malloc(sizeof *copy);
    if (copy ? copy_body(live, as_snapshot, cancel, &body, &error) : fail_no_memory(&error))
        error = (struct error){0};
    live_answer(live, &error, envelope);
    if (!copy || envelope->outcome.failure.type) {
        body_end(&body, true);
        free(copy);
        return NULL;
    }
    live->lineage->references++;
    *copy = (struct live){PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, .lineage = live->lineage, body, as_snapshot,
                          .last_used = clock_now()};
    memcpy(copy->id, envelope->run_id, sizeof copy->id);
    return copy;
}

/* On process, the state that is to be replaced may have used up what the copy needs, such as max_processes. */
static bool copy_in_place_of(struct live *live, struct live *snapshot, int cancel, struct body *copy,
                             struct error *error)
{
    if (copy_body(snapshot, false, cancel, copy, error))
        return true;
    if (!live->lineage->engine->is_native || live->why_gone || snapshot->why_gone || error->type == ERROR_CANCELLED)
        return false;
    body_end(copy, true);
    live->why_gone = "lost its state in a restore that failed";
    live->was_not_seen_to_go |= !body_end(&live->body, true);
    *error = (struct error){0};
    return copy_body(snapshot, false, cancel, copy, error);
}

void live_restore(struct live *live, struct live *snapshot, int cancel, struct envelope *envelope)
{
    struct error error = {0};
    struct body body = {0};
    if (live->lineage != snapshot->lineage) {
        fail(&error, ERROR_INVALID_REQUEST, "the snapshot is of another sandbox, which may have other grants");
    } else if (live_await_turn(live, cancel, &error)) {
        if (live->is_closed) {
            fail(&error, ERROR_SANDBOX_GONE, "the sandbox has been closed");
        } else if (copy_in_place_of(live, snapshot, cancel, &body, &error)) {
            struct body old = live->body;
            live->body = body;
            body = old;
            live->why_gone = NULL;
            live->last_used = clock_now();
            error = (struct error){0};
        }
        live->was_not_seen_to_go |= !body_end(&body, true);
        pthread_mutex_unlock(&live->turn);
    }
    live_answer(live, &error, envelope);
}
