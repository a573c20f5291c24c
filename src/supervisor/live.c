/* A live sandbox's opening, its turns, its files and its end. */
#include "base/text.h"
#include "base/thread.h"
#include "supervisor/choice/choice.h"
#include "supervisor/lineage.h"

#define DEFAULT_IDLE_TIMEOUT (SECOND * 60 * 15)

/* The settings that are for the opening alone. */
static const char once[] = "id code file files stdin entry args packages language allowed_files";

static bool keep_defaults(struct lineage *lineage, struct error *error)
{
    const struct spec *spec = &lineage->spec;
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&text, "{\"language\":\"%s\"", language_name(spec->source.language));
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(spec->request.document));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (slice_equals(json_text(key), text_nearest(json_text(key), once)))
            continue;
        json_next(&text, yyjson_get_str(key));
        json_write_value(&text, yyjson_obj_iter_get_val(key));
    }
    buffer_append_byte(&text, '}');
    return (lineage->defaults = json_parse(buffer_slice(&text), "the settings", error));
}

static bool check_settings(const struct spec *spec, struct error *error)
{
    yyjson_val *settings = yyjson_doc_get_root(spec->request.document);
    if (spec->request.code.length || spec->request.command)
        return fail(error, ERROR_INVALID_REQUEST, "a live sandbox is opened without code: give that to its run()");
    if (spec->source.language == LANGUAGE_WASM || spec->source.language == LANGUAGE_RUST)
        return fail(error, ERROR_INVALID_REQUEST, "a live sandbox is for python, javascript, typescript or shell");
    if (spec->request.limits.max_retries && yyjson_obj_get(settings, "max_retries"))
        return fail(error, ERROR_INVALID_REQUEST,
                    "max_retries is not for a live sandbox, whose calls change its state");
    return true;
}

static bool start(struct live *live, struct run *run, struct slice settings, struct envelope *envelope,
                  struct error *error)
{
    struct lineage *lineage = live->lineage;
    struct spec *spec = &lineage->spec;
    struct body *body = &live->body;
    if (!run_read(run, settings, envelope, error) || !check_settings(spec, error) || !keep_defaults(lineage, error) ||
        !spec_grant(spec, lineage->policy, lineage->supervisor->folder, error) || !choice_make(run, error) ||
        !run_provide_packages(run, spec->request.packages, &body->set, error))
        return false;
    lineage->engine = run->engine;
    lineage->engine_state = run->engine_state;
    spec->request.idle_timeout = spec->request.idle_timeout ? spec->request.idle_timeout : DEFAULT_IDLE_TIMEOUT;
    spec->recipe.packages = body->set.folder.length ? &body->set : NULL;
    if (spec->recipe.packages)
        json_write_value(&body->packages, spec->request.packages);
    body->seed = spec->request.seed;
    body->residence = residence_make(run->engine, spec, &lineage->supervisor->open_files);
    if (!body->residence)
        return fail_no_memory(error);
    *run->stay = (struct stay){body->residence, spec->request.idle_timeout};
    return run_execute(run, envelope, error);
}

struct live *live_open(struct supervisor *supervisor, struct slice settings, const struct run_options *options,
                       struct envelope *envelope)
{
    struct error error = {0};
    struct live *live = calloc(1, sizeof *live);
    struct lineage *lineage = calloc(1, sizeof *lineage);
    if (!live || !lineage || !(lineage->no_code = json_parse(slice_of("{\"code\":\"\"}"), "the settings", &error))) {
        free(live);
        free(lineage);
        fail_no_memory(&error);
        supervisor_refuse(&error, envelope);
        return NULL;
    }
    struct run run;
    struct stay stay = {0};
    struct run_options opening = *options;
    opening.layers.defaults = yyjson_doc_get_root(lineage->no_code);
    run_begin(&run, supervisor, &opening, &lineage->spec);
    run.stay = &stay;
    *live = (struct live){PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, .lineage = lineage};
    lineage->references = 1;
    lineage->supervisor = supervisor;
    lineage->policy = run.broker.policy;
    lineage->token = options->token;
    *envelope = (struct envelope){0};
    if (start(live, &run, settings, envelope, &error))
        error = (struct error){0};
    run_end(&run, envelope, &error);
    memcpy(live->id, envelope->run_id, sizeof live->id);
    memcpy(lineage->id, envelope->run_id, sizeof lineage->id);
    live->last_used = clock_now();
    if (envelope_is_success(envelope) && envelope->outcome.state == STATE_KEPT)
        return live;
    if (!envelope->outcome.failure.type) {
        fail(&error, ERROR_CRASHED, "the sandbox ended as it was opened");
        outcome_fail(&envelope->outcome, &error);
    }
    live_free(live);
    return NULL;
}

