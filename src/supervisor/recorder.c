#include "supervisor/recorder.h"

#include "ledger/recordings.h"
#include "model/scrub.h"
#include "supervisor/recording.h"
#include "supervisor/runtime.h"
#include "supervisor/tasks.h"

/* At least what a take has besides its inputs and its tape. */
#define TAKE_OVERHEAD KILOBYTE

struct reel {
    struct recorder *recorder;
    struct buffer take;
    struct buffer tape;
    struct trace trace;
    bool may_answer;
    bool has_ended;
    struct reel *next;
};

struct recorder {
    pthread_mutex_t lock;
    int folder;
    const struct policy *policy;
    struct buffer runtime;
    struct reel *first;
    struct reel *last;
    struct reel *_Atomic answering; /* the latest top level, or attempt of its entry */
    atomic_uint_fast64_t size;
    atomic_bool holds_secret;
};

static void recorder_free(struct recorder *recorder)
{
    for (struct reel *reel = NULL; (reel = recorder->first);) {
        recorder->first = reel->next;
        buffer_free(&reel->take);
        buffer_free(&reel->tape);
        free(reel);
    }
    close_fd(&recorder->folder);
    buffer_free(&recorder->runtime);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder);
}

bool recorder_open(struct run *run, struct error *error)
{
    if (run->stay || run->engine->is_native || run->plan->request.tests ||
        !(run->plan->request.record || run->options->plan))
        return true;
    struct recorder *recorder = malloc(sizeof *recorder);
    if (!recorder)
        return fail_no_memory(error);
    *recorder = (struct recorder){PTHREAD_MUTEX_INITIALIZER, recordings_open(error), run->broker.policy};
    if (recorder->folder < 0 || !runtime_describe(run, &recorder->runtime, error)) {
        recorder_free(recorder);
        return false;
    }
    run->recorder = recorder;
    return true;
}

/* False once the recording is too large, and so not worth adding to. */
static bool make_room(struct recorder *recorder, uint64_t size)
{
    return (recorder->size += size) <= MAX_RECORDING_SIZE;
}

struct reel *reel_begin(const struct job *job, struct launch *launch)
{
    struct recorder *recorder = job->run->recorder;
    struct reel *reel = calloc(1, sizeof *reel);
    if (!reel)
        return NULL;
    reel->recorder = recorder;
    reel->may_answer = !job->parent || job->is_entry;
    trace_begin(&reel->trace, NULL);
    launch->epoch = clock_read(CLOCK_REALTIME);
    if (make_room(recorder, TAKE_OVERHEAD + launch->standard_input.length + launch->files.length +
                                launch->arguments.length + launch->environment.length + launch->module.length +
                                launch->entry.length + launch->mounts.length)) {
        launch->taping = TAPING_RECORD;
        take_write_start(&reel->take, &(struct take){slice_of(job->parent ? job->envelope->task_name : ""),
                                                     job->parent ? job->tasks->number : 0, *launch});
    }
    pthread_mutex_lock(&recorder->lock);
    *(recorder->first ? &recorder->last->next : &recorder->first) = reel;
    recorder->last = reel;
    pthread_mutex_unlock(&recorder->lock);
    return reel;
}

void reel_take_event(struct reel *reel, const struct event *event)
{
    if (event->type != EVENT_TAPE)
        trace_take_event(&reel->trace, event);
    else if (make_room(reel->recorder, event->bytes.length))
        buffer_append(&reel->tape, event->bytes);
}

void reel_take_frame(struct reel *reel, const struct frame *frame)
{
    trace_take_frame(&reel->trace, frame);
}

/* A guest may have read one in pieces. */
static bool has_secret_in_pieces(const struct policy *policy, struct slice tape, enum tape_kind kind)
{
    SCOPED_BUFFER struct buffer joined = {0};
    for (struct tape_entry entry; tape_read(&tape, &entry);)
        if (entry.kind == kind)
            buffer_append(&joined, entry.bytes);
    return joined.failed || scrub_would_change(policy, buffer_slice(&joined));
}

void reel_end(struct reel *reel, const struct report *report, uint64_t cpu)
{
    struct recorder *recorder = reel->recorder;
    const struct policy *policy = recorder->policy;
    struct take take = {.launch.tape = buffer_slice(&reel->tape), .report.cpu = cpu};
    if (report && report->ending != ENDING_FAULT)
        take.report = *report;
    trace_finish(&reel->trace, take.marks);
    if (make_room(recorder, 0))
        take_write_end(&reel->take, &take);
    /* The host's replies have been scrubbed, but the code's own input and its mounts are shown to it as they are. */
    if (policy->secret_count && (scrub_would_change(policy, buffer_slice(&reel->take)) ||
                                 has_secret_in_pieces(policy, take.launch.tape, TAPE_CHANNEL) ||
                                 has_secret_in_pieces(policy, take.launch.tape, TAPE_MOUNT_DATA)))
        recorder->holds_secret = true;
    reel->take.failed |= reel->tape.failed;
    buffer_free(&reel->tape);
    reel->has_ended = true;
    if (reel->may_answer)
        recorder->answering = reel;
}

static void write_file(struct buffer *file, const struct run *run, const struct envelope *envelope)
{
    struct recorder *recorder = run->recorder;
    const struct recipe *recipe = &run->plan->recipe;
    struct recording head = {slice_of(envelope->run_id),
                             slice_of(envelope->recording),
                             slice_of(language_name(recipe->language)),
                             buffer_slice(&recorder->runtime),
                             recipe->packages ? package_set_name(recipe->packages) : (struct slice){0},
                             slice_of(error_type_name(envelope->outcome.failure.type)),
                             .answering = 1};
    for (const struct reel *reel = recorder->first; reel != recorder->answering; reel = reel->next)
        head.answering += reel->has_ended;
    recording_write_head(file, &head);
    for (struct reel *reel = recorder->first; reel && slice_is(head.fate, RECORDING_KEPT); reel = reel->next) {
        if (reel->has_ended)
            buffer_append(file, buffer_slice(&reel->take));
        file->failed |= reel->take.failed;
        buffer_free(&reel->take);
    }
    recording_write_checksum(file);
}

void recorder_close(struct run *run, struct envelope *envelope)
{
    struct recorder *recorder = run->recorder;
    if (!recorder)
        return;
    if (recorder->answering) {
        SCOPED_BUFFER struct buffer file = {0};
        envelope->recording = !make_room(recorder, 0)  ? RECORDING_TOO_LARGE
                              : recorder->holds_secret ? RECORDING_HOLDS_SECRET
                                                       : RECORDING_KEPT;
        write_file(&file, run, envelope);
        if (file.failed || !recordings_add(recorder->folder, envelope->run_id, buffer_slice(&file)))
            envelope->recording = RECORDING_NOT_WRITTEN;
    }
    recorder_free(recorder);
    run->recorder = NULL;
}
