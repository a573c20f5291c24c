#include <signal.h>
#include <sys/resource.h>

#include "base/listing.h"
#include "engine/process/zygote/init/init.h"
#include "model/units.h"

/* A sandbox that is allowed more processes than usual is for larger work, so each may open more files too. */
#define FDS_PER_PROCESS 16
#define LEAST_GUEST_FDS 1024
#define MOST_GUEST_FDS 65536
/* By how much the processes' own clocks may be ahead of the meter. */
#define CPU_LEAD (30 * MILLISECOND)
/* How long after a kill for memory a process may fail because of it. */
#define BLAMING_TIME (3 * SECOND)
/* Memory can outlast its process for a moment. */
#define MOST_VAIN_SAMPLES 20

static bool lower_limit(pid_t process, __rlimit_resource_t resource, uint64_t soft, uint64_t hard)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit = (struct rlimit){smaller(soft, limit.rlim_max), smaller(hard, limit.rlim_max)};
    return prlimit(process, resource, &limit, NULL) == 0;
}

bool limits_apply(const struct init *init, pid_t process)
{
    uint64_t files = larger(LEAST_GUEST_FDS, smaller(init->settings.max_processes * FDS_PER_PROCESS, MOST_GUEST_FDS));
    /* The helper takes nothing from max_processes. */
    uint64_t tasks = init->most_tasks + (init->meter.helper != 0);
    return lower_limit(process, RLIMIT_NOFILE, files, files) &&
           (init->meter.is_alone || lower_limit(process, RLIMIT_NPROC, tasks, init->most_tasks + init_is_live(init)));
}

void limits_spend_total_cpu(struct init *init)
{
    if (init->cpu.is_spent)
        return;
    init->cpu.is_spent = true;
    init->cpu.has_leftovers = init->settings.background;
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));)
        stream->ending = stream->role == ROLE_SPAWNED ? ENDING_TOTAL_CPU : stream->ending;
    deaths_kill(init, KILL_SPAWNED | KILL_IN_EVERY_COPY);
    if (init->settings.background)
        relay_tell(init, "the sandbox has used its total_cpu of %s, so nothing runs between its calls any more",
                   units_show_duration(init->settings.total_cpu).text);
}

/* Who pays for what no stream owns: the run; or an exec, if nothing else keeps the sandbox awake; or `total_cpu`. */
static uint64_t *find_payer(struct init *init, size_t *stream_count)
{
    struct stream *exec = NULL;
    bool has_spawned = false;
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));) {
        ++*stream_count;
        exec = stream->role == ROLE_EXEC ? stream : exec;
        has_spawned |= stream->role == ROLE_SPAWNED;
    }
    if (init->state == INIT_IN_CALL)
        return &init->call.report.cpu;
    return exec && !has_spawned && !init_runs_background(init) ? &exec->cpu : &init->cpu.outside_calls;
}

void limits_charge(struct init *init)
{
    struct cpu_account *account = &init->cpu;
    size_t stream_count = 0;
    uint64_t *payer = find_payer(init, &stream_count);
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));) {
        if (stream->type->sample && (stream_count > 1 || payer != &stream->cpu))
            stream->type->sample(init, stream);
        uint64_t more = beyond(stream->own_cpu, stream->cpu);
        stream->cpu += more;
        account->charged += more;
        account->outside_calls += stream->role == ROLE_SPAWNED ? more : 0;
    }
    uint64_t total = meter_cpu(&init->meter);
    *payer += beyond(total, account->charged);
    account->charged = smaller(larger(account->charged, total), total + CPU_LEAD);
    if (init->settings.total_cpu && account->outside_calls >= init->settings.total_cpu)
        limits_spend_total_cpu(init);
}

/* The whole copy may have the most that its last run, or any of its processes, was given. */
static uint64_t whole_ram(const struct init *init)
{
    uint64_t ram = init->copies.active ? init->copies.active->ram : 0;
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));)
        ram = larger(ram, stream_is_active(init, stream) ? stream->ram : 0);
    return ram;
}

void limits_show_usage(struct init *init)
{
    usage_update(&init->space.usage, whole_ram(init), init->meter.latest, init->meter.cpu);
}

