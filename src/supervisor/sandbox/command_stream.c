/* A command that is under way: what is sent on its stream, and what comes back. */
#include <poll.h>

#include "base/text.h"
#include "supervisor/sandbox/command.h"
#include "supervisor/verdict.h"

/* How long the init has to end a command, and to send its files. */
#define GRACE (10 * SECOND)
/* Where there are secrets, the latest output waits this long for more: a word may be only half of one. */
#define HOLD_AFTER_SPACE (10 * MILLISECOND)
#define HOLD_IN_TERMINAL (30 * MILLISECOND)
#define HOLD_IN_WORD (500 * MILLISECOND)
#define LONGEST_HOLD SECOND
#define MOST_ERRNO 4095
#define MOST_PID (UINT64_C(1) << 22)

static void let_out(struct command *command, int stream, const struct buffer *bytes)
{
    struct outcome *outcome = &command->envelope.outcome;
    outcome->standard_output.text.failed |= bytes->failed;
    if (!bytes->length)
        return;
    job_print_scrubbed(&command->job, stream, buffer_slice(bytes));
    if (command->on_output)
        command->on_output(command->context, stream, bytes->data, bytes->length);
}

void command_flush(struct command *command)
{
    command->flush_at = 0;
    for (int stream = 1; stream <= 2; stream++) {
        SCOPED_BUFFER struct buffer clean = {0};
        scrubber_flush(&command->scrubbers[stream - 1], &clean);
        let_out(command, stream, &clean);
    }
}

static void take_output(struct command *command, int stream, struct slice bytes)
{
    SCOPED_BUFFER struct buffer clean = {0};
    struct scrubber *scrubber = &command->scrubbers[stream - 1];
    scrubber_add(scrubber, bytes, &clean);
    let_out(command, stream, &clean);
    struct slice held = scrubber_held(scrubber);
    if (!held.length || !(command->on_output || command->call.options.on_output))
        return;
    uint64_t now = clock_now();
    uint64_t hold = is_space(held.data[held.length - 1]) ? HOLD_AFTER_SPACE
                    : command->spawn.columns             ? HOLD_IN_TERMINAL
                                                         : HOLD_IN_WORD;
    if (!command->flush_at || clean.length)
        command->held_since = now;
    command->flush_at = smaller(larger(command->flush_at, now + hold), command->held_since + LONGEST_HOLD);
}

static void explain_refusal(struct command *command, uint64_t step, int failure)
{
    const struct request *request = &command->call.spec.request;
    struct error *error = &command->error;
    struct slice program =
        yyjson_is_str(request->command) ? slice_of("bash") : json_text(yyjson_arr_get_first(request->command));
    if (step == SPAWN_FOLDER) {
        error_set(error, ERROR_TASK, failure == ENOENT || failure == ENOTDIR ? 0 : failure,
                  "the command cannot run in %s%.*s%s", slice_starts(request->cwd, "/") ? "" : "/sandbox/",
                  SHOWN(request->cwd), failure == ENOENT || failure == ENOTDIR ? ": there is no such folder" : "");
        error_set_hint(error, "cwd names a folder in the sandbox, and a relative one starts at /sandbox");
    } else if (step == SPAWN_TERMINAL) {
        error_set(error, ERROR_TASK, failure, "cannot make a terminal for %.*s", SHOWN(program));
        error_set_hint(error, "end some of the sandbox's other terminals, or leave out pty");
    } else if (failure == EDQUOT) {
        verdict_on_limit(&command->job, ENDING_TOTAL_CPU, error);
    } else if (failure == ECHILD) {
        error_set(error, ERROR_TASK, 0, "cannot start %.*s: the process that starts commands keeps dying",
                  SHOWN(program));
        error_set_hint(error, "end whatever in the sandbox is killing other processes, or raise the limit with --ram");
    } else {
        error_set(error, ERROR_TASK, failure, "cannot start %.*s", SHOWN(program));
        if (failure == EAGAIN)
            error_set_hint(error, "raise the limit on processes and threads with --max-processes");
        else if (failure == E2BIG)
            error_set_hint(error, "pass large data on standard input, or in a file");
        else if (failure == EPERM)
            error_set_hint(error, "without namespaces the sandbox runs no other programs: `cloche doctor` says how to "
                                  "get them");
    }
}

