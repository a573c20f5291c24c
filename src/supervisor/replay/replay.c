#include "supervisor/replay/replay.h"

#include <inttypes.h>
#include <stdio.h>

#include "supervisor/claims.h"
#include "supervisor/job.h"
#include "supervisor/runtime.h"

/* A sandbox is given this, and so many times the CPU time that it had, since the machine may be slower. */
#define SPARE_TIME (10 * SECOND)
#define SLOWNESS 10
#define MAX_RECORDED_CPU (86400 * SECOND)
#define SET_UP_TIME (60 * SECOND)
#define MAX_STATES_SIZE (2 * GIGABYTE)

struct player {
    const struct replay *replay;
    struct spec spec;
    struct run run;
    struct buffer states; /* fields: each that the latest top level has declared tasks with */
    struct buffer *result;
};

struct playing {
    const struct take *take;
    bool is_answering;
    struct trace trace;
    struct frame_reader runner;
    struct buffer state; /* as it arrives */
    struct outcome outcome;
    struct report report;
};

static bool refuse_runtime(struct slice part, yyjson_val *recorded, struct error *error)
{
    struct slice version = json_member(recorded, "cloche");
    fail(error, ERROR_INVALID_REQUEST,
         "the recording was made with another runtime: its %.*s is not the one here (Cloche %.*s made it)", SHOWN(part),
         SHOWN(version));
    return with_hint(error, "replay it with the installation that made it");
}

/* The worker is left out: what a guest can see of it is covered by the version of the format. */
static bool check_runtime(struct player *player, const struct recording *recording, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (!runtime_describe(&player->run, &text, error))
        return false;
    SCOPED_JSON yyjson_doc *here = json_parse(buffer_slice(&text), "the runtime", error);
    SCOPED_JSON yyjson_doc *there = json_parse(recording->runtime, "the recording's runtime", error);
    if (!here || !there)
        return false;
    yyjson_val *recorded = yyjson_doc_get_root(there);
    yyjson_obj_iter parts = yyjson_obj_iter_with(yyjson_obj_get(yyjson_doc_get_root(here), "sha256"));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&parts));) {
        struct slice digest = json_member(yyjson_obj_get(recorded, "sha256"), yyjson_get_str(name));
        if (!slice_is(json_text(name), "worker") && !slice_equals(digest, json_text(yyjson_obj_iter_get_val(name))))
            return refuse_runtime(json_text(name), recorded, error);
    }
    return true;
}

static bool prepare(struct player *player, const struct recording *recording, struct error *error)
{
    struct recipe *recipe = &player->spec.recipe;
    enum language language = language_from_word(recording->language);
    /* What the compiler said is on the tape. */
    *recipe =
        (struct recipe){language == LANGUAGE_TYPESCRIPT ? LANGUAGE_JAVASCRIPT : language, player->replay->allow_weaker};
    if (recipe->language != LANGUAGE_PYTHON && recipe->language != LANGUAGE_JAVASCRIPT && !language_is_module(language))
        return fail(error, ERROR_INVALID_REQUEST, "the recording is damaged: it names no language of the wasm engine");
    if (recording->package_set.length) {
        if (!package_set_find(recording->package_set, &player->spec.packages)) {
            fail(error, ERROR_UNAVAILABLE, "the run's set of packages, %.*s, is not in this Cloche's home",
                 SHOWN(recording->package_set));
            return with_hint(error, "copy that folder of packages/v1/sets from the home that made the recording");
        }
        recipe->packages = &player->spec.packages;
    }
    return check_runtime(player, recording, error);
}

static bool take_frame(struct player *player, struct playing *playing, struct frame *frame, struct error *error)
{
    struct error ignored = {0};
    trace_take_frame(&playing->trace, frame);
    if (frame->type == FRAME_RETURNED && playing->is_answering && !playing->outcome.ended)
        (void)claims_take(&(struct claims){0}, frame, &playing->outcome, &ignored);
    if (frame->type == FRAME_TASKS && !playing->take->table) {
        frame_put_bytes(&player->states, buffer_slice(&playing->state));
        player->states.failed |= playing->state.failed;
        buffer_clear(&playing->state);
    }
    return !player->states.failed || fail_no_memory(error);
}

