#include "supervisor/replay/recorder.h"

#include "ledger/recordings.h"
#include "model/secrets/scrub.h"
#include "supervisor/replay/recording.h"
#include "supervisor/runtime.h"
#include "supervisor/tasks/tasks.h"

/* At least what a take has besides its inputs and its tape. */
#define TAKE_OVERHEAD KILOBYTE

struct track {
    struct recorder *recorder;
    struct buffer take;
    struct buffer tape;
    struct trace trace;
    bool may_answer;
    bool has_ended;
    struct track *next;
};

struct recorder {
    pthread_mutex_t lock;
    int folder;
    const struct policy *policy;
    struct buffer runtime;
    struct track *first;
    struct track *last;
    struct track *_Atomic answering; /* the latest top level, or attempt of its entry */
    atomic_uint_fast64_t size;
    atomic_bool holds_secret;
};

static void recorder_free(struct recorder *recorder)
{
    for (struct track *track = NULL; (track = recorder->first);) {
        recorder->first = track->next;
        buffer_free(&track->take);
        buffer_free(&track->tape);
        free(track);
    }
    close_fd(&recorder->folder);
    buffer_free(&recorder->runtime);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder);
}

bool recorder_open(struct run *run, struct error *error)
{
    if (run->sandbox || !run->engine->can_record || run->spec->request.tests ||
        !(run->spec->request.record || run->options->plan))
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

struct track *track_begin(const struct job *job, struct launch *launch)
{
    struct recorder *recorder = job->run->recorder;
    struct track *track = calloc(1, sizeof *track);
    if (!track)
        return NULL;
    track->recorder = recorder;
    track->may_answer = !job->parent || job->is_entry;
    trace_begin(&track->trace, NULL);
    launch->epoch = clock_read(CLOCK_REALTIME);
    if (make_room(recorder, TAKE_OVERHEAD + launch->standard_input.length + launch->files.length +
                                launch->arguments.length + launch->environment.length + launch->module.length +
                                launch->entry.length + launch->mounts.length)) {
        launch->taping = TAPING_RECORD;
        take_write_start(&track->take, &(struct take){slice_of(job->parent ? job->envelope->task_name : ""),
                                                      job->parent ? job->tasks->number : 0, *launch});
    }
    pthread_mutex_lock(&recorder->lock);
    *(recorder->first ? &recorder->last->next : &recorder->first) = track;
    recorder->last = track;
    pthread_mutex_unlock(&recorder->lock);
    return track;
}

void track_take_event(struct track *track, const struct event *event)
{
    if (event->type != EVENT_TAPE)
        trace_take_event(&track->trace, event);
    else if (make_room(track->recorder, event->bytes.length))
        buffer_append(&track->tape, event->bytes);
}

void track_take_frame(struct track *track, const struct frame *frame)
{
    trace_take_frame(&track->trace, frame);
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

void track_end(struct track *track, const struct report *report, uint64_t cpu)
{
    struct recorder *recorder = track->recorder;
    const struct policy *policy = recorder->policy;
    struct take take = {.launch.tape = buffer_slice(&track->tape), .report.cpu = cpu};
    if (report && report->ending != ENDING_FAULT)
        take.report = *report;
    trace_finish(&track->trace, take.marks);
    if (make_room(recorder, 0))
        take_write_end(&track->take, &take);
    /* The host's replies have been scrubbed, but the code's own input and its mounts are shown to it as they are. */
    if (policy->secret_count && (scrub_would_change(policy, buffer_slice(&track->take)) ||
                                 has_secret_in_pieces(policy, take.launch.tape, TAPE_CHANNEL) ||
                                 has_secret_in_pieces(policy, take.launch.tape, TAPE_MOUNT_DATA)))
        recorder->holds_secret = true;
    track->take.failed |= track->tape.failed;
    buffer_free(&track->tape);
    track->has_ended = true;
    if (track->may_answer)
        recorder->answering = track;
}

static void write_file(struct buffer *file, const struct run *run, const struct envelope *envelope)
{
    struct recorder *recorder = run->recorder;
    const struct recipe *recipe = &run->spec->recipe;
    struct recording head = {slice_of(envelope->run_id),
                             slice_of(envelope->recording),
                             slice_of(language_name(recipe->language)),
                             buffer_slice(&recorder->runtime),
                             recipe->packages ? package_set_name(recipe->packages) : (struct slice){0},
                             slice_of(error_type_name(envelope->outcome.failure.type)),
                             .answering = 1};
    for (const struct track *track = recorder->first; track != recorder->answering; track = track->next)
        head.answering += track->has_ended;
    recording_write_head(file, &head);
    for (struct track *track = recorder->first; track && slice_is(head.fate, RECORDING_KEPT); track = track->next) {
        if (track->has_ended)
            buffer_append(file, buffer_slice(&track->take));
        file->failed |= track->take.failed;
        buffer_free(&track->take);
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
