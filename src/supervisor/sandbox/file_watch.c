/* The supervisor's side of a watch. Events wait in the stream, and behind that in the kernel, until they are read. */
#include "supervisor/sandbox/file_link.h"
#include "supervisor/sandbox/files.h"

#define MOST_EVENTS_SIZE (256 * KILOBYTE)

struct sandbox_watch {
    struct file_link link;
    bool has_ended;
};

struct sandbox_watch *sandbox_watch(struct sandbox *sandbox, const char *path, bool is_recursive,
                                    const struct run_options *options, struct envelope *envelope)
{
    struct error error;
    SCOPED_BUFFER struct buffer none = {0};
    const struct engine *engine = sandbox->group->engine;
    struct sandbox_watch *watch = engine->open_stream ? calloc(1, sizeof *watch) : NULL;
    if (!watch) {
        if (engine->open_stream) {
            fail_no_memory(&error);
        } else {
            fail(&error, ERROR_UNAVAILABLE, "the %s engine cannot watch files", engine->name);
            error_set_hint(&error, "use --engine process, or list the folder after each call");
        }
        sandbox_answer(sandbox, &error, envelope);
        return NULL;
    }
    struct file_link *link = &watch->link;
    if (file_link_begin(link, sandbox, "watch", path, NULL, options))
        (void)file_link_ask(link, (struct file_request){FILE_WATCH, is_recursive}, &none, 0, options->cancel);
    while (slice_ends(buffer_slice(&link->path), "/") || slice_ends(buffer_slice(&link->path), "/."))
        buffer_truncate(&link->path, link->path.length - 1);
    operation_detach(&link->operation);
    file_link_answer(link, sandbox, envelope);
    if (!envelope->outcome.failure.type)
        return watch;
    sandbox_watch_free(watch);
    return NULL;
}

static bool take_event(struct sandbox_watch *watch, struct frame *frame, struct buffer *json)
{
    static const char *const kinds[] = {"created", "modified", "attributes", "removed", "moved", "overflow"};
    SCOPED_BUFFER struct buffer path = {0};
    struct file_event event;
    if (frame->type != FRAME_FILE_EVENT || !file_event_read(frame, &event))
        return file_link_fail_protocol(&watch->link);
    buffer_append(&path, buffer_slice(&watch->link.path));
    buffer_append_text(&path, event.path.length || path.length == 0 ? "/" : "");
    buffer_append(&path, event.path);
    json_next(json, NULL);
    buffer_format(json, "{\"kind\":\"%s\"", kinds[event.kind]);
    json_put_text(json, "path", buffer_slice(&path));
    buffer_append_byte(json, '}');
    watch->has_ended = event.path.length == 0 && (event.kind == FILE_REMOVED || event.kind == FILE_MOVED);
    return true;
}

/* The init keeps the idle timeout too, so it is told now and then that someone is waiting. */
static enum wait_result await_event(struct file_link *link, struct wait wait, struct frame *frame)
{
    uint64_t interval = larger(link->operation.sandbox->group->spec.request.idle_timeout / 4, MILLISECOND);
    enum wait_result result = WAIT_DEADLINE;
    do {
        if (channel_unsent(&link->stream) == 0) {
            size_t mark = frame_begin(&link->stream.out, FRAME_FILE_REQUEST);
            file_request_write(&link->stream.out, &(struct file_request){FILE_WATCH, 0, slice_of("/")});
            frame_end(&link->stream.out, mark);
        }
        uint64_t until = smaller(wait.deadline, add_saturating(clock_now(), interval));
        result = channel_receive(&link->stream, (struct wait){until, wait.cancel}, frame);
    } while (result == WAIT_DEADLINE && clock_now() < wait.deadline);
    return result;
}

static void read_events(struct sandbox_watch *watch, struct wait wait, struct buffer *json)
{
    struct file_link *link = &watch->link;
    struct frame frame;
    enum wait_result result = await_event(link, wait, &frame);
    if (result != WAIT_READY && result != WAIT_DEADLINE)
        file_link_fail_wait(link, result);
    buffer_append_byte(json, '[');
    while (result == WAIT_READY && take_event(watch, &frame, json) && !watch->has_ended &&
           json->length < MOST_EVENTS_SIZE)
        result = channel_receive(&link->stream, (struct wait){0, -1}, &frame);
    buffer_append_byte(json, ']');
}

void sandbox_watch_read(struct sandbox_watch *watch, uint64_t deadline, const struct run_options *options,
                        struct envelope *envelope)
{
    struct file_link *link = &watch->link;
    struct sandbox *sandbox = link->operation.sandbox;
    struct buffer json = {0};
    if (clock_now() >= sandbox_idle_at(sandbox) && !file_link_has_failed(link))
        fail(&link->error, ERROR_SANDBOX_GONE, "the sandbox was idle for longer than its idle_timeout");
    if (!watch->has_ended && !file_link_has_failed(link)) {
        sandbox_begin_use(sandbox);
        read_events(watch, (struct wait){deadline, options->cancel}, &json);
        sandbox_end_use(sandbox);
    }
    file_link_answer(link, sandbox, envelope);
    if (file_link_has_failed(link))
        buffer_free(&json);
    envelope->outcome.result = json;
    /* A wait that was given up loses nothing. */
    if (link->error.type == ERROR_CANCELLED)
        link->error = (struct error){0};
}

void sandbox_watch_free(struct sandbox_watch *watch)
{
    if (watch)
        file_link_end(&watch->link);
    free(watch);
}