static bool take_start(struct command *command, struct frame *frame)
{
    uint64_t pair[2];
    if (!process_pair_read(frame, pair))
        return false;
    if (frame->type == FRAME_SPAWNED && pair[0] <= MOST_PID) {
        command->pid = pair[0];
        command->state = COMMAND_RUNNING;
    } else if (frame->type == FRAME_NOT_SPAWNED && pair[0] <= SPAWN_TERMINAL && pair[1] && pair[1] <= MOST_ERRNO) {
        explain_refusal(command, pair[0], (int)pair[1]);
        command->envelope.outcome.ended = ENDED_RAISED;
        command->envelope.outcome.exit_code = 1;
        command->state = COMMAND_ENDED;
    }
    return command->state != COMMAND_STARTING;
}

static bool take_report(struct command *command, struct frame *frame)
{
    struct report report;
    if (!report_read(frame, &report) || report.exit_status > UINT8_MAX)
        return false;
    switch (report.ending) {
    case ENDING_EXITED:
    case ENDING_TIMEOUT:
    case ENDING_CPU:
    case ENDING_TOTAL_CPU:
    case ENDING_MEMORY:
    case ENDING_DISK:
    case ENDING_FILES:
    case ENDING_INTERRUPTED:
        break;
    default:
        return false;
    }
    /* No machine has this many processors. */
    command->envelope.cpu = smaller(report.cpu, (clock_now() - command->began) * 1024);
    command->envelope.ram = smaller(report.ram, command->spawn.ram);
    command->envelope.held = report.held;
    verdict_on_report(&command->job, &report, &(struct claims){0}, &command->envelope.outcome);
    command->state = COMMAND_ENDED;
    return true;
}

static bool take_file(struct command *command, const struct frame *frame)
{
    if (command->files.count == 0) {
        command->deadline = clock_now() - command->call.run.reader_time;
        command->is_timed_out = true;
    }
    if (!returned_files_take(&command->files, &command->job, *frame, &command->error))
        command->state = command->error.type == ERROR_INTERNAL ? COMMAND_BROKEN : COMMAND_DROPPED;
    return true;
}

static bool take_frame(struct command *command, struct frame *frame)
{
    uint64_t pair[2];
    if (command->state == COMMAND_STARTING)
        return take_start(command, frame);
    switch (frame->type) {
    case FRAME_STDOUT:
    case FRAME_STDERR:
        if (frame->rest.length > PROCESS_OUTPUT_PIECE)
            return false;
        take_output(command, frame->type == FRAME_STDOUT ? 1 : 2, frame->rest);
        return true;
    case FRAME_INPUT_TAKEN:
        if (!process_pair_read(frame, pair) || pair[0] > command->untaken)
            return false;
        command->untaken -= pair[0];
        command->is_input_unread |= pair[1] != 0;
        return true;
    case FRAME_FILE:
    case FRAME_FILE_OMITTED:
        return take_file(command, frame);
    case FRAME_REFUSED:
        return traffic_take_refusal(&command->job, &command->user, frame->rest);
    default:
        return take_report(command, frame);
    }
}

