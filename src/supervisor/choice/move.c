#include "supervisor/choice/move.h"

#include "supervisor/choice/choice.h"

#define USE_PROCESS "use --engine process"

static enum obstacle find_obstacle(const struct run *run)
{
    const struct request *request = &run->spec->request;
    if (!run->engine->reports_gaps || language_is_module(run->spec->source.language))
        return OBSTACLE_ENGINE;
    if (!policy_allows_engine(run->broker.policy, ENGINE_PROCESS))
        return OBSTACLE_POLICY;
    if (request->limits.fuel)
        return OBSTACLE_COMPUTE;
    if (request->record)
        return OBSTACLE_RECORD;
    if (run->sandbox)
        return OBSTACLE_LIVE;
    if (run->options->plan)
        return OBSTACLE_PLAN;
    if (request->engine != ENGINE_AUTO)
        return OBSTACLE_ENGINE;
    if (request->seeded)
        return OBSTACLE_SEED;
    /* A run with packages is on wasm only for want of the other. */
    return run->spec->recipe.packages ? OBSTACLE_UNAVAILABLE : OBSTACLE_NONE;
}

void move_reset(struct run *run)
{
    run->move.obstacle = find_obstacle(run);
    run->move.is_due = false;
}

void move_forbid(struct run *run, enum obstacle obstacle)
{
    atomic_compare_exchange_strong(&run->move.obstacle, &(enum obstacle){OBSTACLE_NONE}, obstacle);
}

bool move_ask(struct job *job, const struct gap *gap)
{
    struct run *run = job->run;
    /* Such a run may yet succeed where it is. So it must not be stopped for a move that another task, or output that
     * does not repeat, could then prevent. */
    if (gap->is_optional && (job->tasks || streaming_has_shown(&run->streaming)))
        return false;
    if (!run->move.obstacle && !choice_can_move(run, gap))
        move_forbid(run, OBSTACLE_UNAVAILABLE);
    if (run->move.obstacle)
        return false;
    if (!atomic_exchange(&run->move.is_due, true))
        run->move.gap = *gap;
    return true;
}

bool move_check(struct run *run, struct error *error)
{
    return !run->move.is_due || fail(error, ERROR_CANCELLED, "the run is moving to the process engine");
}

bool move_to(struct run *run, enum engine_name name, struct error *error)
{
    if (!choice_move(run, name, &run->move.gap, error) || !spec_complete(run->spec, run->engine->runs_processes, error))
        return false;
    SCOPED_BUFFER struct buffer runtime = {0};
    return !run->entry.has_begun ||
           (runtime_describe(run, &runtime, error) &&
            run_entry_change_runtime(run->supervisor->ledger, &run->entry, run->broker.run_id, &runtime, error));
}

const char *move_hint(const struct run *run)
{
    static const char *const hints[] = {
        [OBSTACLE_NONE] = USE_PROCESS,
        [OBSTACLE_ENGINE] = USE_PROCESS,
        [OBSTACLE_POLICY] = "it needs the process engine: add \"process\" to engines in the policy",
        [OBSTACLE_PLAN] = "a plan keeps the engine that was approved: make it again with --engine process",
        [OBSTACLE_LIVE] = "open the sandbox with the process engine",
        [OBSTACLE_COMPUTE] = "only wasm counts compute: leave that out, and " USE_PROCESS " with --cpu",
        [OBSTACLE_SEED] = "a run with a seed keeps its engine: " USE_PROCESS,
        [OBSTACLE_RECORD] = "only wasm records a run: leave out --record, and " USE_PROCESS,
        [OBSTACLE_UNAVAILABLE] = "it needs the process engine, which cannot take this run: --engine process says why",
        [OBSTACLE_CALL] = "the run had already called a tool or a host, so it could not start again: " USE_PROCESS,
        [OBSTACLE_WRITE] = "the run had already written to a mount, so it could not start again: " USE_PROCESS,
        [OBSTACLE_OUTPUT] = "the run had already shown output that did not repeat when it started again: " USE_PROCESS,
    };
    return hints[run->move.obstacle];
}