/* False when there is no more to follow. */
static bool take_runner_bytes(struct player *player, struct playing *playing, struct slice bytes, struct error *error)
{
    frame_reader_compact(&playing->runner);
    buffer_append(&playing->runner.bytes, bytes);
    if (playing->runner.bytes.failed)
        return fail_no_memory(error);
    struct frame frame;
    enum frame_status status = FRAME_WHOLE;
    while ((status = frame_reader_next(&playing->runner, &frame)) == FRAME_WHOLE)
        if (!take_frame(player, playing, &frame, error))
            return false;
    return status == FRAME_PARTIAL;
}

static bool take_event(struct player *player, struct playing *playing, const struct event *event, struct error *error)
{
    trace_take_event(&playing->trace, event);
    switch (event->type) {
    case EVENT_CHANNEL:
        return take_runner_bytes(player, playing, event->bytes, error);
    case EVENT_STATE:
        buffer_append(&playing->state, event->bytes);
        return player->states.length + playing->state.length <= MAX_STATES_SIZE ||
               fail(error, ERROR_UNAVAILABLE, "the states of the run's top level come to more than 2 GB");
    case EVENT_ENDED:
        playing->report = event->report;
        return event->report.ending == ENDING_FAULT &&
               fail(error, ERROR_INVALID_REQUEST, "a sandbox could not be made from the recording: %.*s",
                    SHOWN(event->report.detail));
    case EVENT_CANCELLED:
        return fail(error, ERROR_CANCELLED, "the replay was cancelled");
    case EVENT_STALE:
        return fail(error, ERROR_INTERNAL, "a worker died before the replay reached it");
    case EVENT_DEADLINE:
    case EVENT_LOST:
        return false;
    default:
        return true;
    }
}

static struct slice find_state(const struct player *player, uint64_t table)
{
    struct frame fields = {.rest = buffer_slice(&player->states)};
    struct slice state = {0};
    for (; table && !fields.broken; table--)
        state = frame_take_bytes(&fields);
    return state;
}

static bool play(struct player *player, struct playing *playing, struct error *error)
{
    const struct engine *engine = player->run.engine;
    const struct take *take = playing->take;
    struct launch launch = take->launch;
    launch.cpu = SPARE_TIME + SLOWNESS * smaller(take->report.cpu, MAX_RECORDED_CPU);
    launch.timeout = SLOWNESS * launch.cpu;
    launch.state = find_state(player, take->table);
    if (take->table && launch.state.length == 0)
        return fail(error, ERROR_INVALID_REQUEST, "the recording is damaged: a task in it has no top level");
    if (!take->table)
        buffer_clear(&player->states);
    if (!engine->accepts(player->spec.recipe.language, &(struct limits){.ram = launch.ram}, error))
        return false;
    struct hold hold;
    struct wait wait = {clock_now() + SET_UP_TIME + launch.timeout, player->replay->cancel};
    struct container *container =
        engine->start(player->run.engine_state, &player->spec.recipe, &launch, wait.cancel, &hold, error);
    if (!container)
        return false;
    /* One that was killed has no end to reach. It is followed until it has done all that it was seen to do. */
    struct event event = {.type = EVENT_LOST};
    do
        engine->next(container, wait, &event, error);
    while (take_event(player, playing, &event, error) && (take->report.ending || !trace_is_full(&playing->trace)));
    if (!engine->destroy(container))
        fail(error, ERROR_TEARDOWN_FAILED, "a sandbox was killed, but was not seen to go");
    return !error->type;
}

static const char *describe_ending(enum ending ending)
{
    static const char *const words[ENDING_COUNT] = {
        [ENDING_NONE] = "killed",         [ENDING_FINISHED] = "finished",
        [ENDING_EXITED] = "exited",       [ENDING_TRAPPED] = "crashed",
        [ENDING_TIMEOUT] = "timeout",     [ENDING_CPU] = "cpu_limit",
        [ENDING_FUEL] = "fuel_exhausted", [ENDING_MEMORY] = "memory_limit",
        [ENDING_FILES] = "result_limit",  [ENDING_OFF_TAPE] = "strayed from the recorded readings and replies",
    };
    return words[ending] ? words[ending] : "could not start";
}

static struct difference *add_difference(struct scene *scene, const char *what)
{
    struct difference *difference = &scene->differences[scene->difference_count++];
    difference->what = what;
    return difference;
}