void command_take(struct command *command, struct frame *frame)
{
    if (take_frame(command, frame))
        return;
    fail(&command->error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    command->state = COMMAND_BROKEN;
}

size_t command_feed(struct command *command, struct slice bytes)
{
    if (command->is_input_unread)
        return bytes.length;
    /* An init that acknowledges what it has not read must not fill this side's memory. */
    uint64_t waiting = smaller(larger(command->untaken, channel_unsent(&command->stream)), PROCESS_INPUT_WINDOW);
    bytes = slice_first(bytes, PROCESS_INPUT_WINDOW - waiting);
    if (bytes.length)
        frame_put_raw(&command->stream.out, FRAME_INPUT, bytes);
    command->untaken += bytes.length;
    return bytes.length;
}

static void send_input(struct command *command)
{
    command->input = slice_after(command->input, command_feed(command, command->input));
    if (command->input_ends && !command->input.length && !command->has_ended_input) {
        frame_put_raw(&command->stream.out, FRAME_INPUT_END, (struct slice){0});
        command->has_ended_input = true;
    }
}

/* A spawned process may have no timeout of its own, but starting it has an exec's. */
static uint64_t start_due(const struct command *command)
{
    return command->state == COMMAND_STARTING && command->spawn.timeout == NEVER
               ? add_saturating(command->began + GRACE, command->call.spec.request.limits.timeout)
               : NEVER;
}

/* The init keeps the timeout itself, but is not relied on. While a slow reader holds this thread, the init's word that
 * the command has ended waits unread. */
static uint64_t next_check(struct command *command)
{
    uint64_t parked = command->is_timed_out || command->is_interrupted ? 0 : park_total(&command->call.run.broker.park);
    uint64_t deadline = add_saturating(command->deadline, command->call.run.reader_time + parked);
    deadline = add_saturating(deadline, command->is_timed_out || command->is_interrupted ? GRACE : 0);
    return smaller(deadline, start_due(command));
}

static void keep_time(struct command *command)
{
    uint64_t now = clock_now();
    if (command->flush_at && now >= command->flush_at)
        command_flush(command);
    if (now < next_check(command))
        return;
    if (now >= start_due(command)) {
        fail(&command->error, ERROR_CRASHED, "the sandbox did not start the command in time, and was ended");
        command->state = COMMAND_BROKEN;
    } else if (command->is_timed_out || command->is_interrupted) {
        verdict_on_limit(&command->job, command->is_interrupted ? ENDING_INTERRUPTED : ENDING_TIMEOUT, &command->error);
        command->state = COMMAND_BROKEN;
    }
    command->deadline = larger(command->deadline, now - command->call.run.reader_time);
    command->is_timed_out = true;
    frame_put_raw(&command->stream.out, FRAME_TIME_UP, (struct slice){0});
}

static void interrupt(struct command *command)
{
    command->is_interrupted = true;
    command->deadline = smaller(command->deadline, clock_now() - command->call.run.reader_time);
    frame_put_raw(&command->stream.out, FRAME_INTERRUPT, (struct slice){0});
}

static enum wait_result hold_back(struct command *command, struct wait wait)
{
    uint64_t before = clock_now();
    bool has_unsent = channel_push(&command->stream) && channel_unsent(&command->stream);
    enum wait_result result = wait_for(has_unsent ? command->stream.socket : -1, POLLOUT, wait);
    command->call.run.reader_time += clock_now() - before;
    return result == WAIT_READY ? WAIT_WOKEN : result;
}

void command_step(struct command *command, struct wait wait, bool takes_frames)
{
    struct frame frame;
    send_input(command);
    /* A frame that has already come is taken without waiting, so nothing else would send these. */
    (void)channel_push(&command->stream);
    wait.cancel = command->is_interrupted ? -1 : wait.cancel;
    wait.deadline = smaller(wait.deadline, command->flush_at ? command->flush_at : NEVER);
    wait.deadline = smaller(wait.deadline, takes_frames ? next_check(command) : NEVER);
    enum wait_result result = takes_frames ? channel_receive(&command->stream, wait, &frame) : hold_back(command, wait);
    if (result == WAIT_READY)
        command_take(command, &frame);
    else if (result == WAIT_CANCELLED)
        interrupt(command);
    else if (result == WAIT_FAILED)
        command->state = COMMAND_BROKEN;
    if (!command_is_over(command))
        keep_time(command);
}
