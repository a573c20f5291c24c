#include "server/file_work.h"

#include <stdio.h>

#define PIECE_SIZE MEGABYTE
#define SCOPED_FILE __attribute__((cleanup(free_file)))

static void free_file(struct sandbox_file **file)
{
    sandbox_file_free(*file);
}

const struct run_options *file_work_prepare(struct work *work, struct exchange *exchange, uint64_t size)
{
    size = smaller(size, sandbox_settings(exchange->entry->sandbox)->limits.disk);
    work_prepare(work, exchange, exchange->entry, (struct ticket){.memory = size, .needs_no_slot = true});
    return &work->options;
}

bool file_work_end(struct work *work, const struct envelope *envelope, struct file_cause *cause, struct error *error)
{
    work_end(work);
    if (envelope->written.length)
        buffer_format(&work->exchange->headers, "Cloche-Run-Id: %s\r\n", envelope->run_id);
    snprintf(cause->name, sizeof cause->name, "%s", buffer_text(&envelope->outcome.failure.exception));
    return !envelope->outcome.failure.type || fail_as(envelope, error);
}

static bool read_piece(struct exchange *exchange, struct sandbox_file *file, struct buffer *piece,
                       struct file_cause *cause, struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    buffer_truncate(piece, 0);
    sandbox_file_read(file, piece, file_work_prepare(&work, exchange, 0), &envelope);
    return file_work_end(&work, &envelope, cause, error);
}

bool file_send(struct exchange *exchange, const char *path, struct file_cause *cause, struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer piece = {0};
    SCOPED_FILE struct sandbox_file *file =
        sandbox_open_file(exchange->entry->sandbox, path, file_work_prepare(&work, exchange, 0), &envelope);
    if (!file_work_end(&work, &envelope, cause, error) ||
        !exchange_hold(exchange, smaller(sandbox_file_size(file), PIECE_SIZE), error) ||
        !read_piece(exchange, file, &piece, cause, error))
        return false;
    uint64_t left = sandbox_file_size(file);
    if (piece.length < PIECE_SIZE || piece.length == left)
        return exchange_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", buffer_slice(&piece));
    bool goes_on = exchange_begin_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", left);
    while (goes_on && (left -= piece.length))
        goes_on = exchange_send(exchange, buffer_slice(&piece), (struct slice){0}, NEVER) &&
                  read_piece(exchange, file, &piece, cause, error) && piece.length;
    /* If it has shrunk or cannot be read, the client sees that the answer is not whole. */
    return exchange_end_answer(exchange, goes_on ? &piece : NULL);
}

bool file_write(struct exchange *exchange, const char *path, struct slice data, struct file_cause *cause,
                struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    sandbox_write_file(exchange->entry->sandbox, path, data, file_work_prepare(&work, exchange, data.length),
                       &envelope);
    return file_work_end(&work, &envelope, cause, error);
}

static bool write_piece(struct exchange *exchange, struct sandbox_file *file, struct file_cause *cause,
                        struct error *error)
{
    struct work work;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    sandbox_file_write(file, exchange->body, file_work_prepare(&work, exchange, exchange->body.length), &envelope);
    return file_work_end(&work, &envelope, cause, error);
}

bool file_receive(struct exchange *exchange, const char *path, struct file_cause *cause, struct error *error)
{
    const struct incoming *message = &exchange->peer->message;
    if (!message->is_chunked && message->declared_length <= PIECE_SIZE)
        return exchange_read_body(exchange, PIECE_SIZE, error) &&
               file_write(exchange, path, exchange->body, cause, error);
    struct work work;
    SCOPED_ENVELOPE struct envelope creation = {0};
    SCOPED_ENVELOPE struct envelope commit = {0};
    SCOPED_FILE struct sandbox_file *file = sandbox_create_file(
        exchange->entry->sandbox, path, message->declared_length, file_work_prepare(&work, exchange, 0), &creation);
    bool goes_on = file_work_end(&work, &creation, cause, error);
    while (goes_on && !message->is_complete)
        goes_on = exchange_read_piece(exchange, PIECE_SIZE, error) && write_piece(exchange, file, cause, error);
    if (!goes_on)
        return false;
    sandbox_file_commit(file, file_work_prepare(&work, exchange, 0), &commit);
    return file_work_end(&work, &commit, cause, error);
}
