#include "engine/process/zygote/init/copies.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/listing.h"
#include "engine/process/zygote/folder.h"
#include "engine/process/zygote/init/duplicate.h"
#include "engine/process/zygote/root.h"

#define PATIENCE (5 * SECOND)
#define RETRY_PAUSE (50 * MICROSECOND)

struct name {
    char text[48];
};

static struct name parking_folder(uint64_t number, const char *place)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "copy-%" PRIu64 "%s%s", number, *place ? "/" : "", place);
    return name;
}

static bool wait_a_little(uint64_t began)
{
    nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
    errno = ETIMEDOUT;
    return clock_now() - began < PATIENCE;
}

bool copies_open(struct copies *copies, struct space *space, struct meter *meter)
{
    *copies = (struct copies){space, meter, calloc(1, sizeof *copies->active), .count = 1};
    if (copies->active)
        copies->active->guest = meter->guest;
    return copies->active;
}

static void list_active(const struct copies *copies, struct buffer *ids)
{
    SCOPED_LISTING DIR *processes = listing_open(copies->space->proc, ".");
    for (pid_t process = 0; (process = listing_next_number(processes));)
        if (process != 1 && !meter_is_parked(copies->meter, process))
            buffer_append(ids, (struct slice){(const char *)&process, sizeof process});
    ids->failed |= !processes;
}

/* Returns how many there were. */
static size_t signal_active(const struct copies *copies, int number)
{
    SCOPED_BUFFER struct buffer ids = {0};
    list_active(copies, &ids);
    for (struct frame rest = {.rest = buffer_slice(&ids)}; rest.rest.length;)
        kill((pid_t)frame_take_integer(&rest, sizeof(pid_t)), number);
    return ids.length / sizeof(pid_t) + ids.failed;
}

/* With no pid namespace the guest is one process, and -1 would mean the host's. */
static pid_t everyone(const struct copies *copies)
{
    return getpid() == 1 && !copies->meter->is_alone ? -1 : copies->meter->guest;
}

void copies_stop(const struct copies *copies)
{
    kill(everyone(copies), SIGSTOP);
}

void copies_continue(const struct copies *copies)
{
    if (copies->parked)
        signal_active(copies, SIGCONT);
    else
        kill(everyone(copies), SIGCONT);
}

/* One that has been told to stop, but has not yet, would still read what is sent to the next. */
static bool await_stop(pid_t guest)
{
    siginfo_t change = {0};
    for (uint64_t began = clock_now();
         guest && waitid(P_PID, (id_t)guest, &change, WSTOPPED | WEXITED | WNOWAIT | WNOHANG) == 0 && !change.si_pid;)
        if (!wait_a_little(began))
            return false;
    return true;
}

/* The scratch space has room for the active copy's `disk`, on top of what is parked. */
static bool recount(struct copies *copies)
{
    uint64_t used = 0;
    buffer_clear(&copies->others);
    copies->count = copies->active != NULL;
    copies->meter->parked_ram = 0;
    for (const struct copy *copy = copies->parked; copy; copy = copy->next, copies->count++) {
        buffer_append(&copies->others, buffer_slice(&copy->processes));
        used += copy->used;
        copies->meter->parked_ram += copy->ram;
    }
    copies->meter->parked = buffer_slice(&copies->others);
    copies->meter->copy_count = copies->count;
    copies->space->parked = used;
    return !copies->others.failed && space_resize(copies->space, used, copies->count);
}

/* Calls `action` on each of the guest's own entries in /sandbox, /tmp and /dev/shm, to or from a copy's shelf. */
static bool transfer(const struct copies *copies, uint64_t number, bool is_parking,
                     bool (*action)(int from, int to, const char *name))
{
    int scratch = copies->space->scratch;
    for (size_t place = 0; space_place(place); place++) {
        SCOPED_FD int shown = folder_make(scratch, slice_of(space_place(place)));
        SCOPED_FD int parked = folder_make(scratch, slice_of(parking_folder(number, space_place(place)).text));
        SCOPED_LISTING DIR *entries = listing_open(is_parking ? shown : parked, ".");
        if (shown < 0 || parked < 0 || !entries)
            return false;
        for (const char *name = NULL; (name = listing_next(entries));)
            if (!space_is_mounted_on(copies->space, place, name) &&
                !action(dirfd(entries), is_parking ? parked : shown, name))
                return false;
    }
    return true;
}

