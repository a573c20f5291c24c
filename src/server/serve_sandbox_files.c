/* The routes for a live sandbox's files. */
#include "server/file_work.h"
#include "server/percent.h"
#include "server/routes.h"

static char *decode_path(struct slice encoded, struct error *error)
{
    SCOPED_BUFFER struct buffer decoded = {0};
    percent_decode(&decoded, encoded, false);
    if (slice_has(buffer_slice(&decoded), '\0')) {
        fail(error, ERROR_INVALID_REQUEST, "a file's path cannot have a NUL");
        return NULL;
    }
    char *path = decoded.failed ? NULL : strdup(buffer_text(&decoded));
    if (!path)
        fail_no_memory(error);
    return path;
}

/* The query may have only these names, each true or false. */
static bool read_flags(struct slice query, const char *const *names, bool *flags, size_t count, const char *usage,
                       struct error *error)
{
    for (struct slice rest = query; rest.length;) {
        struct slice value = slice_split(&rest, '&');
        struct slice name = slice_split(&value, '=');
        size_t i = 0;
        while (i < count && !slice_is(name, names[i]))
            i++;
        if (i == count || (!slice_is(value, "true") && !slice_is(value, "false")))
            return fail(error, ERROR_INVALID_REQUEST, "the query may be %s, not %.*s", usage, SHOWN(query));
        flags[i] = slice_is(value, "true");
    }
    return true;
}

/* Returns as a handler does, after a failure. One of the file system is refused here, with its errno's name. */
static bool refuse(struct exchange *exchange, const struct file_cause *cause, struct error *error)
{
    if (error->type != ERROR_TASK)
        return false;
    error->type = file_cause_is(cause, "ENOENT") ? ERROR_NOT_FOUND : ERROR_INVALID_REQUEST;
    exchange_refuse(exchange, error, slice_of(cause->name));
    return true;
}

/* The answer is the envelope's result between `before` and `after`, or has no body if those are NULL. */
static bool conclude(struct work *work, struct envelope *envelope, const char *before, const char *after,
                     struct error *error)
{
    struct exchange *exchange = work->exchange;
    SCOPED_BUFFER struct buffer json = {0};
    struct file_cause cause;
    bool is_done = file_work_end(work, envelope, &cause, error);
    if (before)
        buffer_format(&json, "%s%s%s", before, buffer_text(&envelope->outcome.result), after);
    envelope_free(envelope);
    if (!is_done)
        return refuse(exchange, &cause, error);
    return before ? exchange_answer_json(exchange, HTTP_STATUS_OK, &json)
                  : exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

bool serve_read(struct exchange *exchange, struct error *error)
{
    enum {
        LIST,
        STAT,
        FOLLOW_LINK,
        FLAG_COUNT
    };
    static const char *const names[FLAG_COUNT] = {"list", "stat", "follow_link"};
    bool flags[FLAG_COUNT] = {0};
    struct file_cause cause = {0};
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path || !read_flags(exchange->query, names, flags, FLAG_COUNT, "list=true, or stat=true", error))
        return false;
    if (flags[STAT] ? flags[LIST] : flags[FOLLOW_LINK])
        return fail(error, ERROR_INVALID_REQUEST, "stat=true goes with follow_link, and list=true with neither");
    if (flags[LIST])
        sandbox_list_files(exchange->entry->sandbox, path, file_work_prepare(&work, exchange, 0), &envelope);
    else if (flags[STAT])
        sandbox_stat(exchange->entry->sandbox, path, flags[FOLLOW_LINK], file_work_prepare(&work, exchange, 0),
                     &envelope);
    else
        return file_send(exchange, path, &cause, error) || refuse(exchange, &cause, error);
    return conclude(&work, &envelope, flags[LIST] ? "{\"entries\":" : "", flags[LIST] ? "}" : "", error);
}

bool serve_write(struct exchange *exchange, struct error *error)
{
    struct file_cause cause = {0};
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    return file_receive(exchange, path, &cause, error)
               ? exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0})
               : refuse(exchange, &cause, error);
}

bool serve_make_folder(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    sandbox_make_folder(exchange->entry->sandbox, path, file_work_prepare(&work, exchange, 0), &envelope);
    return conclude(&work, &envelope, "{\"made\":", "}", error);
}

bool serve_move(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct envelope envelope;
    struct slice encoded = exchange->query;
    if (!slice_is(slice_split(&encoded, '='), "move_to") || slice_has(encoded, '&'))
        return fail(error, ERROR_INVALID_REQUEST, "the query must be move_to=PATH; to write a file, use PUT");
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    SCOPED_FREE char *to = path ? decode_path(encoded, error) : NULL;
    if (!to)
        return false;
    sandbox_move(exchange->entry->sandbox, path, to, file_work_prepare(&work, exchange, 0), &envelope);
    return conclude(&work, &envelope, NULL, NULL, error);
}

bool serve_remove(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    sandbox_remove(exchange->entry->sandbox, path, file_work_prepare(&work, exchange, 0), &envelope);
    return conclude(&work, &envelope, NULL, NULL, error);
}

/* Returns once the watch has ended, with the error if it has failed. */
static void send_changes(struct stream *stream, struct sandbox_watch *watch, struct error *error)
{
    const struct run_options options = {.cancel = stream->exchange->peer->cancel};
    for (;;) {
        SCOPED_ENVELOPE struct envelope envelope = {0};
        sandbox_watch_read(watch, NEVER, &options, &envelope);
        if (envelope.outcome.failure.type)
            fail_as(&envelope, error);
        if (envelope.outcome.result.length == 0)
            return;
        stream->patience = stream->exchange->server->settings.client_timeout;
        stream_send(stream, "changes", buffer_slice(&envelope.outcome.result));
    }
}

bool serve_watch(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct stream stream;
    struct file_cause cause;
    bool is_recursive = false;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer end = {0};
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path ||
        !read_flags(exchange->query, (const char *[]){"recursive"}, &is_recursive, 1, "recursive=true", error) ||
        !exchange_count_as_long(exchange, error))
        return false;
    struct sandbox_watch *watch =
        sandbox_watch(exchange->entry->sandbox, path, is_recursive, file_work_prepare(&work, exchange, 0), &envelope);
    if (!file_work_end(&work, &envelope, &cause, error))
        return refuse(exchange, &cause, error);
    stream_open(&stream, exchange);
    stream.last_event = "end";
    stream_send(&stream, "ready", slice_of("{}"));
    *error = (struct error){0};
    send_changes(&stream, watch, error);
    sandbox_watch_free(watch);
    exchange_explain(exchange, error);
    buffer_append_text(&end, error->type ? "{\"error\":{" : "{\"error\":null}");
    if (error->type) {
        json_put_text(&end, "error_type", slice_of(error_type_name(error->type)));
        json_put_text(&end, "message", slice_of(error->message));
        json_put_text(&end, "hint", slice_of(error->hint));
        buffer_append_text(&end, "}}");
    }
    stream_quieten(&stream);
    stream_close(&stream, &end);
    return true;
}
