/* One thread checks each line, adds the flags to it, and sends it to the driver. Another writes out what comes back.
 * The driver reads only so far ahead, which keeps memory constant. */
#include "cli/batch/ray_batch.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/wait.h"
#include "cli/terminal.h"
#include "supervisor/supervisor.h"

#define FLUSH_SIZE (64 * KILOBYTE)
#define AFTER_ID ",\"success\":"
#define INVALID AFTER_ID "false,\"result\":null,\"error\":{\"error_type\":\"invalid_request\",\"message\":\""

/* A line that awaits its answer. */
struct ticket {
    struct ticket *next;
    uint64_t number;
    uint64_t position;
    /* The envelope up to its id, spelt as --resume expects; or all of it, if a stand-in was sent for the line. */
    struct buffer opening;
    bool is_refused;
};

struct relay {
    const struct ray_batch *batch;
    struct ray_driver driver;
    pthread_mutex_t lock; /* for the tickets */
    struct ticket *first;
    struct ticket *last;
    bool has_read_all;
    struct error input_error;
};

static void ticket_free(struct ticket *ticket)
{
    buffer_free(&ticket->opening);
    free(ticket);
}

static void add_ticket(struct relay *relay, struct ticket *ticket)
{
    pthread_mutex_lock(&relay->lock);
    *(relay->first ? &relay->last->next : &relay->first) = ticket;
    relay->last = ticket;
    pthread_mutex_unlock(&relay->lock);
}

static struct ticket *take_ticket(struct relay *relay)
{
    pthread_mutex_lock(&relay->lock);
    struct ticket *ticket = relay->first;
    relay->first = ticket ? ticket->next : NULL;
    pthread_mutex_unlock(&relay->lock);
    return ticket;
}

static bool is_given(yyjson_val *value)
{
    return value && !yyjson_is_null(value);
}

static void put_members(struct buffer *out, yyjson_val *object, yyjson_val *stronger)
{
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (is_given(yyjson_obj_iter_get_val(key)) && !is_given(yyjson_obj_get(stronger, yyjson_get_str(key)))) {
            json_next(out, yyjson_get_str(key));
            json_write_value(out, yyjson_obj_iter_get_val(key));
        }
    }
}

/* `refusal` is set if the line could not be read. */
static void put_request(struct buffer *out, struct slice line, yyjson_val *defaults, struct error *refusal,
                        struct ticket *ticket)
{
    struct request request = {0};
    ticket->is_refused =
        refusal->type || !request_parse(&request, line, (struct request_layers){NULL, defaults}, refusal);
    buffer_append_byte(out, '{');
    if (ticket->is_refused) {
        struct envelope envelope;
        supervisor_refuse(refusal, &envelope);
        json_write_value(&envelope.id, request.id);
        envelope_write(&ticket->opening, &envelope);
        envelope_free(&envelope);
    } else {
        put_members(out, yyjson_doc_get_root(request.document), NULL);
        put_members(out, defaults, yyjson_doc_get_root(request.document));
        buffer_append_text(&ticket->opening, "{\"id\":");
        json_write_value(&ticket->opening, request.id);
    }
    buffer_append_text(out, "}\n");
    out->failed |= ticket->opening.failed;
    request_free(&request);
}

