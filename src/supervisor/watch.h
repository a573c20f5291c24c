/* An attempt's time limits, by the supervisor's own clocks.
 *
 * The init keeps them itself, to a fraction of a millisecond. The supervisor does not rely on that: it kills an
 * init that overruns. It alone can hold the CPU time of a whole tree of tasks.
 *
 * Only the supervisor knows when a run is parked. So it keeps the timeout of one that may be, and tells the init when
 * that is up. */
#pragma once

#include "supervisor/job.h"

struct watch {
    struct job *job;
    struct container *container;
    uint64_t timeout;
    bool is_counting;
    bool must_call_time;  /* the init has no deadline, and has not been told that its time is up */
    uint64_t deadline;    /* the limit itself, on run_now(); the kill comes a little later */
    uint64_t reader_time; /* the run's, when the deadline was set */
    uint64_t cpu_start;
    uint64_t cpu_charged;
    uint64_t next_cpu_check;
};

/* Until watch_start(), it bounds only the setting up. */
struct watch watch_make(struct job *job, uint64_t timeout);
void watch_start(struct watch *watch);

/* A live sandbox has been interrupted, and has only the grace left. */
void watch_hurry(struct watch *watch);

/* The rerun of the top level is over, and the task's own timeout counts from here. */
void watch_enter_task(struct watch *watch);

/* The code has ended, and its files are coming. */
void watch_wind_down(struct watch *watch);

/* The first is on clock_now(), and the second on run_now(). */
uint64_t watch_next_check(const struct watch *watch);
uint64_t watch_deadline_for_calls(const struct watch *watch);

/* False, with the limit's error, if the sandbox is to be killed. */
MUST_CHECK bool watch_check(struct watch *watch, struct error *error);

/* Returns the CPU time used: by the init's report, if there is one. */
uint64_t watch_finish(struct watch *watch, const struct report *report);

/* By the kernel's word, since the limits began to count. */
uint64_t watch_cpu_used(const struct watch *watch);
