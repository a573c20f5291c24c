/* An MCP server that is a program, with a message on each line of its stdin and stdout. One thread does all the
 * reading and writing, so a server that stops reading, or talks unasked, holds up no caller beyond its deadline. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/thread.h"
#include "broker/mcp/link.h"
#include "broker/tool.h"
#include "confine/process.h"
#include "model/secrets/scrub.h"

#define READ_SIZE (64 * KILOBYTE)
#define MAX_UNREAD_REPLIES 1000
#define PARTING_TIME (500 * MILLISECOND)
#define DEATH_TIME (10 * SECOND)

struct waiter {
    struct mcp_request *request;
    int signal;
    struct waiter *next;
};

struct mcp_process {
    struct mcp_link *link;
    int input, output, errors; /* our ends of its streams */
    int lifeline, held_end, pidfd;
    int wake;
    pthread_t thread;
    bool has_thread;
    struct buffer line; /* the thread's own */

    pthread_mutex_t lock;
    struct buffer unsent;
    size_t sent; /* of that */
    unsigned unread_replies;
    struct buffer said; /* the end of its stderr */
    struct waiter *waiters;
    const char *fault; /* why it can no longer be used */
    bool is_closing;
};

/* These four need the lock. */
static void give_up(struct mcp_process *process, const char *fault)
{
    process->fault = process->fault ? process->fault : fault;
    process->link->is_spent = true;
    for (struct waiter *waiter = process->waiters; waiter; waiter = waiter->next)
        eventfd_write(waiter->signal, 1);
}

static void enqueue(struct mcp_process *process, const struct buffer *message)
{
    buffer_append(&process->unsent, buffer_slice(message));
    buffer_append_byte(&process->unsent, '\n');
    if (message->failed || process->unsent.failed)
        give_up(process, "could not be written to, for lack of memory");
    eventfd_write(process->wake, 1);
}

static void remember(struct mcp_process *process, struct slice words)
{
    buffer_append(&process->said, words);
    scrub_bytes(process->link->policy, &process->said);
    buffer_drop_front(&process->said, process->said.length - smaller(process->said.length, MCP_KEPT_STDERR));
}

static void deliver(struct mcp_process *process, uint64_t id, yyjson_doc **message)
{
    for (struct waiter *waiter = process->waiters; waiter; waiter = waiter->next) {
        if (waiter->request->id == id && !waiter->request->answer) {
            waiter->request->answer = *message;
            *message = NULL;
            eventfd_write(waiter->signal, 1);
        }
    }
}

static void take_message(struct mcp_process *process)
{
    struct error ignored;
    struct slice line = slice_trim(buffer_slice(&process->line));
    SCOPED_JSON yyjson_doc *message = slice_starts(line, "{") ? json_parse(line, "a message", &ignored) : NULL;
    SCOPED_BUFFER struct buffer reply = {0};
    uint64_t id = mcp_sort_message(yyjson_doc_get_root(message), &reply);
    SCOPED_LOCK(&process->lock);
    if (id) {
        deliver(process, id, &message);
    } else if (reply.length && ++process->unread_replies > MAX_UNREAD_REPLIES) {
        give_up(process, "kept asking, and did not read the answers");
    } else if (reply.length) {
        enqueue(process, &reply);
    } else if (!message && slice_starts(line, "{\"")) {
        give_up(process, "sent a message that is not valid JSON");
    } else if (!message && line.length) {
        /* A banner or a log line, which belongs on stderr. */
        remember(process, line);
        remember(process, slice_of("\n"));
    }
}

static void take_output(struct mcp_process *process, struct slice chunk)
{
    while (chunk.length) {
        bool is_whole = mcp_take_line(&process->line, &chunk);
        if (process->line.length > MCP_MAX_MESSAGE || process->line.failed) {
            SCOPED_LOCK(&process->lock);
            give_up(process, "gave more than the limit of 16 MB and was stopped");
            return;
        }
        if (is_whole) {
            take_message(process);
            buffer_clear(&process->line);
        }
    }
}