static bool move(int from, int to, const char *name)
{
    return renameat(from, name, to, name) == 0;
}

static void add_parked(struct copies *copies, struct copy *copy)
{
    copy->next = copies->parked;
    copies->parked = copy;
}

static bool park(struct copies *copies)
{
    struct copy *copy = copies->active;
    if (!copy)
        return true;
    if (!await_stop(copy->guest) || !transfer(copies, copy->number, true, move))
        return false;
    uint64_t used = meter_scratch_used(copies->meter);
    copy->used = used - smaller(used, copies->space->parked);
    list_active(copies, &copy->processes);
    add_parked(copies, copy);
    copies->active = NULL;
    return !copy->processes.failed;
}

bool copies_activate(struct copies *copies, uint64_t number)
{
    if (copies->active && copies->active->number == number)
        return true;
    if (!park(copies))
        return false;
    struct copy **link = &copies->parked;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    errno = ESRCH;
    if (!*link)
        return false;
    copies->active = *link;
    *link = copies->active->next;
    buffer_clear(&copies->active->processes);
    if (copies->active->guest)
        meter_follow(copies->meter, copies->active->guest);
    return transfer(copies, number, false, move) && recount(copies);
}

bool copies_adopt(struct copies *copies, uint64_t number, pid_t process)
{
    struct copy *copy = calloc(1, sizeof *copy);
    uint64_t before = meter_scratch_used(copies->meter);
    if (!copy || !copies->active || !await_stop(process) || !space_resize(copies->space, before, copies->count + 1) ||
        !transfer(copies, number, true, duplicate)) {
        int cause = errno;
        free(copy);
        kill(process, SIGKILL);
        folder_remove(parking_folder(number, "").text);
        errno = recount(copies) ? cause : errno;
        return false;
    }
    uint64_t after = meter_scratch_used(copies->meter);
    *copy = (struct copy){number, process, .used = after - smaller(after, before), .ram = copies->active->ram};
    buffer_append(&copy->processes, (struct slice){(const char *)&process, sizeof process});
    add_parked(copies, copy);
    return !copy->processes.failed && recount(copies);
}

/* The id may be given to another. */
static void forget(struct buffer *ids, pid_t process)
{
    for (size_t at = 0; at < ids->length; at += sizeof process)
        if (memcmp(ids->data + at, &process, sizeof process) == 0)
            memset(ids->data + at, 0, sizeof process);
}

void copies_note_death(struct copies *copies, pid_t process)
{
    forget(&copies->others, process);
    if (copies->active && copies->active->guest == process)
        copies->active->guest = 0;
    for (struct copy *copy = copies->parked; copy; copy = copy->next) {
        copy->guest = copy->guest == process ? 0 : copy->guest;
        forget(&copy->processes, process);
    }
}

void copies_discard(struct copies *copies, pid_t process)
{
    if (process > 1 && !copies->meter->is_alone && kill(process, SIGKILL) == 0 && waitpid(process, NULL, __WALL) > 0)
        copies_note_death(copies, process);
}

bool copies_kill(struct copies *copies)
{
    for (uint64_t began = clock_now(); signal_active(copies, SIGKILL);) {
        if (!wait_a_little(began))
            return false;
        for (pid_t dead = 0; (dead = waitpid(-1, NULL, WNOHANG | __WALL)) > 0;)
            copies_note_death(copies, dead);
    }
    return true;
}

bool copies_drop(struct copies *copies)
{
    struct copy *copy = copies->active;
    if (!transfer(copies, copy->number, true, move))
        return false;
    folder_remove(parking_folder(copy->number, "").text);
    buffer_free(&copy->processes);
    free(copy);
    copies->active = NULL;
    return recount(copies);
}
