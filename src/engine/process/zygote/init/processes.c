#include "engine/process/zygote/init/processes.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "engine/process/zygote/init/family.h"
#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/pipes.h"
#include "model/request/variables.h"

#define SIGNALLED 128
/* How long the end of a command waits for the killed to go, and how often it looks. */
#define DYING_TIME SECOND
#define DYING_TICK MILLISECOND

enum stage {
    STAGE_NEW,
    STAGE_STARTING,
    STAGE_RUNNING,
    STAGE_DRAINING,
    STAGE_DELIVERING,
};

struct process {
    struct stream stream;
    enum stage stage;
    struct spawn limits; /* only its numbers */
    uint64_t deadline;
    struct spawning spawning;
    struct family family;
    struct pipes pipes;
    bool has_died;     /* its first process */
    uint64_t dying_by; /* 0 unless all of it is being killed */
    struct report report;
    struct working_files before;
    struct output_files files;
};

static void put_first(struct buffer *list, const char *name, struct slice folder, const char *suffix)
{
    SCOPED_BUFFER struct buffer pair = {0};
    struct slice old = slice_after(variables_find(buffer_slice(list), slice_of(name)), strlen(name) + 1);
    buffer_format(&pair, "%s=%.*s%s%s", name, (int)folder.length, folder.data, suffix, old.length ? ":" : "");
    buffer_append(&pair, old);
    frame_put_bytes(list, buffer_slice(&pair));
    list->failed |= pair.failed;
}

/* The template's variables, less those that are for its interpreter. Of two with one name, the later counts. */
static void list_environment(const struct init *init, const struct spawn *spawn, struct buffer *out)
{
    SCOPED_BUFFER struct buffer all = {0};
    for (struct frame rest = {.rest = init->space.zygote->blueprint.environment}; rest.rest.length && !rest.broken;) {
        struct slice pair = frame_take_bytes(&rest);
        if (!slice_starts(pair, "DENO_") && !slice_starts(pair, "NO_COLOR=") && !slice_starts(pair, "CLOCHE_"))
            frame_put_bytes(&all, pair);
    }
    if (spawn->packages.length) {
        put_first(&all, "PATH", spawn->packages, "/bin");
        put_first(&all, "PYTHONPATH", spawn->packages, "");
    }
    buffer_append(&all, spawn->environment);
    for (struct frame rest = {.rest = buffer_slice(&all)}; rest.rest.length && !rest.broken;) {
        struct slice pair = frame_take_bytes(&rest);
        struct slice value = pair;
        if (!variables_find(rest.rest, slice_split(&value, '=')).data)
            frame_put_bytes(out, pair);
    }
    out->failed |= all.failed;
}

/* A file, since a socket that never blocks may not hold it all. */
static bool store_command(const struct init *init, const struct spawn *spawn, int *file)
{
    SCOPED_BUFFER struct buffer environment = {0};
    SCOPED_BUFFER struct buffer fields = {0};
    list_environment(init, spawn, &environment);
    frame_put_bytes(&fields, spawn->folder);
    frame_put_bytes(&fields, spawn->arguments);
    frame_put_bytes(&fields, buffer_slice(&environment));
    errno = ENOMEM;
    return !environment.failed && !fields.failed && (*file = memfd_create("command", MFD_CLOEXEC)) >= 0 &&
           file_write_all(*file, buffer_slice(&fields));
}

static void refuse(struct process *process, enum spawn_step step, int failure)
{
    process_pair_write(&process->stream.channel.out, FRAME_NOT_SPAWNED, step, (uint64_t)failure);
    process->stream.is_done = true;
}