static struct slice read_some(struct pollfd *watched, char *room)
{
    ssize_t count = watched->fd >= 0 ? read(watched->fd, room, READ_SIZE) : 0;
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        watched->fd = -1;
    return (struct slice){room, count > 0 ? (size_t)count : 0};
}

/* With the lock. This thread takes no signal, so a closed pipe is only an error. */
static void write_some(struct mcp_process *process)
{
    struct slice rest = slice_after(buffer_slice(&process->unsent), process->sent);
    ssize_t count = rest.length ? write(process->input, rest.data, rest.length) : 0;
    /* If it has stopped listening it is most likely ending, and its last words are still to come. */
    bool is_deaf = count < 0 && errno != EAGAIN && errno != EINTR;
    process->sent += count > 0 ? (size_t)count : 0;
    if (is_deaf || process->sent == process->unsent.length) {
        buffer_clear(&process->unsent);
        process->sent = 0;
        process->unread_replies = 0;
    }
}

static void *attend(void *context)
{
    enum {
        OUTPUT,
        ERRORS,
        INPUT,
        EXIT,
        WAKE
    };
    struct mcp_process *process = context;
    char room[READ_SIZE];
    struct pollfd watched[] = {
        {process->output, POLLIN}, {process->errors, POLLIN}, {-1, POLLOUT},
        {process->pidfd, POLLIN},  {process->wake, POLLIN},
    };
    for (;;) {
        /* Something that it started may hold its pipes open; and if only they have closed, it has a moment to end. */
        bool has_ended = watched[EXIT].revents;
        int ready = poll(watched, COUNT_OF(watched), watched[OUTPUT].fd < 0 ? (int)(PARTING_TIME / MILLISECOND) : -1);
        eventfd_read(process->wake, &(eventfd_t){0});
        struct slice output = read_some(&watched[OUTPUT], room);
        take_output(process, output);
        struct slice errors = read_some(&watched[ERRORS], room);

        SCOPED_LOCK(&process->lock);
        if (errors.length)
            remember(process, errors);
        write_some(process);
        watched[INPUT].fd = process->unsent.length ? process->input : -1;
        if (has_ended && !output.length && !errors.length)
            give_up(process, "has ended");
        else if (ready == 0 || (ready < 0 && errno == ENOMEM))
            give_up(process, "closed its stdout");
        if (process->fault || process->is_closing)
            return NULL;
    }
}

