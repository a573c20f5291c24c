/* The routes that create, find, prolong and kill sandboxes. */
#include <inttypes.h>

#include "server/e2b/reading.h"
#include "server/e2b/refusal.h"
#include "server/e2b/routes.h"
#include "server/e2b/session.h"
#include "server/percent.h"

#define DEFAULT_SECONDS 300

/* The clients choose by it what to send: from this version on, files as a stream of bytes, but not their metadata. */
#define ENVD_VERSION "0.5.7"

static bool read_life(yyjson_val *body, uint64_t *life, struct error *error)
{
    uint64_t seconds = read_count(body, "timeout", DEFAULT_SECONDS);
    *life = smaller(seconds, LONGEST_LIFE / SECOND) * SECOND;
    return seconds <= LONGEST_LIFE / SECOND ||
           fail(error, ERROR_INVALID_REQUEST, "timeout is %" PRIu64 " seconds, but may be 24 hours at most", seconds);
}

static void write_sandbox(const struct registry_entry *entry, bool has_secret, struct buffer *out)
{
    const struct session *session = session_of(entry);
    const struct limits *limits = &sandbox_settings(entry->sandbox)->limits;
    yyjson_val *creation = yyjson_doc_get_root(session->creation);
    uint64_t end = entry->expires_at;
    buffer_format(out, "{\"sandboxID\":\"%s\",\"clientID\":\"cloche\",\"envdVersion\":\"" ENVD_VERSION "\"",
                  sandbox_id(entry->sandbox));
    json_put_text(out, "templateID", json_member(creation, "templateID"));
    /* No name under it resolves, so a URL that a client builds for a port leads nowhere, and not to E2B. */
    json_put_text(out, "domain", slice_of("cloche.invalid"));
    if (has_secret)
        buffer_format(out, ",\"envdAccessToken\":\"%s\",\"trafficAccessToken\":\"%s\"", session->secret,
                      session->secret);
    json_next(out, "startedAt");
    ledger_write_time(out, session->started_at);
    json_next(out, "endAt");
    ledger_write_time(out, ledger_now() + smaller(end - smaller(end, clock_now()), LONGEST_LIFE) / MILLISECOND);
    buffer_format(out, ",\"cpuCount\":%ld,\"memoryMB\":%" PRIu64 ",\"diskSizeMB\":%" PRIu64,
                  sysconf(_SC_NPROCESSORS_ONLN), limits->ram / MEGABYTE, limits->disk / MEGABYTE);
    if (yyjson_is_obj(yyjson_obj_get(creation, "metadata"))) {
        json_next(out, "metadata");
        json_write_value(out, yyjson_obj_get(creation, "metadata"));
    }
    buffer_append_text(out, ",\"state\":\"running\",\"pausedRetentionSeconds\":null,\"expiresAt\":null}");
}

static bool check_creation(struct session *session, struct exchange *exchange, struct error *error)
{
    yyjson_val *body = yyjson_doc_get_root(session->creation);
    struct slice template = json_member(body, "templateID");
    if (!slice_is(template, "code-interpreter-v1") && !slice_is(template, "base")) {
        fail_unserved(exchange, error, "the template %.*s", SHOWN(template));
        return with_hint(error, "leave it out: the token's policy says which packages and folders a sandbox has");
    }
    SCOPED_DRAFT struct draft trial = {0};
    return session_put_variables(session, exchange, NULL, &trial, error);
}

static struct registry_entry *create(struct session *session, struct exchange *exchange, uint64_t *life,
                                     struct cancel_link *user, struct error *error)
{
    static const struct member members[] = {
        {"templateID", SHAPE_TEXT, true}, {"timeout", SHAPE_COUNT},
        {"metadata", SHAPE_TEXTS},        {"envVars", SHAPE_TEXTS},
        {"memoryMB", SHAPE_COUNT},        {"allow_internet_access", SHAPE_SWITCH},
        {"secure", SHAPE_SWITCH},         {0},
    };
    if (!(session->creation = read_body(exchange, members, error)) ||
        !read_life(yyjson_doc_get_root(session->creation), life, error) || !check_creation(session, exchange, error))
        return NULL;
    return session_open_sandbox(session, exchange, LANGUAGE_PYTHON, user, error);
}