static void begin(struct init *init, struct process *process, const struct spawn *spawn)
{
    struct stream *stream = &process->stream;
    int *fds = process->spawning.fds;
    process->stage = STAGE_STARTING;
    process->limits = *spawn;
    process->deadline = add_saturating(clock_now(), spawn->timeout);
    process->spawning = (struct spawning){{stream, -1}, spawn->columns, {-1, -1, -1, -1}};
    process->pipes = pipes_make(stream);
    if (!has_namespaces(init->space.zygote))
        refuse(process, SPAWN_PROCESS, EPERM);
    else if (spawn->columns && !pipes_open_terminal(&process->pipes, spawn->columns, spawn->rows, fds + SPAWNER_STDIN))
        refuse(process, SPAWN_TERMINAL, errno);
    else if ((!spawn->columns && !pipes_open(&process->pipes, fds + SPAWNER_STDIN)) ||
             !store_command(init, spawn, &fds[SPAWNER_COMMAND]) || !stream_enter(init, stream) ||
             !network_grant(init, stream->header.operation, spawn->network) ||
             !stream_wake(init, stream, spawn->is_detached ? ROLE_SPAWNED : ROLE_EXEC, spawn->ram))
        refuse(process, SPAWN_PROCESS, errno);
    else
        working_files_mark_output(&process->before, init->space.folder);
}

/* Ends it with its descendants. ENDING_NONE is for a kill that was asked for, which its status shows. */
static void stop(struct process *process, enum ending reason)
{
    if (process->dying_by || process->has_died)
        return;
    process->dying_by = clock_now() + DYING_TIME;
    process->report.ending = reason;
}

static bool take(struct init *init, struct stream *stream, struct frame *frame)
{
    struct process *process = (struct process *)stream;
    struct spawn spawn;
    uint64_t pair[2] = {0};
    if (process->stage == STAGE_NEW) {
        if (!spawn_read(frame, &spawn))
            return false;
        begin(init, process, &spawn);
    } else if (process->stage > STAGE_RUNNING) {
        return true;
    } else if (frame->type == FRAME_INPUT) {
        buffer_append(&process->pipes.unwritten, frame->rest);
    } else if (frame->type == FRAME_INPUT_END) {
        process->pipes.input_ends = true;
    } else if (frame->type == FRAME_INTERRUPT || frame->type == FRAME_TIME_UP) {
        stop(process, frame->type == FRAME_TIME_UP ? ENDING_TIMEOUT : ENDING_INTERRUPTED);
    } else if (!process_pair_read(frame, pair)) {
        return false;
    } else if (frame->type == FRAME_RESIZE) {
        pipes_resize(&process->pipes, pair[0], pair[1]);
    } else if (pair[0] == SIGKILL) {
        stop(process, ENDING_NONE);
    } else if (process->family.leader && !process->has_died) {
        kill(-process->family.leader, (int)pair[0]);
    }
    return process->pipes.unwritten.length <= PROCESS_INPUT_WINDOW;
}

/* Returns when it is next due. */
static uint64_t hear_spawner(struct init *init, struct process *process)
{
    uint64_t due = spawning_advance(init, &process->spawning);
    process->family.leader = process->spawning.child;
    process->family.tag = process->spawning.tag;
    return due;
}

static void await_start(struct init *init, struct process *process)
{
    struct stream *stream = &process->stream;
    const struct spawning *spawning = &process->spawning;
    stream->deadline = smaller(process->deadline, hear_spawner(init, process));
    if (clock_now() >= process->deadline)
        stop(process, ENDING_TIMEOUT);
    if (process->dying_by) {
        spawning_close(init, &process->spawning);
        process->has_died |= !spawning->child;
    } else if (!spawning->is_done) {
        return;
    } else if (spawning->failure) {
        refuse(process, spawning->step, spawning->failure);
        return;
    }
    process_pair_write(&stream->channel.out, FRAME_SPAWNED, (uint64_t)spawning->child, 0);
    process->stage = STAGE_RUNNING;
    if (process->limits.is_detached)
        stream_leave(init, stream);
}