/* A cgroup refuses a bound that is below what it holds. The old one then stays, and samples keep the limit. */
bool limits_bound(struct init *init)
{
    uint64_t bound = whole_ram(init) + init->meter.parked_ram + init->settings.disk * init->copies.count;
    if (bound != init->bound && !meter_bound(&init->meter, bound))
        return false;
    init->bound = bound;
    return true;
}

bool limits_blame_kernel(struct init *init)
{
    if (meter_take_kills(&init->meter)) {
        init->kernel_blamed_until = clock_now() + BLAMING_TIME;
        if (init->state == INIT_IN_CALL && init->copies.active->guest)
            relay_tell(init, "a process was killed: the sandbox needed more than its ram of %s",
                       units_show_size(whole_ram(init)).text);
    }
    return clock_now() < init->kernel_blamed_until;
}

void limits_blame_memory(struct stream *stream)
{
    stream->ending = ENDING_MEMORY;
    stream->blamed_until = stream->role == ROLE_SPAWNED ? clock_now() + BLAMING_TIME : NEVER;
}

struct consumer {
    pid_t process;
    uint64_t memory;
    struct stream *owner; /* NULL for the interpreter, and what it has started */
};

static int by_falling_memory(const void *a, const void *b)
{
    uint64_t first = ((const struct consumer *)a)->memory;
    uint64_t second = ((const struct consumer *)b)->memory;
    return (first < second) - (first > second);
}

struct consumers {
    struct consumer *all;
    size_t count;
};

static struct consumers list_consumers(struct init *init, struct buffer *room)
{
    SCOPED_LISTING DIR *processes = listing_open(init->space.proc, ".");
    for (pid_t process = 0; (process = listing_next_number(processes));) {
        if (process == 1 || process == init->meter.helper || meter_is_parked(&init->meter, process))
            continue;
        struct consumer consumer = {process, meter_memory_of(&init->meter, process), streams_find_owner(init, process)};
        if (consumer.memory || process == init->meter.guest)
            buffer_append(room, (struct slice){(const char *)&consumer, sizeof consumer});
    }
    struct consumers consumers = {(struct consumer *)room->data, room->length / sizeof(struct consumer)};
    if (consumers.count)
        qsort(consumers.all, consumers.count, sizeof *consumers.all, by_falling_memory);
    return consumers;
}

static void kill_consumer(struct init *init, const struct consumer *consumer, uint64_t ram)
{
    if (consumer->process == init->copies.active->guest) {
        interpreter_stop(init, ENDING_MEMORY);
        return;
    }
    if (consumer->owner) {
        limits_blame_memory(consumer->owner);
    } else {
        relay_tell(init, "process %d (%s) was killed: it was the largest when the sandbox went over its ram of %s",
                   consumer->process, meter_name_of(&init->meter, consumer->process).text, units_show_size(ram).text);
    }
    kill(consumer->process, SIGKILL);
}

/* Kills the largest of the whole copy, or of one owner, until `used` is within `ram`. Returns whether it killed any. */
static bool relieve(struct init *init, struct consumers consumers, bool is_whole, const struct stream *owner,
                    uint64_t used, uint64_t ram)
{
    pid_t largest = 0;
    for (const struct consumer *next = consumers.all; next < consumers.all + consumers.count && used > ram; next++) {
        if (!is_whole && next->owner != owner)
            continue;
        bool is_interpreter = next->process == init->copies.active->guest;
        /* Memory that no process shows, such as a socket's, may go with those that have been killed. */
        if (is_interpreter && largest)
            break;
        kill_consumer(init, next, ram);
        if (is_interpreter)
            return true;
        largest = largest ? largest : next->process;
        used = beyond(used, next->memory);
    }
    if (largest)
        deaths_await(largest);
    return largest;
}

static bool relieve_part(struct init *init, struct consumers consumers, const struct stream *owner, uint64_t ram)
{
    uint64_t used = 0;
    for (size_t i = 0; i < consumers.count; i++)
        used += consumers.all[i].owner == owner ? consumers.all[i].memory : 0;
    return relieve(init, consumers, false, owner, used, ram);
}

