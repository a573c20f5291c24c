/* All that an init says on a command's stream, through exec and spawn in a live sandbox of the real supervisor. */
#include <sys/socket.h>

#include "base/file.h"
#include "fuzzing.h"
#include "supervisor/sandbox/process.h"

#define SETTINGS "{\"engine\":\"wasm\",\"max_output\":300}"
#define REQUEST "{\"command\":\"true\",\"stdin\":\"0123456789\"}"
#define POLICY "{\"secrets\":{\"KEY\":{\"from_env\":\"KEY\",\"hosts\":[]}}}"
#define MOST_SAID (64 * KILOBYTE) /* it must fit in a socket */

struct container {
    int events;
    int stream;
    struct buffer answer;
};

static struct engine engine;
static struct slice lines;
static int containers;

static struct container *start(struct engine_state *state, const struct recipe *recipe, const struct launch *launch,
                               int cancel, struct hold *hold, struct error *error)
{
    (void)state, (void)recipe, (void)launch, (void)cancel, (void)hold, (void)error;
    struct container *container = calloc(1, sizeof *container);
    CHECK(container);
    container->stream = -1;
    frame_put_raw(&container->answer, FRAME_RETURNED, slice_of("null"));
    /* Only now, so that no Python is looked for. */
    engine.runs_processes = true;
    containers++;
    return container;
}

static bool send_frame(struct container *container, enum frame_type type, struct slice bytes)
{
    (void)container, (void)type, (void)bytes;
    return true;
}

/* The call that opens the sandbox. */
static void next(struct container *container, struct wait wait, struct event *event, struct error *error)
{
    static const enum event_type types[] = {EVENT_STARTED, EVENT_CHANNEL, EVENT_ENDED};
    (void)wait, (void)error;
    CHECK(container->events < 3);
    *event = (struct event){
        types[container->events++], buffer_slice(&container->answer), {ENDING_FINISHED, .is_kept = true}};
}

static int open_stream(struct container *container, const struct stream_header *header, struct error *error)
{
    (void)header, (void)error;
    int ends[2];
    SCOPED_BUFFER struct buffer frames = {0};
    while (lines.length)
        put_frame(&frames, slice_split(&lines, '\n'));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    CHECK(file_write_all(ends[1], slice_first(buffer_slice(&frames), MOST_SAID)) && shutdown(ends[1], SHUT_WR) == 0);
    container->stream = ends[1];
    return ends[0];
}

static uint64_t cpu_clock(struct container *container)
{
    (void)container;
    return 0;
}

static void rest(struct container *container)
{
    (void)container;
}

static bool destroy(struct container *container)
{
    close_fd(&container->stream);
    buffer_free(&container->answer);
    free(container);
    containers--;
    return true;
}

static struct sandbox *open_sandbox(struct slice input)
{
    static struct supervisor supervisor;
    static struct policy policy;
    if (!policy.document) {
        must_read_policy(&policy, POLICY);
        CHECK(supervisor_open(&supervisor));
        supervisor.engines[ENGINE_WASM] = &engine;
    }
    engine =
        (struct engine){"wasm",       .accepts = wasm_engine.accepts, .start = start,     .send = send_frame,
                        .next = next, .cpu_clock = cpu_clock,         .destroy = destroy, .open_stream = open_stream,
                        .rest = rest};
    lines = input;
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    struct sandbox *sandbox = sandbox_open(&supervisor, slice_of(SETTINGS),
                                           &(struct run_options){.cancel = -1, .policy = &policy}, &envelope);
    CHECK(sandbox);
    return sandbox;
}

/* Returns whether the init kept to the protocol. */
static bool check_envelope(const struct envelope *envelope)
{
    SCOPED_BUFFER struct buffer text = {0};
    envelope_write(&text, envelope);
    SCOPED_JSON yyjson_doc *document = must_parse(&text);
    yyjson_val *root = yyjson_doc_get_root(document);
    CHECK(yyjson_is_true(yyjson_obj_get(root, "success")) == yyjson_is_null(yyjson_obj_get(root, "error")));
    CHECK(!has_text(json_member(root, "stdout"), SECRET_VALUE) && envelope->ram <= 512 * MEGABYTE);
    yyjson_obj_iter files = yyjson_obj_iter_with(yyjson_obj_get(root, "files"));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&files));)
        CHECK(!slice_starts(json_text(name), "/") && !slice_starts(json_text(name), "../") &&
              !has_text(json_text(name), "/../"));
    enum error_type type = envelope->outcome.failure.type;
    bool is_sound = type != ERROR_INTERNAL && type != ERROR_SANDBOX_GONE;
    CHECK(is_sound == (containers == 1));
    return is_sound;
}

static void collect(void *context, int stream, const char *bytes, size_t length)
{
    if (stream == 1)
        buffer_append(context, (struct slice){bytes, length});
}

static bool take_exec(struct slice input)
{
    struct sandbox *sandbox = open_sandbox(input);
    SCOPED_BUFFER struct buffer streamed = {0};
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    sandbox_exec(sandbox, slice_of(REQUEST),
                 &(struct run_options){.cancel = -1, .on_output = collect, .context = &streamed}, &envelope);
    CHECK(!has_text(buffer_slice(&streamed), SECRET_VALUE));
    bool is_sound = check_envelope(&envelope);
    sandbox_free(sandbox);
    CHECK(containers == 0);
    return is_sound;
}

static bool follow(struct sandbox *sandbox, uint64_t id)
{
    struct error error;
    struct process *held = NULL;
    struct process_output output = {0};
    SCOPED_BUFFER struct buffer printed = {0};
    do {
        buffer_clear(&output.data);
        CHECK(process_read(sandbox, id, WAIT_FOREVER, &output, &error) && !output.dropped);
        collect(&printed, output.stream, output.data.data, output.data.length);
    } while (output.stream);
    buffer_free(&output.data);
    CHECK(!has_text(buffer_slice(&printed), SECRET_VALUE));
    const struct envelope *envelope = process_wait(sandbox, id, WAIT_FOREVER, &held, &error);
    CHECK(envelope);
    bool is_sound = check_envelope(envelope);
    process_release(held);
    buffer_clear(&printed);
    sandbox_list_processes(sandbox, &printed);
    check_json(&printed);
    return is_sound;
}

static bool take_spawn(struct slice input)
{
    struct sandbox *sandbox = open_sandbox(input);
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    uint64_t id = sandbox_spawn(sandbox, slice_of(REQUEST), false, &(struct run_options){.cancel = -1}, &envelope);
    bool is_sound = id ? follow(sandbox, id) : check_envelope(&envelope);
    sandbox_free(sandbox);
    CHECK(containers == 0);
    return is_sound;
}

const struct part parts[] = {{"exec", take_exec}, {"spawn", take_spawn}, {0}};