bool e2b_create(struct exchange *exchange, struct error *error)
{
    struct session *session = session_make();
    if (!session)
        return fail_no_memory(error);
    uint64_t life = 0;
    struct cancel_link user = {&exchange->peer->cancellation};
    struct registry_entry *entry = create(session, exchange, &life, &user, error);
    if (!entry) {
        session_free(session);
        return false;
    }
    SCOPED_BUFFER struct buffer json = {0};
    entry->expires_at = clock_now() + life;
    registry_set_context(entry, session, session_free);
    write_sandbox(entry, true, &json);
    return exchange_answer_made(exchange, entry, &user, &json);
}

/* The filter is a query of its own, whose names and values the clients have encoded once more. */
static bool has_metadata(const struct session *session, struct slice filter)
{
    yyjson_val *metadata = yyjson_obj_get(yyjson_doc_get_root(session->creation), "metadata");
    while (filter.length) {
        SCOPED_BUFFER struct buffer pair = {0};
        SCOPED_BUFFER struct buffer name = {0};
        SCOPED_BUFFER struct buffer value = {0};
        percent_decode(&pair, slice_split(&filter, '&'), true);
        struct slice rest = buffer_slice(&pair);
        percent_decode(&name, slice_split(&rest, '='), true);
        percent_decode(&value, rest, true);
        yyjson_val *held = yyjson_obj_getn(metadata, buffer_text(&name), name.length);
        if (!held || !slice_equals(json_text(held), buffer_slice(&value)))
            return false;
    }
    return true;
}

struct survey {
    const struct token *token;
    struct slice filter;
    struct buffer *out;
};

static void list_if_wanted(struct registry_entry *entry, void *context)
{
    const struct survey *survey = context;
    if (session_of(entry) && registry_lists(entry, survey->token) && has_metadata(session_of(entry), survey->filter)) {
        json_next(survey->out, NULL);
        write_sandbox(entry, false, survey->out);
    }
}

bool e2b_list(struct exchange *exchange, struct error *error)
{
    for (struct slice rest = exchange->query; rest.length;) {
        struct slice pair = slice_split(&rest, '&');
        struct slice name = slice_split(&pair, '=');
        if (!slice_is(name, "metadata") && !slice_is(name, "state"))
            return fail_unserved(exchange, error, "listing by %.*s", SHOWN(name));
    }
    SCOPED_BUFFER struct buffer filter = {0};
    SCOPED_BUFFER struct buffer states = {0};
    SCOPED_BUFFER struct buffer json = {0};
    read_parameter(exchange->query, "metadata", &filter);
    buffer_append_byte(&json, '[');
    if (!read_parameter(exchange->query, "state", &states) || strstr(buffer_text(&states), "running"))
        registry_visit(&exchange->server->registry, true, list_if_wanted,
                       &(struct survey){&exchange->tenant->token, buffer_slice(&filter), &json});
    buffer_append_byte(&json, ']');
    json.failed |= filter.failed || states.failed;
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool e2b_describe(struct exchange *exchange, struct error *error)
{
    (void)error;
    SCOPED_BUFFER struct buffer json = {0};
    write_sandbox(exchange->entry, true, &json);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

static bool prolong(struct exchange *exchange, bool may_shorten, struct error *error)
{
    const struct member members[] = {{"timeout", SHAPE_COUNT, may_shorten}, {0}};
    SCOPED_JSON yyjson_doc *body = read_body(exchange, members, error);
    struct registry_entry *entry = exchange->entry;
    uint64_t life = 0;
    if (!body || !read_life(yyjson_doc_get_root(body), &life, error))
        return false;
    /* One that has ended meanwhile stays so. */
    for (uint64_t end = entry->expires_at; end > clock_now() && !entry->is_closed;)
        if (atomic_compare_exchange_weak(&entry->expires_at, &end, larger(clock_now() + life, may_shorten ? 0 : end)))
            return true;
    return fail(error, ERROR_SANDBOX_GONE, "the sandbox has ended");
}

bool e2b_connect(struct exchange *exchange, struct error *error)
{
    return prolong(exchange, false, error) && e2b_describe(exchange, error);
}

bool e2b_set_timeout(struct exchange *exchange, struct error *error)
{
    return prolong(exchange, true, error) && exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

bool e2b_kill(struct exchange *exchange, struct error *error)
{
    SCOPED_ENVELOPE struct envelope envelope;
    exchange_close_sandbox(exchange, &envelope);
    return envelope.outcome.failure.type ? fail_as(&envelope, error)
                                         : exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

bool e2b_health(struct exchange *exchange, struct error *error)
{
    if (sandbox_state(exchange->entry->sandbox) == SANDBOX_GONE)
        return fail(error, ERROR_SANDBOX_GONE, "it lost its state in an earlier call");
    return exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}
