/* All that an init says on a STREAM_FILE, through each of the supervisor's file operations. */
#include <sys/socket.h>

#include "fuzzing.h"
#include "supervisor/sandbox/files.h"
#include "supervisor/sandbox/state.h"

#define MOST_SAID (64 * KILOBYTE)

static const struct run_options options = {.cancel = -1};
static struct slice lines;
static int init_end = -1;

/* The init has said everything already, and then ends. */
static int open_stream(struct container *container, const struct stream_header *header, struct error *error)
{
    (void)container, (void)error;
    int ends[2];
    SCOPED_BUFFER struct buffer frames = {0};
    CHECK(header->kind == STREAM_FILE && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    while (lines.length) {
        struct slice line = slice_split(&lines, '\n');
        size_t mark = frame_begin(&frames, (enum frame_type)(number_in(slice_split(&line, '\t')) % 256));
        put_fields(&frames, line);
        frame_end(&frames, mark);
    }
    CHECK(send(ends[1], buffer_text(&frames), smaller(frames.length, MOST_SAID), 0) >= 0);
    shutdown(init_end = ends[1], SHUT_WR);
    return ends[0];
}

static struct sandbox *sandbox_that_says(struct slice input)
{
    static const struct engine engine = {.name = "fuzz", .open_stream = open_stream};
    static struct sandbox_group group = {.references = 1, .engine = &engine, .lock = PTHREAD_MUTEX_INITIALIZER};
    static struct sandbox *sandbox;
    if (!sandbox) {
        TAILQ_INIT(&group.queue);
        group.spec.request.idle_timeout = NEVER;
        CHECK((sandbox = sandbox_make(&group)) &&
              (sandbox->contents.pod = pod_make(&engine, (struct mount_server){&group.spec.grants})));
        sandbox->contents.pod->container = (struct container *)&lines;
    }
    close_fd(&init_end);
    lines = input;
    return sandbox;
}

/* Checks and frees the envelope. */
static bool succeeded(struct envelope *envelope)
{
    SCOPED_BUFFER struct buffer json = {0};
    const struct failure *failure = &envelope->outcome.failure;
    bool is_success = !failure->type;
    envelope_write(&json, envelope);
    check_json(&json);
    CHECK(is_success || (failure->message.length && envelope->outcome.result.length == 0));
    CHECK((failure->type == ERROR_TASK) == slice_starts(buffer_slice(&failure->exception), "E"));
    CHECK(!has_text(buffer_slice(&envelope->outcome.result), "\"name\":\"..\""));
    envelope_free(envelope);
    return is_success;
}

static bool take_listing(struct slice input)
{
    struct envelope envelope;
    sandbox_list_files(sandbox_that_says(input), "d", &options, &envelope);
    if (!envelope.outcome.failure.type) {
        SCOPED_JSON yyjson_doc *document = must_parse(&envelope.outcome.result);
        yyjson_arr_iter entries = yyjson_arr_iter_with(yyjson_doc_get_root(document));
        for (yyjson_val *entry = NULL; (entry = yyjson_arr_iter_next(&entries));)
            CHECK(json_member(entry, "name").length && !slice_has(json_member(entry, "name"), '/'));
    }
    return succeeded(&envelope);
}

static bool take_status(struct slice input)
{
    struct envelope envelope;
    sandbox_stat(sandbox_that_says(input), "a", false, &options, &envelope);
    return succeeded(&envelope);
}

static bool take_reading(struct slice input)
{
    struct envelope envelope;
    SCOPED_BUFFER struct buffer data = {0};
    struct sandbox_file *file = sandbox_open_file(sandbox_that_says(input), "a", &options, &envelope);
    bool is_sound = succeeded(&envelope);
    for (size_t before = SIZE_MAX; is_sound && data.length != before;) {
        before = data.length;
        sandbox_file_read(file, &data, &options, &envelope);
        is_sound = succeeded(&envelope);
        CHECK(data.length <= sandbox_file_size(file));
    }
    sandbox_file_free(file);
    return is_sound;
}

static bool take_upload(struct slice input)
{
    struct envelope envelope;
    struct sandbox_file *file = sandbox_create_file(sandbox_that_says(input), "a", 0, &options, &envelope);
    if (!succeeded(&envelope))
        return false;
    sandbox_file_write(file, slice_of("abc"), &options, &envelope);
    bool is_written = succeeded(&envelope);
    sandbox_file_commit(file, &options, &envelope);
    bool is_committed = succeeded(&envelope);
    CHECK(is_written || !is_committed);
    sandbox_file_free(file);
    return is_committed;
}

static bool take_move(struct slice input)
{
    struct envelope envelope;
    sandbox_move(sandbox_that_says(input), "a", "/tmp/", &options, &envelope);
    return succeeded(&envelope);
}

static bool take_events(struct slice input)
{
    struct envelope envelope;
    struct sandbox_watch *watch = sandbox_watch(sandbox_that_says(input), "d", true, &options, &envelope);
    bool is_sound = succeeded(&envelope);
    for (bool has_ended = false; is_sound && !has_ended;) {
        sandbox_watch_read(watch, NEVER, &options, &envelope);
        has_ended = envelope.outcome.result.length == 0;
        CHECK(!has_text(buffer_slice(&envelope.outcome.result), "/../"));
        is_sound = succeeded(&envelope);
    }
    sandbox_watch_free(watch);
    return is_sound;
}

const struct part parts[] = {
    {"listing", take_listing},
    {"status", take_status},
    {"reading", take_reading},
    {"upload", take_upload},
    {"move", take_move},
    {"events", take_events},
    {0},
};
