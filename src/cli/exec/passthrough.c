/* Input and output have a thread each, since either may block for good. The caller's thread takes the signals. */
#include "cli/exec/passthrough.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/thread.h"

#define SIGNALLED 128
#define READ_SIZE (64 * KILOBYTE)
#define TICK (100 * MILLISECOND)
/* A command may ignore every signal and has no time limit. So this many Ctrl-C or Ctrl-] in a row end it. */
#define INSISTENCE 3
#define INSISTENCE_GAP SECOND
#define CONTROL_BRACKET '\035'
/* After SIGTERM or SIGHUP, output that nobody takes is not waited for longer. */
#define STALL_TIME SECOND
/* It breaks a thread out of read() or write(). */
#define WAKING_SIGNAL SIGURG

static const int forwarded[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP};

struct insistence {
    unsigned count;
    uint64_t last;
};

struct passthrough {
    struct sandbox *sandbox;
    uint64_t process;
    struct host_terminal *terminal;
    int over; /* readable once `is_over` */
    atomic_bool is_over;
    atomic_uint_fast64_t writing_since; /* 0 unless output is being written */
    struct passthrough_end end;

    struct insistence interrupts;
    int parting_signal;
};

/* The first reason holds. */
static void finish(struct passthrough *through, int status, const struct error *error)
{
    if (atomic_exchange(&through->is_over, true))
        return;
    through->end.status = error ? error_type_exit_status(error->type) : status;
    through->end.error = error ? *error : (struct error){0};
    eventfd_write(through->over, 1);
}

static void pause_for(const struct passthrough *through, uint64_t time)
{
    (void)wait_for(through->over, POLLIN, (struct wait){clock_now() + time, -1});
}

static bool insists(struct insistence *insistence)
{
    uint64_t now = clock_now();
    insistence->count = now - insistence->last < INSISTENCE_GAP ? insistence->count + 1 : 1;
    insistence->last = now;
    return insistence->count >= INSISTENCE;
}

static void take_waking_signal(int number)
{
    (void)number;
}

static void allow_waking(void)
{
    sigset_t waking;
    sigemptyset(&waking);
    sigaddset(&waking, WAKING_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &waking, NULL);
}

static bool write_out(struct passthrough *through, int fd, struct slice bytes)
{
    while (bytes.length && !through->is_over) {
        through->writing_since = clock_now();
        ssize_t count = write(fd, bytes.data, bytes.length);
        if (count < 0 && errno == EAGAIN)
            (void)wait_for(fd, POLLOUT, (struct wait){NEVER, through->over});
        else if (count < 0 && errno != EINTR)
            return false;
        bytes = slice_after(bytes, count > 0 ? (size_t)count : 0);
    }
    through->writing_since = 0;
    return true;
}

static void *carry_output(void *context)
{
    struct passthrough *through = context;
    struct process_output output = {0};
    SCOPED_BUFFER struct buffer room = {0};
    struct error error;
    allow_waking();
    for (; !through->is_over; buffer_clear(&output.data)) {
        if (!process_read(through->sandbox, through->process, (struct wait){NEVER, through->over}, &output, &error)) {
            finish(through, 0, &error);
        } else if (!output.stream) {
            finish(through, 0, NULL);
        } else if (!write_out(
                       through, output.stream,
                       host_terminal_filter(through->terminal, output.stream, buffer_slice(&output.data), &room))) {
            bool is_unread = errno == EPIPE || (errno == EIO && through->terminal->shows[output.stream]);
            int status = is_unread ? SIGNALLED + (errno == EPIPE ? SIGPIPE : SIGHUP) : 0;
            fail_errno(&error, ERROR_INTERNAL, "cannot write the command's output");
            finish(through, status, is_unread ? NULL : &error);
        }
    }
    buffer_free(&output.data);
    return NULL;
}

/* Returns 0 at the end. */
static size_t read_in(struct passthrough *through, char *room)
{
    while (wait_for(STDIN_FILENO, POLLIN, (struct wait){NEVER, through->over}) == WAIT_READY) {
        if (host_terminal_is_in_other_use(through->terminal)) {
            pause_for(through, TICK);
            continue;
        }
        ssize_t count = read(STDIN_FILENO, room, READ_SIZE);
        if (count >= 0)
            return (size_t)count;
        if (errno != EAGAIN && errno != EINTR && !host_terminal_is_in_other_use(through->terminal))
            break;
    }
    return 0;
}

static bool asks_to_leave(struct insistence *presses, struct slice keys)
{
    for (size_t i = 0; i < keys.length; i++)
        if (keys.data[i] != CONTROL_BRACKET)
            presses->count = 0;
        else if (insists(presses))
            return true;
    return false;
}

