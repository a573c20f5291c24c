#include "engine/vm/carrier.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/thread.h"
#include "engine/vm/cpu_budget.h"
#include "wire/multiplexer.h"

#define EXIT_TIME SECOND

struct carrier {
    pthread_t thread;
    int stop;
    atomic_bool has_parted;
    int pidfd; /* its own, since the monitor's may be closed at any time */
    clockid_t cpu_clock;

    pthread_mutex_t lock;
    struct multiplexer multiplexer;
    struct cpu_budget budget;
    int network; /* leads to the egress helper; or -1 */
    bool has_told_spent;
    struct error verdict;
};

static void count(struct carrier *carrier)
{
    cpu_budget_count(&carrier->budget, clock_read(carrier->cpu_clock), clock_now());
}

static void note_moved(void *context, uint64_t grant, size_t size, bool is_outbound)
{
    /* A machine cannot earn time by what it sends unasked. */
    if (grant != MULTIPLEXER_THEIRS || is_outbound)
        cpu_budget_move(&((struct carrier *)context)->budget, grant, size, is_outbound && grant != MULTIPLEXER_THEIRS);
}

static void note_closed(void *context, uint64_t grant)
{
    if (grant != MULTIPLEXER_THEIRS)
        cpu_budget_close(&((struct carrier *)context)->budget, grant);
}

/* The only streams that a machine may open are its guest's connections. */
static int take_connection(void *context, const struct stream_header *header)
{
    const struct carrier *carrier = context;
    return header->kind == STREAM_NETWORK && carrier->network >= 0 ? stream_connect(carrier->network, header) : -1;
}

/* In place of the stream, which only tells the machine to begin, the helper gets a socket that passes descriptors. All
 * the connections share one grant. */
static int open_network(struct carrier *carrier, const struct stream_header *header, int stream)
{
    int ends[2];
    close(stream);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    if (carrier->network < 0)
        cpu_budget_open(&carrier->budget, cpu_budget_grant_for(header));
    close_fd(&carrier->network);
    carrier->network = ends[0];
    fcntl(carrier->network, F_SETFL, O_NONBLOCK);
    return ends[1];
}

static int open_with_grant(struct carrier *carrier, const struct stream_header *header, uint64_t grant)
{
    int stream = multiplexer_open(&carrier->multiplexer, header, grant);
    if (stream >= 0)
        cpu_budget_open(&carrier->budget, grant);
    return stream;
}

/* Carrying a process's output is work that the init cannot count. An honest machine then ends its processes. */
static bool tell_spent(struct carrier *carrier)
{
    SCOPED_BUFFER struct buffer frame = {0};
    SCOPED_FD int stream = open_with_grant(carrier, &(struct stream_header){STREAM_MACHINE}, MILLISECOND);
    frame_put_raw(&frame, FRAME_CPU_SPENT, (struct slice){0});
    return stream >= 0 && parcel_send(stream, &frame, NULL, 0);
}

/* Returns when the next turn is due at the latest, or 0 if the machine is done for. */
static uint64_t take_turn(struct carrier *carrier)
{
    SCOPED_LOCK(&carrier->lock);
    count(carrier);
    if (carrier->budget.is_spent && !carrier->has_told_spent)
        carrier->has_told_spent = tell_spent(carrier);
    if (carrier->budget.is_overdrawn)
        fail(&carrier->verdict, ERROR_CPU_LIMIT,
             "the virtual machine went on using CPU time that no call and no total_cpu allowed, and was killed");
    else if (multiplexer_serve(&carrier->multiplexer))
        return carrier->budget.counted_at + cpu_budget_patience(&carrier->budget);
    else if (errno == EPROTO)
        fail(&carrier->verdict, ERROR_CRASHED, "the virtual machine broke the protocol of its streams");
    else if (errno != EPIPE)
        fail_errno(&carrier->verdict, ERROR_INTERNAL, "cannot carry the virtual machine's streams");
    return 0;
}