static void compare_number(struct scene *scene, const char *what, uint64_t recorded, uint64_t replayed)
{
    if (recorded == replayed)
        return;
    struct difference *difference = add_difference(scene, what);
    snprintf(difference->recorded, sizeof difference->recorded, "%" PRIu64, recorded);
    snprintf(difference->replayed, sizeof difference->replayed, "%" PRIu64, replayed);
}

static void describe_mark(char *text, size_t size, const struct mark *mark)
{
    char hex[17];
    sodium_bin2hex(hex, sizeof hex, mark->digest, sizeof hex / 2);
    snprintf(text, size, "%" PRIu64 " bytes, sha256 %s", mark->length, hex);
}

static void compare(struct playing *playing, struct scene *scene)
{
    static const char *const names[STREAM_COUNT] = {"result", "stdout",     "stderr",     "outputs",
                                                    "files",  "host_calls", "mount_calls"};
    const struct take *take = playing->take;
    struct mark marks[STREAM_COUNT];
    trace_finish(&playing->trace, marks);
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        if (marks[i].length == take->marks[i].length &&
            memcmp(marks[i].digest, take->marks[i].digest, sizeof marks[i].digest) == 0)
            continue;
        struct difference *difference = add_difference(scene, names[i]);
        describe_mark(difference->recorded, sizeof difference->recorded, &take->marks[i]);
        describe_mark(difference->replayed, sizeof difference->replayed, &marks[i]);
    }
    if (!take->report.ending)
        return;
    if (take->report.ending != playing->report.ending) {
        struct difference *difference = add_difference(scene, "ending");
        snprintf(difference->recorded, sizeof difference->recorded, "%s", describe_ending(take->report.ending));
        snprintf(difference->replayed, sizeof difference->replayed, "%s", describe_ending(playing->report.ending));
    }
    compare_number(scene, "exit_code", take->report.exit_status, playing->report.exit_status);
    compare_number(scene, "fuel_consumed", take->report.fuel, playing->report.fuel);
    compare_number(scene, "ram_used", take->report.ram, playing->report.ram);
}

static bool replay_take(struct player *player, const struct take *take, bool is_answering, struct scene *scene,
                        struct error *error)
{
    enum ending ending = take->report.ending;
    bool is_cut = !ending || ending == ENDING_TIMEOUT || ending == ENDING_CPU;
    struct playing playing = {take, is_answering, .runner.limit = MAX_FRAME_FROM_RUNNER};
    /* The cut may have come in the middle of a write, which a replay finishes. */
    trace_begin(&playing.trace, is_cut ? take->marks : NULL);
    bool has_played = play(player, &playing, error);
    *scene = (struct scene){take->task, is_cut ? describe_ending(ending) : NULL, ending, playing.report.fuel};
    compare(&playing, scene);
    buffer_append(player->result, buffer_slice(&playing.outcome.result));
    outcome_free(&playing.outcome);
    buffer_free(&playing.runner.bytes);
    buffer_free(&playing.state);
    return has_played;
}

static bool replay_takes(struct player *player, const struct recording *recording, struct error *error)
{
    struct slice rest = recording->takes;
    struct scene scene = {0};
    struct take take;
    for (uint64_t number = 1; !scene.difference_count && take_read(&rest, recording->version, &take); number++) {
        if (!replay_take(player, &take, number == recording->answering && !recording->error_type.length, &scene, error))
            return false;
        player->replay->on_scene(player->replay->context, &scene);
    }
    if (scene.difference_count)
        buffer_clear(player->result);
    return !player->result->failed || fail_no_memory(error);
}

bool replay_run(const struct replay *replay, const struct recording *recording, struct buffer *result,
                struct error *error)
{
    struct supervisor *supervisor = replay->supervisor;
    struct run_options options = {.cancel = replay->cancel};
    struct player player = {replay, .result = result};
    player.run = (struct run){supervisor, &options, &player.spec, .engine = supervisor->engines[ENGINE_WASM],
                              .engine_state = supervisor->engine_states[ENGINE_WASM]};
    *error = (struct error){0};
    bool has_played = prepare(&player, recording, error) && replay_takes(&player, recording, error);
    package_set_free(&player.spec.packages);
    buffer_free(&player.states);
    return has_played;
}