/* An operation that was given less than the whole copy may have is held to that by its own processes. */
static void keep_ram(struct init *init, uint64_t memory)
{
    uint64_t whole = whole_ram(init);
    uint64_t least = init->state == INIT_IN_CALL ? init->call.limits.ram : whole;
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));) {
        least = smaller(least, stream->ram);
        stream->peak = larger(stream->peak, smaller(memory, stream->ram));
        if (stream->ending == ENDING_MEMORY && clock_now() > stream->blamed_until)
            stream->ending = ENDING_NONE;
    }
    if (memory <= least || !init->copies.active)
        return;
    SCOPED_BUFFER struct buffer room = {0};
    struct consumers consumers = list_consumers(init, &room);
    if (memory > whole) {
        /* What outlives every process, or is another copy's, can be freed only with the sandbox. */
        if (!relieve(init, consumers, true, NULL, memory, whole) && ++init->vain_samples > MOST_VAIN_SAMPLES)
            init->is_over = true;
        return;
    }
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));)
        if (stream->ram < memory && relieve_part(init, consumers, stream, stream->ram))
            return;
    if (init->state == INIT_IN_CALL && init->call.limits.ram < memory)
        relieve_part(init, consumers, NULL, init->call.limits.ram);
}

static uint64_t mounts_limit(const struct init *init)
{
    return beyond(init->settings.disk, init->mounts_spent);
}

bool limits_watch_view(struct init *init, size_t view)
{
    const struct order *order = init->space.order;
    for (size_t i = 0; !(init->watched_views >> view & 1) && i < order->mount_count; i++) {
        if (view >= order->mounts[i].view_count)
            continue;
        errno = EMFILE;
        if (init->growth.count == COUNT_OF(init->growth.places))
            return false;
        growth_watch(&init->growth, init->space.views.mounts[i].uppers[view], init_is_live(init));
        init->mounts_spent += view ? 0 : order->mounts[i].spent;
    }
    init->watched_views |= 1U << view;
    return true;
}

uint64_t limits_disk_room(struct init *init)
{
    return beyond(mounts_limit(init), growth_measure(&init->growth, &init->meter, mounts_limit(init)));
}

/* At once, and not as the call ends: what it wrote meanwhile would be held against the next interpreter. */
static void stop_writer(struct init *init)
{
    interpreter_stop(init, ENDING_DISK);
    pid_t guest = init->copies.active ? init->copies.active->guest : 0;
    if (init_is_live(init) && !init->meter.is_alone && guest && kill(guest, SIGKILL) == 0)
        deaths_await(guest);
}

/* Nothing tells who wrote it. What is there is then tolerated, so that a later call can remove it. */
bool limits_check_disk(struct init *init)
{
    const struct report *report = &init->call.report;
    if (!growth_exceeds(&init->growth, &init->meter, mounts_limit(init)))
        return true;
    for (struct stream *stream = NULL; (stream = streams_next_running(&init->streams, stream));)
        stream->ending = stream_is_active(init, stream) ? ENDING_DISK : stream->ending;
    bool has_killed = init_is_live(init) && deaths_kill(init, KILL_EXECS | KILL_SPAWNED | KILL_OTHERS);
    bool is_blamed = has_killed || (init->copies.active && state_has_processes(init, init->copies.active));
    if (init->state == INIT_IN_CALL && report->ending == ENDING_FINISHED)
        init->call.report.ending = ENDING_DISK;
    else if (init->state == INIT_IN_CALL ? !report->is_kept : !is_blamed)
        stop_writer(init);
    if (init_is_live(init) && !growth_tolerate(&init->growth, &init->meter, mounts_limit(init)))
        init->is_over = true;
    return false;
}

void limits_sample(struct init *init)
{
    init->meter.shared = usage_shared_memory(&init->space.usage);
    struct load load = meter_load(&init->meter);
    init->next_sample = clock_now() + BUSY_TICK;
    if (init_is_live(init) && !init->meter.is_alone) {
        init->vain_samples = load.memory > whole_ram(init) ? init->vain_samples : 0;
        limits_blame_kernel(init);
        keep_ram(init, load.memory);
    } else if (load.memory > init->call.limits.ram || meter_take_kills(&init->meter)) {
        interpreter_stop(init, ENDING_MEMORY);
    } else if (load.threads >= init->settings.max_processes + init->meter.threads) {
        interpreter_stop(init, ENDING_PROCESSES);
    }
    limits_check_disk(init);
}
