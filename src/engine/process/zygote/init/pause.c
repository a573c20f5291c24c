/* A live sandbox between its calls: stopped, watched, and open to control requests. */
#include <sys/socket.h>

#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/visit.h"

#define FIRST_CHECK (10 * MILLISECOND)
#define LONGEST_CHECK (250 * MILLISECOND)
/* What it may use in coming to a stop. */
#define STOPPING_CPU (100 * MILLISECOND)
#define USUAL_STOPPING_CPU (2 * MILLISECOND)
#define MOST_DISCARDS 1024

void pause_begin(struct init *init)
{
    char unread[64 * KILOBYTE];
    for (int reads = 0; reads < MOST_DISCARDS && recv(init->runner_end, unread, sizeof unread, MSG_DONTWAIT) > 0;)
        reads++;
    buffer_clear(&init->runner.out);
    init->runner.sent = 0;
    init_watch_mounts(init);
}

static int attach(struct init *init, struct slice path)
{
    SCOPED_PARCEL struct parcel parcel = {0};
    control_answer(&init->link.out, 0, (struct slice){0});
    if (!channel_flush(&init->link) || !parcel_receive(init->link.socket, &parcel))
        return errno;
    SCOPED_FD int tree = parcel_take_fd(&parcel);
    return space_attach(tree, path) ? 0 : errno;
}

static int write_file(struct init *init, const struct control *control)
{
    /* Only a tmpfs of its own refuses by itself. */
    uint64_t disk = init->space.disk;
    uint64_t used = init->meter.is_alone ? growth_measure(&init->growth, &init->meter, disk) : 0;
    return visit_write(&init->space, control->path, control->data, disk - smaller(disk, used));
}

static int visit(struct init *init, const struct control *control, struct buffer *answer)
{
    overlays_refresh(&init->space.overlays);
    if (!visit_heed_modes(true))
        return -1;
    int status = control->kind == CONTROL_READ   ? visit_read(&init->space, control->path, answer)
                 : control->kind == CONTROL_LIST ? visit_list(&init->space, control->path, answer)
                                                 : write_file(init, control);
    return visit_heed_modes(false) ? status : -1;
}

/* Returns an errno for the answer, or -1 if the sandbox cannot go on. */
static int do_control(struct init *init, const struct control *control, struct buffer *answer)
{
    struct copies *copies = &init->copies;
    pid_t newborn = init->newborn;
    init->newborn = 0;
    if (control->kind == CONTROL_ADOPT)
        return newborn <= 1 || init->meter.is_alone ? ECHILD : copies_adopt(copies, control->copy, newborn) ? 0 : errno;
    copies_discard(copies, newborn);
    if (control->kind == CONTROL_ATTACH)
        return attach(init, control->path);
    if (!copies_activate(copies, control->copy))
        return -1;
    switch (control->kind) {
    case CONTROL_READ:
    case CONTROL_WRITE:
    case CONTROL_LIST:
        return visit(init, control, answer);
    case CONTROL_DROP:
        return !init->meter.is_alone && copies_kill(copies) && copies_drop(copies) ? 0 : -1;
    default:
        return ENOSYS;
    }
}

static bool take_control(struct init *init, struct frame *frame)
{
    struct control control;
    SCOPED_BUFFER struct buffer answer = {0};
    int status = control_read(frame, &control) ? do_control(init, &control, &answer) : -1;
    if (status < 0)
        return false;
    if (control.kind == CONTROL_WRITE)
        init_watch_mounts(init);
    control_answer(&init->link.out, status, status ? (struct slice){0} : buffer_slice(&answer));
    return channel_flush(&init->link);
}

/* A guest can arrange to be woken, by a timer or by another of its processes. No call's limits would hold it then. */
static bool has_stayed_still(struct init *init, uint64_t allowed)
{
    uint64_t used = meter_cpu(&init->meter);
    if (!init->meter.has_run)
        return true;
    copies_stop(&init->copies);
    enum ending excess = used + STOPPING_CPU > allowed + USUAL_STOPPING_CPU ? relay_sample(init) : ENDING_NONE;
    /* Scratch space on the host's disk is counted from the first call, so the next one answers for it. */
    return used <= allowed && (excess == ENDING_NONE || (excess == ENDING_DISK && init->meter.is_alone));
}

bool pause_await_call(struct init *init, struct launch *launch)
{
    uint64_t expiry = add_saturating(clock_now(), init->limits.idle_timeout);
    uint64_t allowed = init->meter.cpu + STOPPING_CPU;
    for (uint64_t interval = FIRST_CHECK; clock_now() < expiry;) {
        struct frame frame;
        struct wait wait = {smaller(expiry, clock_now() + interval), -1, init->streams.events};
        enum wait_result result = channel_receive(&init->link, wait, &frame);
        if (result == WAIT_WOKEN) {
            streams_serve(init);
            expiry = add_saturating(clock_now(), init->limits.idle_timeout);
        } else if (result == WAIT_DEADLINE) {
            interval = smaller(2 * interval, LONGEST_CHECK);
            if (!has_stayed_still(init, allowed))
                return false;
        } else if (result != WAIT_READY || frame.type == FRAME_START) {
            return result == WAIT_READY && (clock_now() < init->next_sample || has_stayed_still(init, allowed)) &&
                   launch_read(&frame, launch);
        } else if (frame.type == FRAME_CONTROL) {
            if (!has_stayed_still(init, allowed))
                return false;
            uint64_t before = init->meter.cpu;
            if (!take_control(init, &frame))
                return false;
            /* Killing a copy takes CPU time of that copy's. */
            allowed += meter_cpu(&init->meter) - before;
            init->limits.ram = init->copies.active ? init->copies.active->ram : init->limits.ram;
            expiry = add_saturating(clock_now(), init->limits.idle_timeout);
        }
    }
    return false;
}
