/* Finds a budget for every bit of a live machine's CPU time, by QEMU's own clock.
 *
 * The sandbox's init keeps `cpu` and `total_cpu` exactly, but the machine may lie. From outside, the time of a call
 * cannot be told from that of whatever runs beside it. So each thing under way is granted what it could honestly use,
 * and the machine as a whole is held to the sum. This only counts: the caller reads the clocks, and holds a lock. */
#pragma once

#include "base/clock.h"
#include "base/scope.h"
#include "wire/stream.h"

struct cpu_budget {
    uint64_t counted_cpu; /* QEMU's clock, and the wall's, at the last count */
    uint64_t counted_at;
    bool has_background;
    size_t processes; /* those that only total_cpu pays for */

    /* In the order in which they pay. */
    uint64_t granted; /* what is left of `open_grants` */
    uint64_t upkeep;  /* for the machine's own work. It refills with time. */
    uint64_t total;   /* what is left of total_cpu */
    uint64_t grace;   /* for ending the processes, once that is spent */

    uint64_t open_grants;
    bool is_in_call;
    uint64_t call_grant;
    bool is_shared;      /* something else has been under way during this call */
    uint64_t call_clock; /* all that has been charged to calls */

    bool is_spent;     /* total_cpu is: the machine is to be told */
    bool is_overdrawn; /* the machine is to be killed */
};

/* `cpu` is QEMU's clock. The first call is taken to be under way. */
struct cpu_budget cpu_budget_make(uint64_t total_cpu, bool has_background, uint64_t cpu, uint64_t now);

/* Pays for the time since the last count. It must come before each of the functions below. */
void cpu_budget_count(struct cpu_budget *budget, uint64_t cpu, uint64_t now);

/* How long the next count can wait. */
uint64_t cpu_budget_patience(const struct cpu_budget *budget);

/* A call on the main link, which the supervisor holds to `cpu` by `call_clock`. */
void cpu_budget_begin_call(struct cpu_budget *budget, uint64_t cpu);
void cpu_budget_end_call(struct cpu_budget *budget);

/* The grant for a stream, which is 0 for a process that has no limit of its own. */
uint64_t cpu_budget_grant_for(const struct stream_header *header);
void cpu_budget_open(struct cpu_budget *budget, uint64_t grant);
void cpu_budget_close(struct cpu_budget *budget, uint64_t grant);

/* Traffic renews a stream's grant, since carrying it is work that no limit inside counts. */
void cpu_budget_move(struct cpu_budget *budget, uint64_t grant, size_t size, bool is_from_host);