static void *carry_input(void *context)
{
    struct passthrough *through = context;
    struct insistence presses = {0};
    struct error ignored;
    char room[READ_SIZE];
    allow_waking();
    for (struct slice bytes = {room}; (bytes.length = read_in(through, room));) {
        if (through->terminal->is_interactive && asks_to_leave(&presses, bytes))
            finish(through, SIGNALLED + SIGKILL, NULL);
        else if (!process_write(through->sandbox, through->process, bytes, through->over, &ignored))
            return NULL;
    }
    (void)(through->is_over || process_close_input(through->sandbox, through->process, &ignored));
    return NULL;
}

static void send_signal(const struct passthrough *through, int number)
{
    struct error ignored;
    (void)process_signal(through->sandbox, through->process, (uint64_t)number, &ignored);
}

static void resize(const struct passthrough *through)
{
    struct error ignored;
    struct winsize size = host_terminal_size();
    (void)(through->terminal->is_interactive &&
           process_resize(through->sandbox, through->process, size.ws_col, size.ws_row, &ignored));
}

/* The command's group has no shell above it, so the kernel would discard a SIGTSTP. It does the same for this process
 * if no shell is there to continue it, and then this returns at once. */
static void suspend(struct passthrough *through)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    send_signal(through, SIGSTOP);
    /* Other threads deliver it, and they are about to be stopped. */
    pause_for(through, 2 * TICK);
    host_terminal_give_back(through->terminal);
    raise(SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    host_terminal_take(through->terminal);
    send_signal(through, SIGCONT);
}

static void take_signal(struct passthrough *through, int number)
{
    if (number == SIGCONT)
        host_terminal_take(through->terminal);
    if (number == SIGHUP || number == SIGTERM)
        through->parting_signal = number;
    if (number == SIGWINCH || number == SIGCONT)
        resize(through);
    else if (number == SIGTSTP)
        suspend(through);
    else if (number == SIGINT && insists(&through->interrupts))
        finish(through, SIGNALLED + SIGINT, NULL);
    else
        send_signal(through, number);
}

static void serve_signals(struct passthrough *through, int signals)
{
    struct host_terminal *terminal = through->terminal;
    while (!through->is_over) {
        /* No signal says that a running job has been brought to the foreground. */
        bool awaits_terminal = terminal->is_interactive && !terminal->is_raw;
        uint64_t deadline = awaits_terminal || through->parting_signal ? clock_now() + TICK : NEVER;
        struct signalfd_siginfo signal;
        if (wait_for(signals, POLLIN, (struct wait){deadline, through->over}) == WAIT_READY &&
            read(signals, &signal, sizeof signal) == sizeof signal)
            take_signal(through, (int)signal.ssi_signo);
        else if (awaits_terminal)
            host_terminal_take(terminal);
        uint64_t since = through->writing_since;
        if (through->parting_signal && since && clock_now() > since + STALL_TIME)
            finish(through, SIGNALLED + through->parting_signal, NULL);
    }
}

/* One that is ignored, as under nohup, stays so. */
static int catch_signals(sigset_t *before)
{
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGWINCH);
    sigaddset(&caught, SIGCONT);
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        struct sigaction action;
        if (sigaction(forwarded[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, forwarded[i]);
    }
    sigaction(WAKING_SIGNAL, &(struct sigaction){.sa_handler = take_waking_signal}, NULL);
    pthread_sigmask(SIG_BLOCK, &caught, before);
    return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* The signal is lost if it comes just before the call that it is to break. */
static void join(pthread_t thread)
{
    for (int status = ETIMEDOUT; status == ETIMEDOUT;) {
        struct timespec until = clock_timespec(clock_read(CLOCK_REALTIME) + 10 * MILLISECOND);
        pthread_kill(thread, WAKING_SIGNAL);
        status = pthread_timedjoin_np(thread, NULL, &until);
    }
}

struct passthrough_end passthrough_run(struct sandbox *sandbox, uint64_t process, struct host_terminal *terminal,
                                       int cancel)
{
    void *(*const bodies[])(void *) = {carry_output, carry_input};
    pthread_t threads[COUNT_OF(bodies)];
    size_t started = 0;
    sigset_t before;
    struct error error;
    SCOPED_FD int signals = catch_signals(&before);
    SCOPED_FD int over = eventfd(0, EFD_CLOEXEC);
    struct passthrough through = {sandbox, process, terminal, over};
    host_terminal_take(terminal);
    resize(&through);
    while (signals >= 0 && over >= 0 && started < COUNT_OF(bodies) &&
           thread_start(&threads[started], bodies[started], &through))
        started++;
    if (started < COUNT_OF(bodies)) {
        fail(&error, ERROR_UNAVAILABLE, "cannot start the threads that carry the command's input and output");
        finish(&through, 0, &error);
    } else if (wait_is_cancelled(cancel)) {
        finish(&through, SIGNALLED + SIGINT, NULL);
    }
    serve_signals(&through, signals);
    while (started)
        join(threads[--started]);
    host_terminal_give_back(terminal);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return through.end;
}