/* A machine that closes its port may go on running, so it is killed whatever has ended this. */
static void *carry(void *context)
{
    struct carrier *carrier = context;
    enum wait_result result = WAIT_READY;
    for (uint64_t due = 0; (result == WAIT_READY || result == WAIT_DEADLINE) && (due = take_turn(carrier));)
        result = wait_for(carrier->multiplexer.events, POLLIN, (struct wait){due, carrier->stop});
    pthread_mutex_lock(&carrier->lock);
    multiplexer_close(&carrier->multiplexer);
    pthread_mutex_unlock(&carrier->lock);
    if (carrier->has_parted)
        return NULL;
    /* How a QEMU that is on its way out ends is what tells of the cause. */
    if (!carrier->verdict.type)
        (void)wait_for(carrier->pidfd, POLLIN, (struct wait){clock_now() + EXIT_TIME, carrier->stop});
    syscall(SYS_pidfd_send_signal, carrier->pidfd, SIGKILL, NULL, 0);
    return NULL;
}

static void dispose(struct carrier *carrier)
{
    multiplexer_close(&carrier->multiplexer);
    close_fd(&carrier->network);
    close_fd(&carrier->stop);
    close_fd(&carrier->pidfd);
    free(carrier);
}

struct carrier *carrier_start(struct monitor *monitor, const struct launch *launch, struct error *error)
{
    struct carrier *carrier = malloc(sizeof *carrier);
    if (!carrier) {
        fail_no_memory(error);
        return NULL;
    }
    clockid_t cpu_clock = monitor->qemu->cpu_clock;
    *carrier = (struct carrier){
        .stop = eventfd(0, EFD_CLOEXEC),
        .pidfd = fcntl(monitor->qemu->pidfd, F_DUPFD_CLOEXEC, 0),
        .cpu_clock = cpu_clock,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .network = -1,
        .budget = cpu_budget_make(launch->total_cpu ? launch->total_cpu : NEVER, launch->background,
                                  clock_read(cpu_clock), clock_now()),
    };
    struct multiplexer_hooks hooks = {carrier, take_connection, note_moved, note_closed};
    if (multiplexer_start(&carrier->multiplexer, take_fd(&monitor->streams), hooks) && carrier->stop >= 0 &&
        carrier->pidfd >= 0 && thread_start(&carrier->thread, carry, carrier))
        return carrier;
    fail_errno(error, ERROR_UNAVAILABLE, "cannot start a thread for a virtual machine");
    dispose(carrier);
    return NULL;
}

static void stop(struct carrier *carrier)
{
    eventfd_write(carrier->stop, 1);
    pthread_join(carrier->thread, NULL);
}

void carrier_part(struct carrier *carrier)
{
    carrier->has_parted = true;
    stop(carrier);
}

void carrier_free(struct carrier *carrier)
{
    if (!carrier)
        return;
    if (!carrier->has_parted)
        stop(carrier);
    dispose(carrier);
}

int carrier_open(struct carrier *carrier, const struct stream_header *header, struct error *error)
{
    SCOPED_LOCK(&carrier->lock);
    count(carrier);
    int stream = open_with_grant(carrier, header, cpu_budget_grant_for(header));
    if (stream >= 0 && header->kind == STREAM_NETWORK)
        stream = open_network(carrier, header, stream);
    if (stream < 0 && errno == EPIPE) {
        fail(error, ERROR_SANDBOX_GONE, "the sandbox has died%s%s", carrier->verdict.type ? ": " : "",
             carrier->verdict.message);
    } else if (stream < 0) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot reach the sandbox");
        error_set_hint(error, "a virtual machine can have %d processes, open files and connections at once",
                       MULTIPLEXER_MAX_STREAMS);
    }
    return stream;
}

void carrier_begin_call(struct carrier *carrier, uint64_t cpu)
{
    SCOPED_LOCK(&carrier->lock);
    count(carrier);
    cpu_budget_begin_call(&carrier->budget, cpu);
}

bool carrier_end_call(struct carrier *carrier)
{
    SCOPED_LOCK(&carrier->lock);
    count(carrier);
    bool was_alone = !carrier->budget.is_shared;
    cpu_budget_end_call(&carrier->budget);
    return was_alone;
}

uint64_t carrier_call_clock(struct carrier *carrier)
{
    SCOPED_LOCK(&carrier->lock);
    count(carrier);
    return carrier->budget.call_clock;
}

bool carrier_explain(struct carrier *carrier, struct error *error)
{
    SCOPED_LOCK(&carrier->lock);
    if (carrier->verdict.type)
        *error = carrier->verdict;
    return carrier->verdict.type;
}
