/* A live sandbox between its calls: stopped, watched, and open to errands. */
#include <sys/socket.h>

#include "engine/process/nursery/holder.h"
#include "engine/process/nursery/visit.h"

#define FIRST_CHECK (10 * MILLISECOND)
#define LONGEST_CHECK (250 * MILLISECOND)
/* What it may use in coming to a stop. */
#define STOPPING_CPU (100 * MILLISECOND)
#define USUAL_STOPPING_CPU (2 * MILLISECOND)
#define MOST_DISCARDS 1024

void pause_begin(struct holder *holder)
{
    char unread[64 * KILOBYTE];
    for (int reads = 0; reads < MOST_DISCARDS && recv(holder->runner_end, unread, sizeof unread, MSG_DONTWAIT) > 0;)
        reads++;
    buffer_clear(&holder->runner.out);
    holder->runner.sent = 0;
    holder_watch_mounts(holder);
}

static int attach(struct holder *holder, struct slice path)
{
    SCOPED_PARCEL struct parcel parcel = {0};
    errand_answer(&holder->link.out, 0, (struct slice){0});
    if (!channel_flush(&holder->link) || !parcel_receive(holder->link.socket, &parcel))
        return errno;
    SCOPED_FD int tree = parcel_take_fd(&parcel);
    return space_attach(tree, path) ? 0 : errno;
}

static int write_file(struct holder *holder, const struct errand *errand)
{
    /* Only a tmpfs of its own refuses by itself. */
    uint64_t disk = holder->space.disk;
    uint64_t used = holder->meter.is_alone ? growth_measure(&holder->growth, &holder->meter, disk) : 0;
    return visit_write(&holder->space, errand->path, errand->data, disk - smaller(disk, used));
}

static int visit(struct holder *holder, const struct errand *errand, struct buffer *answer)
{
    overlays_refresh(&holder->space.overlays);
    if (!visit_heed_modes(true))
        return -1;
    int status = errand->kind == ERRAND_READ   ? visit_read(&holder->space, errand->path, answer)
                 : errand->kind == ERRAND_LIST ? visit_list(&holder->space, errand->path, answer)
                                               : write_file(holder, errand);
    return visit_heed_modes(false) ? status : -1;
}

/* Returns an errno for the answer, or -1 if the sandbox cannot go on. */
static int do_errand(struct holder *holder, const struct errand *errand, struct buffer *answer)
{
    struct copies *copies = &holder->copies;
    pid_t newborn = holder->newborn;
    holder->newborn = 0;
    if (errand->kind == ERRAND_ADOPT)
        return newborn <= 1 || holder->meter.is_alone        ? ECHILD
               : copies_adopt(copies, errand->copy, newborn) ? 0
                                                             : errno;
    copies_discard(copies, newborn);
    if (errand->kind == ERRAND_ATTACH)
        return attach(holder, errand->path);
    if (!copies_activate(copies, errand->copy))
        return -1;
    switch (errand->kind) {
    case ERRAND_READ:
    case ERRAND_WRITE:
    case ERRAND_LIST:
        return visit(holder, errand, answer);
    case ERRAND_DROP:
        return !holder->meter.is_alone && copies_kill(copies) && copies_drop(copies) ? 0 : -1;
    default:
        return ENOSYS;
    }
}

static bool take_errand(struct holder *holder, struct frame *frame)
{
    struct errand errand;
    SCOPED_BUFFER struct buffer answer = {0};
    int status = errand_read(frame, &errand) ? do_errand(holder, &errand, &answer) : -1;
    if (status < 0)
        return false;
    if (errand.kind == ERRAND_WRITE)
        holder_watch_mounts(holder);
    errand_answer(&holder->link.out, status, status ? (struct slice){0} : buffer_slice(&answer));
    return channel_flush(&holder->link);
}

/* A guest can arrange to be woken, by a timer or by another of its processes. No call's limits would hold it then. */
static bool has_stayed_still(struct holder *holder, uint64_t allowed)
{
    uint64_t used = meter_cpu(&holder->meter);
    if (!holder->meter.has_run)
        return true;
    copies_stop(&holder->copies);
    enum ending excess = used + STOPPING_CPU > allowed + USUAL_STOPPING_CPU ? relay_sample(holder) : ENDING_NONE;
    /* Scratch space on the host's disk is counted from the first call, so the next one answers for it. */
    return used <= allowed && (excess == ENDING_NONE || (excess == ENDING_DISK && holder->meter.is_alone));
}

bool pause_await_call(struct holder *holder, struct launch *launch)
{
    uint64_t expiry = add_saturating(clock_now(), holder->limits.idle_timeout);
    uint64_t allowed = holder->meter.cpu + STOPPING_CPU;
    for (uint64_t interval = FIRST_CHECK; clock_now() < expiry;) {
        struct frame frame;
        enum wait_result result =
            channel_receive(&holder->link, (struct wait){smaller(expiry, clock_now() + interval), -1}, &frame);
        if (result == WAIT_DEADLINE) {
            interval = smaller(2 * interval, LONGEST_CHECK);
            if (!has_stayed_still(holder, allowed))
                return false;
        } else if (result != WAIT_READY || frame.type == FRAME_START) {
            return result == WAIT_READY && (clock_now() < holder->next_sample || has_stayed_still(holder, allowed)) &&
                   launch_read(&frame, launch);
        } else if (frame.type == FRAME_ERRAND) {
            if (!has_stayed_still(holder, allowed))
                return false;
            uint64_t before = holder->meter.cpu;
            if (!take_errand(holder, &frame))
                return false;
            /* Killing a copy takes CPU time of that copy's. */
            allowed += meter_cpu(&holder->meter) - before;
            holder->limits.ram = holder->copies.active ? holder->copies.active->ram : holder->limits.ram;
            expiry = add_saturating(clock_now(), holder->limits.idle_timeout);
        }
    }
    return false;
}
