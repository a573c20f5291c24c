#include "supervisor/watch.h"

#include "supervisor/verdict.h"

#define GRACE (250 * MILLISECOND)
/* For taking in the files and, with a module, for compiling it. */
#define SET_UP_TIME (10 * SECOND)
#define MODULE_SET_UP_TIME (60 * SECOND)
/* How often the sandboxes of a tree add their CPU time to its total. */
#define TREE_TICK (20 * MILLISECOND)
/* A run that is parked just short of its deadline comes no nearer to it. */
#define PARKED_TICK (2 * MILLISECOND)

struct watch watch_make(struct job *job, uint64_t timeout)
{
    uint64_t deadline = run_now(job->run) + (job->launch.module.length ? MODULE_SET_UP_TIME : SET_UP_TIME);
    return (struct watch){job, .timeout = timeout, .deadline = deadline, .reader_time = job->run->reader_time,
                          .next_cpu_check = NEVER};
}

/* A live sandbox is first interrupted, and given time to answer. */
static uint64_t grace(const struct watch *watch)
{
    return GRACE + (watch->job->launch.idle_timeout ? INTERRUPT_GRACE : 0);
}

static uint64_t cpu_clock(const struct watch *watch)
{
    return watch->job->run->engine->cpu_clock(watch->container);
}

void watch_start(struct watch *watch)
{
    struct job *job = watch->job;
    watch->is_counting = true;
    watch->must_call_time = job->run->broker.park.may_park;
    watch->deadline = run_now(job->run) + (job->launch.rerun_time ? job->launch.rerun_time : watch->timeout);
    watch->cpu_start = cpu_clock(watch);
    watch->next_cpu_check = clock_now() + TREE_TICK;
}

void watch_hurry(struct watch *watch)
{
    watch->deadline = smaller(watch->deadline, run_now(watch->job->run));
}

void watch_enter_task(struct watch *watch)
{
    watch->deadline = smaller(watch->deadline, run_now(watch->job->run) + watch->timeout);
}

void watch_wind_down(struct watch *watch)
{
    watch->deadline = larger(watch->deadline, run_now(watch->job->run) + SET_UP_TIME);
    watch->is_counting = watch->must_call_time = false;
    watch->next_cpu_check = NEVER;
}

/* While a slow reader holds this thread, the init's word that it ended in time waits unread. */
uint64_t watch_deadline_for_calls(const struct watch *watch)
{
    return watch->deadline + (watch->job->run->reader_time - watch->reader_time);
}

uint64_t watch_next_check(const struct watch *watch)
{
    struct run *run = watch->job->run;
    uint64_t due = run_wall_time(run, watch_deadline_for_calls(watch) + (watch->must_call_time ? 0 : grace(watch)));
    if (run->broker.park.may_park)
        due = larger(due, clock_now() + PARKED_TICK);
    return smaller(due, watch->next_cpu_check);
}

static void charge(struct watch *watch, uint64_t used)
{
    watch->job->run->cpu_spent += used - smaller(used, watch->cpu_charged);
    watch->cpu_charged = larger(used, watch->cpu_charged);
}

uint64_t watch_cpu_used(const struct watch *watch)
{
    uint64_t clock = watch->is_counting ? cpu_clock(watch) : 0;
    return clock - smaller(clock, watch->cpu_start);
}

bool watch_check(struct watch *watch, struct error *error)
{
    struct job *job = watch->job;
    struct run *run = job->run;
    uint64_t now = clock_now();
    uint64_t run_time = run->broker.park.may_park ? run_now(run) : now;
    if (run_time >= watch_deadline_for_calls(watch) + grace(watch))
        return verdict_on_limit(job, ENDING_TIMEOUT, error);
    if (watch->must_call_time && run_time >= watch_deadline_for_calls(watch)) {
        watch->must_call_time = false;
        if (!run->engine->send(watch->container, FRAME_TIME_UP, (struct slice){0}))
            return verdict_on_limit(job, ENDING_TIMEOUT, error);
    }
    if (now >= watch->next_cpu_check) {
        charge(watch, watch_cpu_used(watch));
        uint64_t left = run->cpu + GRACE - smaller(run->cpu, run->cpu_spent);
        watch->next_cpu_check = now + (job->tasks ? TREE_TICK : smaller(left, GRACE));
    }
    /* Alone, the init is about to stop the code itself. */
    uint64_t spent = run->cpu_spent;
    bool is_alone = spent == watch->cpu_charged;
    return !watch->is_counting || spent < run->cpu + (is_alone ? grace(watch) : 0) ||
           verdict_on_limit(job, ENDING_CPU, error);
}

uint64_t watch_finish(struct watch *watch, const struct report *report)
{
    uint64_t used = report ? report->cpu : larger(watch_cpu_used(watch), watch->cpu_charged);
    charge(watch, used);
    return used;
}