static bool send_all(const struct relay *relay, struct buffer *out)
{
    for (struct slice rest = buffer_slice(out); rest.length;) {
        if (wait_for(relay->driver.socket, POLLOUT, (struct wait){NEVER, relay->batch->input->cancel}) != WAIT_READY)
            return false;
        ssize_t count = send(relay->driver.socket, rest.data, rest.length, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        rest = slice_after(rest, count < 0 ? 0 : (size_t)count);
    }
    buffer_clear(out);
    return true;
}

static bool feed_one(struct relay *relay, struct buffer *line, struct buffer *out)
{
    struct lines *input = relay->batch->input;
    struct error error = {0};
    enum line_status status = lines_next(input, line, &error);
    if (status == LINE_END || status == LINE_FAILED) {
        relay->input_error = error;
        relay->has_read_all = send_all(relay, out);
        return false;
    }
    struct ticket *ticket = calloc(1, sizeof *ticket);
    if (ticket) {
        *ticket = (struct ticket){.number = input->number, .position = input->position};
        put_request(out, buffer_slice(line), relay->batch->defaults, &error, ticket);
        add_ticket(relay, ticket);
    }
    if (!ticket || out->failed)
        return fail_no_memory(&relay->input_error);
    return (out->length < FLUSH_SIZE && lines_has_next(input)) || send_all(relay, out);
}

static void *feed(void *context)
{
    struct relay *relay = context;
    SCOPED_BUFFER struct buffer line = {0};
    SCOPED_BUFFER struct buffer out = {0};
    while (feed_one(relay, &line, &out)) {
    }
    shutdown(relay->driver.socket, SHUT_WR);
    return NULL;
}

/* False if it is not an envelope. Within an id, the quotes of AFTER_ID would be escaped. */
static bool put_answer(struct buffer *out, const struct ticket *ticket, struct slice answer, struct progress *progress)
{
    struct slice opening = buffer_slice(&ticket->opening);
    answer = ticket->is_refused ? opening : answer;
    const char *after_id = memmem(answer.data, answer.length, AFTER_ID, strlen(AFTER_ID));
    if (!after_id)
        return false;
    struct slice rest = slice_after(answer, (size_t)(after_id - answer.data));
    buffer_append(out, ticket->is_refused ? slice_first(opening, opening.length - rest.length) : opening);
    progress->count++;
    progress->failures += !slice_starts(rest, AFTER_ID "true");
    progress->position = ticket->position;
    if (slice_starts(rest, INVALID)) {
        buffer_format(out, INVALID "line %" PRIu64 ": ", ticket->number);
        rest = slice_after(rest, strlen(INVALID));
    }
    buffer_append(out, rest);
    buffer_append_byte(out, '\n');
    return true;
}

/* `reached` is the progress with what is in `out`. */
static bool flush(const struct ray_batch *batch, struct buffer *out, const struct progress *reached,
                  struct error *error)
{
    bool is_terminal = isatty(batch->output);
    if (out->failed)
        return fail_no_memory(error);
    if (is_terminal)
        progress_hide(batch->progress);
    if (!(is_terminal ? terminal_write : file_write_all)(batch->output, buffer_slice(out)))
        return fail_errno(error, ERROR_INTERNAL, "cannot write the answers");
    buffer_clear(out);
    batch->progress->count = reached->count;
    batch->progress->failures = reached->failures;
    batch->progress->position = reached->position;
    progress_draw(batch->progress);
    return true;
}

static bool fail_ended(struct error *error)
{
    fail(error, ERROR_UNAVAILABLE, "Ray's driver ended before every line was answered");
    return with_hint(error, "check that the cluster's head node is running");
}

static bool collect(struct relay *relay, struct error *error)
{
    const struct ray_batch *batch = relay->batch;
    __attribute__((cleanup(lines_free))) struct lines answers = {relay->driver.socket, "Ray's driver",
                                                                 batch->input->cancel, UINT64_MAX / 2};
    SCOPED_BUFFER struct buffer answer = {0};
    SCOPED_BUFFER struct buffer out = {0};
    struct progress reached = *batch->progress;
    /* A line that the end cut short is not an answer. */
    while (lines_next(&answers, &answer, error) == LINE_READ && !answers.at_end) {
        if (slice_starts(buffer_slice(&answer), "!"))
            return flush(batch, &out, &reached, error) && ray_driver_read_refusal(buffer_slice(&answer), error);
        struct ticket *ticket = take_ticket(relay);
        if (!ticket)
            return fail(error, ERROR_INTERNAL, "Ray's driver gave more answers than there were lines");
        bool is_envelope = put_answer(&out, ticket, buffer_slice(&answer), &reached);
        ticket_free(ticket);
        if (!is_envelope)
            return fail(error, ERROR_INTERNAL, "Ray's driver gave an answer that is not an envelope");
        if ((out.length >= FLUSH_SIZE || !lines_has_next(&answers)) && !flush(batch, &out, &reached, error))
            return false;
    }
    return error->type != ERROR_CANCELLED && (!error->type || fail_ended(error));
}

bool ray_batch_answer(const struct ray_batch *batch, struct error *error)
{
    struct relay relay = {batch, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!ray_driver_start(&relay.driver, batch->settings, batch->folder, error))
        return false;
    pthread_t feeder;
    errno = pthread_create(&feeder, NULL, feed, &relay);
    if (errno) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot start a thread");
    } else {
        bool has_ended = collect(&relay, error);
        eventfd_write(batch->input->cancel, 1);
        pthread_join(feeder, NULL);
        bool is_input_at_fault = relay.input_error.type && relay.input_error.type != ERROR_CANCELLED;
        if (has_ended && is_input_at_fault)
            *error = relay.input_error;
        else if (has_ended && (relay.first || !relay.has_read_all || relay.input_error.type))
            fail_ended(error);
    }
    ray_driver_end(&relay.driver);
    for (struct ticket *ticket = NULL; (ticket = take_ticket(&relay));)
        ticket_free(ticket);
    return !error->type;
}
