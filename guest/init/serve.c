#include <fcntl.h>
#include <linux/random.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "engine/interpreter.h"
#include "engine/process/blueprint.h"
#include "engine/process/templates.h"
#include "engine/process/trees.h"
#include "init.h"
#include "packages/packages.h"

#define READ_SIZE (256 * KILOBYTE)
#define MOST_UNSENT (8 * MEGABYTE)

/* The ways to a sandbox's init. */
struct sandbox {
    int link;
    int listener;
};

struct init {
    struct port *port;
    int streams;   /* the second port */
    int cpu_spent; /* an eventfd, in a live machine */
    struct templates templates;
    struct template *template;
    struct sandbox rehearsal; /* two that are in the snapshot, warm */
    struct sandbox ready;
    struct channel link;
    int listener; /* of the sandbox that was assigned */
    bool is_rehearsing;
    uint64_t calls;
    struct error error; /* from copying, which the order then answers with */
};

static bool order_sandbox(struct init *init, struct order *order, struct sandbox *sandbox, struct error *error)
{
    struct allocation allocation;
    SCOPED_PARCEL struct parcel greeting = {0};
    if (!template_order(&init->templates, init->template, order, &allocation, error))
        return false;
    SCOPED_FD int link = allocation.link;
    if (!answer_await(link, FRAME_READY, -1, &greeting, error))
        return false;
    close(parcel_take_fd(&greeting));
    *sandbox = (struct sandbox){take_fd(&link), parcel_take_fd(&greeting)};
    return true;
}

static void answer(struct init *init, const struct error *error)
{
    helper_write_announcement(&init->port->out, 0, error);
}

static bool prepare(struct init *init, struct frame *frame, struct error *error)
{
    struct interpreter python = {.path = MACHINE_PYTHON, .user_site = ""};
    struct package_set packages = {{(char *)MACHINE_PACKAGES, strlen(MACHINE_PACKAGES)}};
    struct recipe recipe = {(enum language)frame_take_number(frame), .python = &python, .is_cloned = true};
    recipe.libraries = (unsigned)frame_take_number(frame);
    recipe.packages = frame_take_number(frame) ? &packages : NULL;
    uint64_t timeout = frame_take_number(frame);
    SCOPED_BUFFER struct buffer blueprint = {0};
    if (recipe.packages && !boot_show_packages())
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot mount the packages");
    templates_init(&init->templates, MACHINE_LIBEXEC);
    return blueprint_draw(&recipe, MACHINE_LIBEXEC, false, &blueprint, error) &&
           (init->template = template_take(&init->templates, buffer_slice(&blueprint), false, timeout, -1, error)) &&
           order_sandbox(init, &(struct order){0}, &init->rehearsal, error) &&
           order_sandbox(init, &(struct order){.is_spare = true}, &init->ready, error);
}

/* Every clone of a snapshot has the same random state, and the snapshot's time. */
static bool wake(struct frame *frame)
{
    struct timespec now = clock_timespec(frame_take_number(frame));
    struct slice entropy = frame_take_bytes(frame);
    struct {
        int bits;
        int size;
        char bytes[ENTROPY_SIZE];
    } pool = {8 * ENTROPY_SIZE, ENTROPY_SIZE};
    if (entropy.length != ENTROPY_SIZE || clock_settime(CLOCK_REALTIME, &now) != 0)
        return false;
    memcpy(pool.bytes, entropy.data, ENTROPY_SIZE);
    SCOPED_FD int random = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    return ioctl(random, RNDADDENTROPY, &pool) == 0 && ioctl(random, RNDRESEEDCRNG) == 0;
}

static void connect_to(struct init *init, int *link)
{
    channel_close(&init->link);
    init->link = channel_make(take_fd(link), MAX_FRAME_FROM_HELPER);
}

static bool assign(struct init *init, struct frame *frame, struct error *error)
{
    struct mount mounts[MAX_ORDERED_MOUNTS] = {0};
    struct recipe recipe = {.is_rerun = frame_take_number(frame)};
    bool has_home = frame_take_number(frame);
    bool has_streams = frame_take_number(frame);
    size_t for_rerun = frame_take_number(frame);
    size_t count = 0;
    for (; frame->rest.length && count < COUNT_OF(mounts) && !error->type; count++) {
        mounts[count].guest = frame_take_bytes(frame);
        mounts[count].is_writable = frame_take_number(frame);
        mounts[count].is_private = frame_take_number(frame);
        bool is_own = frame_take_number(frame);
        (void)mounts_open(count, &mounts[count], error);
        buffer_truncate(&mounts[count].host, is_own ? 0 : mounts[count].host.length);
    }
    recipe.rerun_mounts = (struct mount_list){mounts, for_rerun};
    recipe.mounts = (struct mount_list){mounts + for_rerun, count - for_rerun};
    struct order order = {.link = -1, .is_rerun = recipe.is_rerun, .has_home = has_home};
    /* A sandbox's mounts are fixed as it is made. The one that is ready stays unused, since ending it takes time. */
    struct sandbox sandbox = init->ready;
    if (error->type || (count && !trees_fetch(init->templates.program.data, &recipe, -1, &order, error)) ||
        (!order_is_plain(&order) && !order_sandbox(init, &order, &sandbox, error)))
        return false;
    connect_to(init, &sandbox.link);
    init->listener = sandbox.listener;
    return !has_streams ||
           ((init->cpu_spent = eventfd(0, EFD_CLOEXEC)) >= 0 &&
            streams_carry(init->streams, sandbox.listener, init->cpu_spent)) ||
           fail_errno(error, ERROR_INTERNAL, "cannot carry the sandbox's streams");
}

