/* The routes for a live sandbox's files. A file passes through in pieces, and each piece is let in by itself, so a slow
 * client holds no more than its connection. */
#include <event2/http.h>

#include "server/routes.h"
#include "server/serve_sandboxes.h"
#include "server/work.h"
#include "supervisor/sandbox/files.h"

#define PIECE_SIZE MEGABYTE
#define SCOPED_FILE __attribute__((cleanup(free_file)))

static void free_file(struct sandbox_file **file)
{
    sandbox_file_free(*file);
}

static char *decode_path(struct slice encoded, struct error *error)
{
    size_t length = 0;
    char *text = strndup(encoded.length ? encoded.data : "", encoded.length);
    char *path = text ? evhttp_uridecode(text, 0, &length) : NULL;
    free(text);
    if (path && strlen(path) == length)
        return path;
    if (path)
        fail(error, ERROR_INVALID_REQUEST, "a file's path cannot have a NUL");
    else
        fail_no_memory(error);
    free(path);
    return NULL;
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

const struct run_options *exchange_prepare_file_work(struct exchange *exchange, struct work *work, uint64_t size)
{
    size = smaller(size, sandbox_settings(exchange->entry->sandbox)->limits.disk);
    work_prepare(work, exchange, exchange->entry, (struct ticket){.memory = size, .needs_no_slot = true});
    return &work->options;
}

/* End it with succeeded(). */
static const struct run_options *prepare(struct work *work, struct exchange *exchange, uint64_t size)
{
    return exchange_prepare_file_work(exchange, work, size);
}

/* Ends the work. After a failure the request has been refused if it `is_answered`, and is otherwise still to be. */
static bool succeeded(struct work *work, const struct envelope *envelope, struct error *error)
{
    struct exchange *exchange = work->exchange;
    struct slice cause = buffer_slice(&envelope->outcome.failure.exception);
    work_end(work);
    if (envelope->written.length)
        buffer_format(&exchange->headers, "Cloche-Run-Id: %s\r\n", envelope->run_id);
    if (!envelope->outcome.failure.type)
        return true;
    fail_as(envelope, error);
    if (error->type == ERROR_TASK && !exchange->is_answered) {
        error->type = slice_is(cause, "ENOENT") ? ERROR_NOT_FOUND : ERROR_INVALID_REQUEST;
        exchange_refuse(exchange, error, cause);
    }
    return false;
}

/* The answer is the envelope's result between `before` and `after`, or has no body if those are NULL. */
static bool conclude(struct work *work, struct envelope *envelope, const char *before, const char *after,
                     struct error *error)
{
    struct exchange *exchange = work->exchange;
    SCOPED_BUFFER struct buffer json = {0};
    bool is_done = succeeded(work, envelope, error);
    if (before)
        buffer_format(&json, "%s%s%s", before, buffer_text(&envelope->outcome.result), after);
    envelope_free(envelope);
    if (!is_done)
        return exchange->is_answered;
    return before ? exchange_answer_json(exchange, HTTP_STATUS_OK, &json)
                  : exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

static bool read_piece(struct exchange *exchange, struct sandbox_file *file, struct buffer *piece, struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    buffer_truncate(piece, 0);
    sandbox_file_read(file, piece, prepare(&work, exchange, 0), &envelope);
    return succeeded(&work, &envelope, error);
}

static bool send_file(struct exchange *exchange, const char *path, struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer piece = {0};
    SCOPED_FILE struct sandbox_file *file =
        sandbox_open_file(exchange->entry->sandbox, path, prepare(&work, exchange, 0), &envelope);
    if (!succeeded(&work, &envelope, error) ||
        !exchange_hold(exchange, smaller(sandbox_file_size(file), PIECE_SIZE), error) ||
        !read_piece(exchange, file, &piece, error))
        return exchange->is_answered;
    uint64_t left = sandbox_file_size(file);
    if (piece.length < PIECE_SIZE || piece.length == left)
        return exchange_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", buffer_slice(&piece));
    bool goes_on = exchange_begin_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", left);
    while (goes_on && (left -= piece.length))
        goes_on = exchange_send(exchange, buffer_slice(&piece), (struct slice){0}, NEVER) &&
                  read_piece(exchange, file, &piece, error) && piece.length;
    /* If it has shrunk or cannot be read, the client sees that the answer is not whole. */
    return exchange_end_answer(exchange, goes_on ? &piece : NULL);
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
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path || !read_flags(exchange->query, names, flags, FLAG_COUNT, "list=true, or stat=true", error))
        return false;
    if (flags[STAT] ? flags[LIST] : flags[FOLLOW_LINK])
        return fail(error, ERROR_INVALID_REQUEST, "stat=true goes with follow_link, and list=true with neither");
    if (flags[LIST])
        sandbox_list_files(exchange->entry->sandbox, path, prepare(&work, exchange, 0), &envelope);
    else if (flags[STAT])
        sandbox_stat(exchange->entry->sandbox, path, flags[FOLLOW_LINK], prepare(&work, exchange, 0), &envelope);
    else
        return send_file(exchange, path, error);
    return conclude(&work, &envelope, flags[LIST] ? "{\"entries\":" : "", flags[LIST] ? "}" : "", error);
}

static bool write_piece(struct exchange *exchange, struct sandbox_file *file, struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    sandbox_file_write(file, exchange->body, prepare(&work, exchange, exchange->body.length), &envelope);
    return succeeded(&work, &envelope, error);
}

static bool receive_file(struct exchange *exchange, const char *path, struct error *error)
{
    const struct message *message = &exchange->peer->message;
    struct work work;
    struct envelope envelope;
    SCOPED_FILE struct sandbox_file *file = sandbox_create_file(
        exchange->entry->sandbox, path, message->declared_length, prepare(&work, exchange, 0), &envelope);
    bool goes_on = succeeded(&work, &envelope, error);
    envelope_free(&envelope);
    while (goes_on && !message->is_complete)
        goes_on = exchange_read_piece(exchange, PIECE_SIZE, error) && write_piece(exchange, file, error);
    if (!goes_on)
        return exchange->is_answered;
    sandbox_file_commit(file, prepare(&work, exchange, 0), &envelope);
    return conclude(&work, &envelope, NULL, NULL, error);
}

bool serve_write(struct exchange *exchange, struct error *error)
{
    const struct message *message = &exchange->peer->message;
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    if (message->is_chunked || message->declared_length > PIECE_SIZE)
        return receive_file(exchange, path, error);
    if (!exchange_read_body(exchange, PIECE_SIZE, error))
        return false;
    sandbox_write_file(exchange->entry->sandbox, path, exchange->body, prepare(&work, exchange, exchange->body.length),
                       &envelope);
    return conclude(&work, &envelope, NULL, NULL, error);
}

bool serve_make_folder(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    sandbox_make_folder(exchange->entry->sandbox, path, prepare(&work, exchange, 0), &envelope);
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
    sandbox_move(exchange->entry->sandbox, path, to, prepare(&work, exchange, 0), &envelope);
    return conclude(&work, &envelope, NULL, NULL, error);
}

bool serve_remove(struct exchange *exchange, struct error *error)
{
    struct work work;
    struct envelope envelope;
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path)
        return false;
    sandbox_remove(exchange->entry->sandbox, path, prepare(&work, exchange, 0), &envelope);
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
    bool is_recursive = false;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer end = {0};
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    if (!path ||
        !read_flags(exchange->query, (const char *[]){"recursive"}, &is_recursive, 1, "recursive=true", error) ||
        !exchange_count_as_long(exchange, error))
        return false;
    struct sandbox_watch *watch =
        sandbox_watch(exchange->entry->sandbox, path, is_recursive, prepare(&work, exchange, 0), &envelope);
    if (!succeeded(&work, &envelope, error))
        return exchange->is_answered;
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