const char *live_id(const struct live *live)
{
    return live->id;
}

const struct request *live_settings(const struct live *live)
{
    return &live->lineage->spec.request;
}

static uint64_t size_of(yyjson_doc *document)
{
    return yyjson_doc_get_read_size(document) + yyjson_doc_get_val_count(document) * sizeof(yyjson_val);
}

uint64_t live_settings_size(const struct live *live)
{
    const struct lineage *lineage = live->lineage;
    const struct spec *spec = &lineage->spec;
    const struct request *request = &spec->request;
    return size_of(request->document) + size_of(lineage->defaults) + request->input.length + request->args.length +
           request->standard_input.length + request->files.length + spec->arguments.length + spec->environment.length +
           spec->run_frame.length;
}

bool body_end(struct body *body, bool is_there)
{
    bool gone = !body->residence || residence_leave(body->residence, body->copy, is_there);
    buffer_free(&body->state);
    buffer_free(&body->packages);
    package_set_free(&body->set);
    *body = (struct body){0};
    return gone;
}

static void lose(struct live *live, bool is_there, const char *why)
{
    live->was_not_seen_to_go |= !body_end(&live->body, is_there);
    live->why_gone = live->why_gone ? live->why_gone : why;
}

static bool await_turn(const struct lineage *lineage, pthread_mutex_t *turn, int cancel, struct error *error)
{
    /* The sandbox's own turn may be with a thread that is waiting for this one's residence. */
    int status = pthread_equal(lineage->caller, pthread_self()) ? EDEADLK
                 : wait_is_cancelled(cancel)                    ? ECANCELED
                                                                : thread_lock(turn, cancel);
    if (status == EDEADLK)
        return fail(error, ERROR_BUSY,
                    "a tool cannot use the sandbox that is calling it, nor on the process engine a copy of that");
    return status == 0 || fail(error, ERROR_CANCELLED, "the call was cancelled");
}

bool live_await_turn(struct live *live, int cancel, struct error *error)
{
    return await_turn(live->lineage, &live->turn, cancel, error);
}

bool live_take(struct live *live, int cancel, struct error *error)
{
    uint64_t idle_timeout = live->lineage->spec.request.idle_timeout;
    if (!live_await_turn(live, cancel, error))
        return false;
    if (!live->why_gone && !live->is_snapshot && clock_now() - live->last_used >= idle_timeout)
        lose(live, true, "was idle for longer than its idle_timeout");
    struct residence *residence = live->body.residence;
    if (residence && !await_turn(live->lineage, &residence->turn, cancel, error)) {
        pthread_mutex_unlock(&live->turn);
        return false;
    }
    if (residence && !residence->container) {
        pthread_mutex_unlock(&residence->turn);
        lose(live, false, "ended with a copy that shared its process");
    }
    if (!live->why_gone && live->lineage->engine->is_native)
        live->lineage->caller = pthread_self();
    if (!live->why_gone)
        return true;
    fail(error, ERROR_SANDBOX_GONE, "the %s %s", live->is_snapshot ? "snapshot" : "sandbox", live->why_gone);
    error_set_hint(error, live->is_closed || live->is_snapshot ? "open another sandbox"
                                                               : "open another, or restore a snapshot");
    pthread_mutex_unlock(&live->turn);
    return false;
}

void live_let_go(struct live *live, bool is_kept)
{
    struct residence *residence = live->body.residence;
    is_kept = is_kept && (!residence || residence->container);
    live->lineage->caller = 0;
    if (residence)
        residence_let_go(residence);
    if (!is_kept)
        lose(live, false, "lost its state in an earlier call");
    live->last_used = clock_now();
    pthread_mutex_unlock(&live->turn);
}

