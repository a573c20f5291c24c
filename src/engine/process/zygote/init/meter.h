/* What a sandbox's processes use, all together, by the kernel's word: a cgroup's if there is one, else that of /proc.
 */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "wire/zygote.h"

#define MAX_COUNTERS 128

struct meter {
    int proc;
    int scratch;   /* the tmpfs, whose pages are not to count as memory; or -1 */
    bool is_alone; /* `proc` is the host's, and only `guest` is the sandbox's */
    const struct order *order;
    pid_t guest;
    pid_t helper; /* a process of the init's own in the sandbox, which belongs to no copy; or 0 */

    /* Until then a new helper, or a command that it is starting, hides its descriptors as the helper does. */
    uint64_t spawning_until;

    struct slice parked; /* the ids of processes that belong to other copies */
    uint64_t parked_ram; /* the sum of their limits */
    size_t copy_count;
    uint64_t shared; /* memory that is kept in files because there is no cgroup; it need not be mapped */

    clockid_t clock;
    int status; /* the guest's, in /proc */
    struct {
        int fd;
        pid_t process;
    } counters[MAX_COUNTERS];
    size_t counter_count;
    uint64_t closed_counts;

    /* What the warm interpreter had. */
    uint64_t threads;
    uint64_t anonymous;
    uint64_t charged;
    uint64_t kills;

    /* CPU time is counted in two ways, and the one that has gone further since the last base holds. */
    uint64_t counts[2];
    uint64_t base_counts[2];
    uint64_t base_cpu;
    uint64_t highest_sum;
    uint64_t lost;
    uint64_t last_reading;
    bool has_run; /* between the last two readings of CPU time */
    uint64_t cpu;
    uint64_t peak;
    uint64_t latest; /* the memory at the last sample */
};

struct load {
    uint64_t memory;
    uint64_t threads; /* known only for a guest that is alone */
};

/* Takes the baselines, once the guest is warm. The members up to `guest` must be set. Sets errno on failure. */
MUST_CHECK bool meter_open(struct meter *meter);

/* Has the cgroup, if there is one, refuse memory beyond `bytes` on top of the warm interpreter; 0 for no bound. */
MUST_CHECK bool meter_bound(const struct meter *meter, uint64_t bytes);

/* Another copy's first process is now the guest. */
void meter_follow(struct meter *meter, pid_t guest);
bool meter_is_parked(const struct meter *meter, pid_t process);
uint64_t meter_scratch_used(const struct meter *meter);

/* CPU time counts from here. */
void meter_start(struct meter *meter);
uint64_t meter_cpu(struct meter *meter);

/* Makes the last reading the base, so that what one way has missed so far cannot hide what the other will miss. */
void meter_rebase(struct meter *meter);

/* Without a cgroup, counts the CPU time of all that this process starts, even if nobody waits for that. */
void meter_watch(struct meter *meter, pid_t process);
void meter_unwatch(struct meter *meter, pid_t process);

/* A process's own time, and that of the children that it has waited for. */
uint64_t meter_cpu_of(const struct meter *meter, pid_t process);

struct load meter_load(struct meter *meter);

/* Whether the kernel has killed a process for want of memory, since this was last asked. */
bool meter_take_kills(struct meter *meter);

struct process_name {
    char text[20];
};

/* Of one process: its share of memory, beyond a warm interpreter's; the letter of its state, or 'X'; its name. */
uint64_t meter_memory_of(const struct meter *meter, pid_t process);
char meter_state_of(const struct meter *meter, pid_t process);
struct process_name meter_name_of(const struct meter *meter, pid_t process);
bool meter_has_new_threads(const struct meter *meter);

static inline uint64_t beyond(uint64_t amount, uint64_t other)
{
    return amount - smaller(amount, other);
}

static inline bool ids_have(struct slice ids, pid_t process)
{
    for (struct frame rest = {.rest = ids}; rest.rest.length;)
        if ((pid_t)frame_take_integer(&rest, sizeof process) == process)
            return true;
    return false;
}

/* The space on the host's disks of the guest's files that have no name. */
struct unnamed_files {
    uint64_t held;   /* by a descriptor */
    uint64_t hidden; /* all that the guest has written, if it is seen to hold one in another way; else a share */
    bool is_partial; /* a process that hides its descriptors was passed over, because of `spawning_until` */
};

struct unnamed_files meter_unnamed_files(const struct meter *meter);

/* Adds the guest's own high-water mark, which no sample may have met, to `peak`. Returns the memory in use now. */
uint64_t meter_note_peak(struct meter *meter);

/* The kernel takes many milliseconds to open a first counter of CPU time. This keeps one open. */
void meter_keep_counters_ready(void);
