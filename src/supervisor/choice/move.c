#include "supervisor/choice/move.h"

#include "supervisor/choice/choice.h"

#define USE_PROCESS "use --engine process"
/* 30 to 50 ms, which is about what it costs to start the process engine. */
#define HOT_FUEL 500000000
/* With less time or CPU time, starting again could lose more than it gains. */
#define LEAST_TIME_TO_GAIN (250 * MILLISECOND)

static enum obstacle find_obstacle(const struct run *run)
{
    const struct request *request = &run->spec->request;
    if (run->move.is_for_speed)
        return OBSTACLE_NONE;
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
    return run->spec->recipe.packages || run->move.is_barred ? OBSTACLE_UNAVAILABLE : OBSTACLE_NONE;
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

static bool mentions(struct slice text, const char *word)
{
    return text.length && memmem(text.data, text.length, word, strlen(word));
}

void move_note_source(struct run *run, struct slice text)
{
    if (mentions(text, "task") && (mentions(text, "cloche") || mentions(text, "capsule")))
        run->move.may_have_tasks = true;
}

uint64_t move_hot_fuel(const struct job *job)
{
    const struct run *run = job->run;
    const struct request *request = &run->spec->request;
    bool may_move = !job->parent && !run->move.obstacle && !run->move.has_been_hot && run->engine->counts_fuel &&
                    (!request->tests || run->move.restarts_tests);
    return may_move && smaller(request->limits.timeout, request->limits.cpu) >= LEAST_TIME_TO_GAIN ? HOT_FUEL : 0;
}

void move_ask_for_speed(struct job *job)
{
    static const struct gap hot = {"the code computes for long, which the process engine does faster",
                                   .is_optional = true, .is_for_speed = true};
    struct run *run = job->run;
    if (!move_hot_fuel(job))
        return;
    run->move.has_been_hot = true;
    move_note_source(run, run->spec->source.text);
    move_note_source(run, buffer_slice(&run->spec->request.files));
    if (run->move.may_have_tasks || job->tasks || streaming_has_shown(&run->streaming) || !choice_can_move(run, &hot))
        return;
    run->move.gap = hot;
    run->move.is_due = true;
}

/* On the process engine, an object takes up to twice the memory and a file a whole page, a pool's threads are real,
 * /tmp is another file system, CPython recurses less deeply through C, and V8 bounds strings and collections. */
static bool could_be_the_engines(const struct failure *failure)
{
    static const char *const exceptions[] = {"MemoryError", "RecursionError", "OSError"};
    static const char *const phrases[] = {
        "can't start new thread", "unknown url type: https", "ENOSPC", "EXDEV", "EMFILE", "Invalid string length",
        "size exceeded",          "allocation failed",
    };
    bool is_known = failure->type == ERROR_MEMORY_LIMIT || failure->type == ERROR_CRASHED;
    for (size_t i = 0; i < COUNT_OF(exceptions); i++)
        is_known |= slice_is(buffer_slice(&failure->exception), exceptions[i]);
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        is_known |= mentions(buffer_slice(&failure->message), phrases[i]);
    return is_known;
}

/* The hint is seen only if the failure stands. On wasm, a missing module is a gap, for which the run moves to the
 * user's own Python. */
static bool review_failure(struct failure *failure)
{
    if (!could_be_the_engines(failure))
        return failure->type == ERROR_INTERNAL || slice_is(buffer_slice(&failure->exception), "ModuleNotFoundError");
    buffer_format(&failure->hint, "%sthe run failed after moving to the process engine for speed: try --engine wasm",
                  failure->hint.length ? "; " : "");
    return true;
}

void move_review(struct job *job)
{
    struct run *run = job->run;
    struct move *move = &run->move;
    struct outcome *outcome = &job->envelope->outcome;
    if (!move->is_away || run->has_lost_sandbox || outcome->failure.type == ERROR_CANCELLED)
        return;
    if (outcome->teardown == TEARDOWN_NONE) {
        move->obstacle = OBSTACLE_NONE;
        move->is_due = move->is_barred = true;
    } else if (move->is_for_speed && review_failure(&outcome->failure)) {
        move->is_due = !move->obstacle && !envelope_has_reached_out(job->envelope);
    }
}

bool move_check(struct run *run, struct error *error)
{
    return !run->move.is_due || fail(error, ERROR_CANCELLED, "the run is moving to the process engine");
}

static bool move_to(struct run *run, enum engine_name name, struct error *error)
{
    struct move *move = &run->move;
    move->is_away = name == ENGINE_PROCESS;
    move->is_for_speed = move->is_away && move->gap.is_for_speed;
    if (!choice_move(run, name, &move->gap, error) || !spec_complete(run->spec, run->engine->runs_processes, error))
        return false;
    move_reset(run);
    SCOPED_BUFFER struct buffer runtime = {0};
    return !run->entry.has_begun ||
           (runtime_describe(run, &runtime, error) &&
            run_entry_change_runtime(run->supervisor->ledger, &run->entry, run->broker.run_id, &runtime, error));
}

bool move_make(struct run *run, struct error *error)
{
    run->move.is_due = false;
    if (!run->move.is_away) {
        bool has_moved = move_to(run, ENGINE_PROCESS, error);
        if (has_moved || error->type == ERROR_CANCELLED)
            return has_moved;
        *error = (struct error){0};
        run->move.is_barred = true;
    }
    return move_to(run, ENGINE_WASM, error);
}

void move_describe(const struct run *run, struct envelope *envelope)
{
    envelope->engine = run->engine->name;
    envelope->has_fuel &= run->engine->counts_fuel;
    buffer_clear(&envelope->moved);
    if (run->move.is_away)
        buffer_append_text(&envelope->moved, run->move.gap.message);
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