static void conclude(struct init *init, struct process *process)
{
    struct stream *stream = &process->stream;
    struct report *report = &process->report;
    stream_rest(init, stream);
    bool is_blamed = stream->ending == ENDING_DISK || (stream->ending && report->exit_status);
    if (report->ending == ENDING_NONE)
        report->ending = is_blamed ? stream->ending : ENDING_EXITED;
    report->cpu = larger(stream->cpu, process->family.reaped);
    report->ram = larger(stream->peak, process->family.peak);
    report->held = larger(init->meter.latest, 1) + smaller(meter_scratch_used(&init->meter), init->space.disk);
    stream->deadline = 0;
    process->stage = STAGE_DRAINING;
}

static bool follow(struct init *init, struct process *process)
{
    struct stream *stream = &process->stream;
    uint64_t now = clock_now();
    if (now >= process->deadline || stream->cpu >= process->limits.cpu)
        stop(process, now >= process->deadline ? ENDING_TIMEOUT : ENDING_CPU);
    bool has_survivors = process->dying_by && family_kill(&process->family, &init->meter) && now < process->dying_by;
    if (process->has_died && !has_survivors) {
        conclude(init, process);
        return true;
    }
    stream->deadline = has_survivors ? now + DYING_TICK : process->dying_by ? 0 : process->deadline;
    return pipes_pump(init, &process->pipes);
}

static void drain(struct init *init, struct process *process)
{
    struct report *report = &process->report;
    if (!pipes_drain(init, &process->pipes))
        return;
    pipes_close(init, &process->pipes);
    /* Another copy's files may be in the working folder by now. */
    if (stream_is_active(init, &process->stream) &&
        !output_files_find(&process->files, &process->before, init->space.folder, init->space.disk) &&
        report->ending == ENDING_EXITED)
        report->ending = ENDING_FILES;
    network_revoke(init, process->stream.header.copy, process->stream.header.operation, &process->stream.channel.out);
    process->stage = STAGE_DELIVERING;
}

static void deliver(struct process *process)
{
    struct stream *stream = &process->stream;
    while (!stream->is_done && stream_has_room(stream)) {
        if (!output_files_put_next(&process->files, &stream->channel.out)) {
            report_write(&stream->channel.out, &process->report);
            stream->is_done = true;
        }
    }
}

static bool pump(struct init *init, struct stream *stream)
{
    struct process *process = (struct process *)stream;
    if (process->stage == STAGE_STARTING)
        await_start(init, process);
    if (process->stage == STAGE_RUNNING && !follow(init, process))
        return false;
    if (process->stage == STAGE_DRAINING)
        drain(init, process);
    if (process->stage == STAGE_DELIVERING)
        deliver(process);
    return true;
}

static bool owns(struct init *init, struct stream *stream, pid_t pid)
{
    struct process *process = (struct process *)stream;
    /* A child says that it is there before it can end, but that may not have been read yet. */
    if (process->stage == STAGE_STARTING && init->spawner.current == &process->spawning) {
        hear_spawner(init, process);
        stream->deadline = 1;
    }
    return family_has(&process->family, &init->meter, pid);
}

static bool reap(struct init *init, struct stream *stream, pid_t pid, int status, const struct rusage *usage)
{
    struct process *process = (struct process *)stream;
    (void)init;
    family_note_reaped(&process->family, usage);
    if (pid == process->family.leader && !process->has_died) {
        process->has_died = true;
        process->report.exit_status =
            (uint32_t)(WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status));
    }
    return true;
}

static void sample(struct init *init, struct stream *stream)
{
    stream->own_cpu = family_cpu(&((struct process *)stream)->family, &init->meter);
}

static void close_process(struct init *init, struct stream *stream)
{
    struct process *process = (struct process *)stream;
    if (process->stage == STAGE_NEW)
        return;
    network_revoke(init, stream->header.copy, stream->header.operation, NULL);
    spawning_close(init, &process->spawning);
    if (process->stage <= STAGE_RUNNING && process->spawning.tag) {
        process->family.tag = process->spawning.tag;
        family_kill(&process->family, &init->meter);
    }
    pipes_close(init, &process->pipes);
    output_files_free(&process->files);
}

const struct stream_type process_stream = {
    sizeof(struct process), take, pump, close_process, .reap = reap, .owns = owns, .sample = sample,
};