void live_answer(const struct live *live, const struct error *error, struct envelope *envelope)
{
    struct error unnamed;
    *envelope = (struct envelope){0};
    if (!job_name(envelope, &unnamed) || error->type)
        outcome_fail(&envelope->outcome, error->type ? error : &unnamed);
    envelope->language = live->lineage->spec.source.language;
    envelope->engine = live->lineage->engine->name;
    bool is_kept = !live->why_gone;
    envelope->outcome.state = is_kept ? STATE_KEPT : STATE_LOST;
    envelope->outcome.teardown = is_kept ? TEARDOWN_PENDING : TEARDOWN_NONE;
}

static bool write_listing(struct slice fields, struct buffer *out)
{
    static const char *const kinds[] = {"file", "folder", "link", "other"};
    struct frame entries = {.rest = fields};
    buffer_append_byte(out, '[');
    while (entries.rest.length && !entries.broken) {
        json_next(out, NULL);
        buffer_append_text(out, "{\"name\":");
        json_write_string(out, frame_take_bytes(&entries));
        buffer_format(out, ",\"type\":\"%s\",\"size\":", kinds[smaller(frame_take_number(&entries), ENTRY_OTHER)]);
        buffer_append_number(out, frame_take_number(&entries));
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    return !entries.broken;
}

static void describe_failure(enum control_kind kind, const char *path, int status, struct envelope *envelope)
{
    struct error error;
    const char *verb = kind == CONTROL_READ ? "read" : kind == CONTROL_WRITE ? "write" : "list";
    error_set(&error, ERROR_TASK, status, "cannot %s %.*s", verb, SHOWN(slice_of(path)));
    if (status == ENOSPC || status == EFBIG)
        error_set_hint(&error, "a file must fit in the sandbox's disk, and may take 256 MB");
    outcome_fail(&envelope->outcome, &error);
    buffer_append(&envelope->outcome.failure.exception, slice_of(strerrorname_np(status)));
}

void live_visit(struct live *live, enum control_kind kind, const char *path, struct slice written, struct buffer *data,
                int cancel, struct envelope *envelope)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_format(&whole, "%s%s", slice_starts(slice_of(path), "/") ? "" : "/sandbox/", path ? path : "");
    int status = whole.failed                      ? ENOMEM
                 : whole.length >= MAX_PATH_LENGTH ? ENAMETOOLONG
                 : written.length > MAX_FILES_SIZE ? EFBIG
                                                   : 0;
    struct operation operation = {0};
    if (live_take(live, cancel, &error)) {
        struct control control = {kind, live->body.copy, buffer_slice(&whole), written};
        bool may_go = !status && (kind != CONTROL_WRITE ||
                                  operation_begin(&operation, live->lineage, "write_file", &control, &error));
        live_let_go(live,
                    !may_go || residence_send(live->body.residence, &control, MAX_FILES_SIZE, data, &status, &error));
    }
    live_answer(live, &error, envelope);
    if (!error.type && !status && kind == CONTROL_LIST && !write_listing(buffer_slice(data), &envelope->outcome.result))
        status = EIO;
    if (!error.type && status)
        describe_failure(kind, path, status, envelope);
    operation_end(&operation, envelope);
    if (kind != CONTROL_READ || envelope->outcome.failure.type)
        buffer_free(data);
}

void live_close(struct live *live, struct envelope *envelope)
{
    struct error error = {0};
    bool has_turn = live_await_turn(live, -1, &error);
    if (has_turn) {
        live->why_gone = "has been closed";
        live->is_closed = true;
        live->was_not_seen_to_go |= !body_end(&live->body, true);
        if (live->was_not_seen_to_go)
            fail(&error, ERROR_TEARDOWN_FAILED, "the sandbox was killed, but was not seen to go");
        pthread_mutex_unlock(&live->turn);
    }
    live_answer(live, &error, envelope);
    if (has_turn)
        envelope->outcome.teardown = error.type ? TEARDOWN_FAILED : TEARDOWN_VERIFIED;
}

void live_free(struct live *live)
{
    struct lineage *lineage = live->lineage;
    body_end(&live->body, true);
    free(live);
    if (--lineage->references)
        return;
    spec_free(&lineage->spec);
    json_free(&lineage->defaults);
    json_free(&lineage->no_code);
    free(lineage);
}