static bool take_frame(struct init *init, struct frame *frame)
{
    struct error error = {0};
    switch (frame->type) {
    case FRAME_WAKE:
        return wake(frame);
    case FRAME_PREPARE:
        answer(init, prepare(init, frame, &error) ? &(struct error){0} : &error);
        return true;
    case FRAME_REHEARSE:
        connect_to(init, &init->rehearsal.link);
        buffer_append(&init->link.out, frame->rest);
        init->is_rehearsing = true;
        return true;
    case FRAME_COPY:
        (void)(init->error.type || mounts_take(frame, &init->error));
        return true;
    case FRAME_ASSIGN:
        answer(init, assign(init, frame, &init->error) ? &(struct error){0} : &init->error);
        return true;
    case FRAME_PART:
        streams_await_end();
        answer(init, &error);
        return true;
    case FRAME_REJOIN:
        answer(init, &error);
        return streams_carry(init->streams = boot_open_port(2), init->listener, init->cpu_spent);
    case FRAME_COLLECT:
        mounts_send_changes(init->port, frame);
        return true;
    default:
        frame_put_raw(&init->link.out, (enum frame_type)frame->type, frame->rest);
        return frame->type >= FRAME_START && frame->type < FRAME_COMPILE;
    }
}

static bool read_port(struct port *port)
{
    frame_reader_compact(&port->in);
    char *room = buffer_reserve(&port->in.bytes, READ_SIZE);
    ssize_t count = room ? read(port->fd, room, READ_SIZE) : -1;
    if (count > 0)
        buffer_commit(&port->in.bytes, (size_t)count);
    /* Until QEMU has said that its own end is open, the port seems to have ended. */
    if (count == 0)
        usleep(1000);
    return count >= 0 || (room && errno == EAGAIN);
}

static void seal(struct init *init)
{
    size_t mark = frame_begin(&init->port->out, FRAME_SEAL);
    frame_put_number(&init->port->out, ++init->calls);
    frame_end(&init->port->out, mark);
}

/* A rehearsal is over once its sandbox has gone. What it said is dropped. */
static void read_link(struct init *init)
{
    bool is_open = channel_pull(&init->link);
    for (struct frame frame; frame_reader_next(&init->link.in, &frame) == FRAME_WHOLE;) {
        if (init->is_rehearsing)
            continue;
        frame_put_raw(&init->port->out, (enum frame_type)frame.type, frame.rest);
        if (frame.type == FRAME_ENDED)
            seal(init);
    }
    if (is_open)
        return;
    channel_close(&init->link);
    if (init->is_rehearsing)
        answer(init, &(struct error){0});
    else
        frame_put_raw(&init->port->out, FRAME_GONE, (struct slice){0});
    init->is_rehearsing = false;
}

static bool turn(struct init *init)
{
    struct frame frame;
    while (!init->is_rehearsing && frame_reader_next(&init->port->in, &frame) == FRAME_WHOLE)
        if (!take_frame(init, &frame))
            return false;
    if (init->link.socket < 0 || !channel_push(&init->link)) {
        buffer_clear(&init->link.out);
        init->link.sent = 0;
    }
    if (!port_flush(init->port))
        return false;
    size_t unsent = channel_unsent(&init->link);
    struct pollfd watched[] = {{unsent < MOST_UNSENT ? init->port->fd : -1, POLLIN},
                               {init->link.socket, (short)(POLLIN | (unsent ? POLLOUT : 0))},
                               {init->cpu_spent, POLLIN}};
    if (poll(watched, COUNT_OF(watched), -1) < 0)
        return errno == EINTR;
    if (watched[2].revents && eventfd_read(init->cpu_spent, &(eventfd_t){0}) == 0)
        frame_put_raw(&init->link.out, FRAME_CPU_SPENT, (struct slice){0});
    if (watched[1].revents & ~POLLOUT)
        read_link(init);
    return !watched[0].revents || read_port(init->port);
}

void serve(struct port *port, int streams)
{
    struct init init = {port, streams, -1, .link = channel_make(-1, 0)};
    while (turn(&init)) {
    }
    _exit(1);
}