/* Returns an errno, or 0. */
static int start(struct mcp_process *process)
{
    SCOPED_FD int their_input = -1;
    SCOPED_FD int their_output = -1;
    SCOPED_FD int their_errors = -1;
    if (!command_make_pipe(&their_input, &process->input) || fcntl(their_input, F_SETFL, 0) != 0 ||
        fcntl(process->input, F_SETFL, O_NONBLOCK) != 0 || !command_make_pipe(&process->output, &their_output) ||
        !command_make_pipe(&process->errors, &their_errors) ||
        !command_make_pipe(&process->lifeline, &process->held_end) ||
        (process->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return errno;
    process_mark_lifeline(process->held_end);
    process_mark_lifeline(process->input);
    pid_t pid = 0;
    int status = command_spawn(process->link->policy, &process->link->server->common,
                               (int[]){their_input, their_output, their_errors, process->lifeline}, &pid);
    if (status || pid <= 0)
        return status ? status : ECHILD;
    process->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (process->pidfd < 0 || !process_tie(process->lifeline, -pid)) {
        status = errno;
        kill(-pid, SIGKILL);
        waitpid(pid, NULL, 0);
        return status;
    }
    process->has_thread = thread_start(&process->thread, attend, process);
    return process->has_thread ? 0 : EAGAIN;
}

bool mcp_stdio_open(struct mcp_link *link, struct error *error)
{
    if (!(link->process = malloc(sizeof *link->process)))
        return fail_no_memory(error);
    *link->process = (struct mcp_process){link, -1, -1, -1, -1, -1, -1, -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    int status = start(link->process);
    if (status)
        error_set(error, ERROR_TASK, status, "the MCP server %s could not be started", link->server->common.name.data);
    return status == 0;
}

static bool report(struct mcp_process *process, struct mcp_request *request, struct error *error)
{
    buffer_append(&request->errors, buffer_slice(&process->said));
    struct slice last = utf8_trim_start(slice_last(slice_trim(buffer_slice(&process->said)), 300));
    return mcp_fail(process->link, error, "%s%s%.*s", process->fault, last.length ? ": " : "", (int)last.length,
                    last.length ? last.data : "");
}

static bool post(struct mcp_process *process, struct waiter *waiter, struct error *error)
{
    SCOPED_LOCK(&process->lock);
    if (process->fault)
        return report(process, waiter->request, error);
    if (!waiter->request->is_notification) {
        waiter->next = process->waiters;
        process->waiters = waiter;
    }
    waiter->request->was_sent = true;
    enqueue(process, &waiter->request->text);
    return true;
}

static bool collect(struct mcp_process *process, struct waiter *waiter, enum wait_result waited, struct error *error)
{
    struct mcp_request *request = waiter->request;
    SCOPED_LOCK(&process->lock);
    struct waiter **place = &process->waiters;
    while (*place != waiter)
        place = &(*place)->next;
    *place = waiter->next;
    if (request->answer)
        return true;
    if (process->fault)
        return report(process, request, error);
    request->waited = waited;
    buffer_append(&request->errors, buffer_slice(&process->said));
    /* Only its end proves that the work has stopped. It is told too, since other calls may keep it for a while. */
    if (strncmp(request->method, "tools/", strlen("tools/")) == 0) {
        SCOPED_BUFFER struct buffer notice = {0};
        mcp_write_cancellation(&notice, request->id);
        enqueue(process, &notice);
        process->link->is_spent = true;
    }
    return false;
}

bool mcp_stdio_exchange(struct mcp_link *link, struct mcp_request *request, struct error *error)
{
    SCOPED_FD int signal = eventfd(0, EFD_CLOEXEC);
    struct waiter waiter = {request, signal};
    if (signal < 0)
        return fail_errno(error, ERROR_TASK, "cannot wait for the MCP server %s", link->server->common.name.data);
    return post(link->process, &waiter, error) &&
           (request->is_notification ||
            collect(link->process, &waiter, wait_for(signal, POLLIN, request->wait), error));
}

static void end(struct mcp_process *process)
{
    /* The end of its input asks a sound server to save its work and go. */
    close_fd(&process->input);
    if (!process->link->is_spent)
        (void)wait_for(process->pidfd, POLLIN, (struct wait){clock_now() + PARTING_TIME, -1});
    /* A byte on the lifeline kills the group. Its number may be another's by now, in a program that reaps for us. */
    (void)!write(process->held_end, "", 1);
    syscall(SYS_pidfd_send_signal, process->pidfd, SIGKILL, NULL, 0);
    if (wait_for(process->pidfd, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1}) == WAIT_READY)
        waitid(P_PIDFD, (id_t)process->pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
}

void mcp_stdio_close(struct mcp_link *link)
{
    struct mcp_process *process = link->process;
    if (!process)
        return;
    if (process->has_thread) {
        pthread_mutex_lock(&process->lock);
        process->is_closing = true;
        pthread_mutex_unlock(&process->lock);
        eventfd_write(process->wake, 1);
        pthread_join(process->thread, NULL);
    }
    if (process->pidfd >= 0)
        end(process);
    int *const descriptors[] = {&process->input,    &process->output, &process->errors, &process->held_end,
                                &process->lifeline, &process->pidfd,  &process->wake};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        close_fd(descriptors[i]);
    buffer_free(&process->line);
    buffer_free(&process->unsent);
    buffer_free(&process->said);
    free(process);
    link->process = NULL;
}
