#include "supervisor/verdict.h"

#include <inttypes.h>

#include "model/units.h"

static struct slice name_of(const struct job *job)
{
    return job->parent ? slice_of(job->envelope->task_name) : job->run->spec->source.name;
}

bool verdict_on_limit(const struct job *job, enum ending ending, struct error *error)
{
    const struct launch *limits = &job->launch;
    bool is_own_timeout = job->parent && job_time_left(job) > MILLISECOND;
    struct slice name = name_of(job);
    switch (ending) {
    case ENDING_TIMEOUT:
        fail(error, ERROR_TIMEOUT, "%.*s ran for more than %s and was stopped", SHOWN(name),
             units_show_duration(is_own_timeout ? limits->timeout : job->run->timeout).text);
        return with_hint(error, is_own_timeout ? "raise the task's own timeout" : "raise the limit with --timeout");
    case ENDING_CPU:
        fail(error, ERROR_CPU_LIMIT, "%.*s used more than %s of CPU and was stopped", SHOWN(name),
             units_show_duration(job->run->cpu).text);
        return with_hint(error, "raise the limit with --cpu");
    case ENDING_TOTAL_CPU:
        fail(error, ERROR_CPU_LIMIT, "%.*s was stopped: the sandbox has used its total_cpu of %s outside its calls",
             SHOWN(name), units_show_duration(limits->total_cpu).text);
        return with_hint(error, "open a sandbox with a higher limit, by --total-cpu");
    case ENDING_FUEL:
        fail(error, ERROR_FUEL_EXHAUSTED, "%.*s burnt all %" PRIu64 " units of fuel and was stopped", SHOWN(name),
             limits->fuel);
        return with_hint(error, "raise the limit with --compute");
    case ENDING_MEMORY:
        fail(error, ERROR_MEMORY_LIMIT, "%.*s needed more than %s of memory and was stopped", SHOWN(name),
             units_show_size(limits->ram).text);
        return with_hint(error, "raise the limit with --ram");
    case ENDING_INTERRUPTED:
        return fail(error, ERROR_CANCELLED, "the call was cancelled");
    case ENDING_DISK:
        fail(error, ERROR_TASK, "%.*s wrote more than %s and was stopped", SHOWN(name),
             units_show_size(limits->disk).text);
        return with_hint(error, "raise the limit with --disk");
    case ENDING_PROCESSES:
        fail(error, ERROR_TASK, "%.*s had more than %" PRIu64 " threads and was stopped", SHOWN(name),
             limits->max_processes);
        return with_hint(error, "raise the limit with --max-processes");
    default:
        fail(error, ERROR_RESULT_LIMIT, "%.*s left more in output/ than the limit of disk, 256 MB or %d files",
             SHOWN(name), MAX_FILES_COUNT);
        return with_hint(error, "leave fewer or smaller files there");
    }
}

static void judge_exit(const struct job *job, uint32_t status, bool entry_due, struct error *error)
{
    if (status)
        fail(error, ERROR_TASK, "%.*s exited with status %" PRIu32, SHOWN(name_of(job)), status);
    else if (entry_due)
        fail(error, ERROR_TASK, "%.*s exited before its entry returned", SHOWN(name_of(job)));
}

/* The runner knows where memory ran out, but not what the limit was. */
static void name_memory_limit(const struct job *job, struct failure *failure)
{
    struct error error;
    verdict_on_limit(job, ENDING_MEMORY, &error);
    buffer_clear(&failure->message);
    buffer_clear(&failure->hint);
    buffer_append_text(&failure->message, error.message);
    buffer_append_text(&failure->hint, error.hint);
}

void verdict_on_report(const struct job *job, const struct report *report, const struct claims *claims,
                       struct outcome *outcome)
{
    int length = (int)smaller(report->detail.length, 400);
    const char *detail = report->detail.data;
    struct error error = {0};
    /* Rust's runner can end only by exiting. */
    bool has_finished =
        report->ending == ENDING_FINISHED || (report->ending == ENDING_EXITED && report->exit_status == 0 &&
                                              job->run->spec->source.language == LANGUAGE_RUST);
    if (has_finished && claims->answered) {
        if (outcome->failure.type == ERROR_MEMORY_LIMIT)
            name_memory_limit(job, &outcome->failure);
        return;
    }
    outcome->ended = ENDED_KILLED;
    switch (report->ending) {
    case ENDING_EXITED:
        outcome->ended = ENDED_EXITED;
        outcome->exit_code = report->exit_status;
        /* A module has no runner: it may send a result, and then exits like any program. */
        if (report->exit_status == 0 && claims->answered)
            return;
        judge_exit(job, report->exit_status, claims->entry_due, &error);
        break;
    case ENDING_FINISHED:
        fail(&error, ERROR_CRASHED, "%.*s ended without an answer", SHOWN(name_of(job)));
        break;
    case ENDING_TRAPPED:
        fail(&error, ERROR_CRASHED, "%.*s crashed: %.*s", SHOWN(name_of(job)), length, detail);
        break;
    case ENDING_REJECTED:
    case ENDING_NO_ENTRY:
        outcome->ended = ENDED_RAISED;
        outcome->exit_code = 1;
        fail(&error, report->ending == ENDING_REJECTED ? ERROR_SYNTAX : ERROR_TASK, "%.*s", length, detail);
        break;
    case ENDING_BROKE_RULE:
        fail(&error, ERROR_TASK, "%.*s", length, detail);
        break;
    case ENDING_LOST:
        fail(&error, ERROR_SANDBOX_GONE, "the sandbox lost its interpreter between calls: %.*s", length, detail);
        error_set_hint(&error, "its files are still there: restart it for a new interpreter, or restore a snapshot");
        break;
    case ENDING_FAULT:
        fail(&error, ERROR_INTERNAL, "the sandbox's init failed: %.*s", length, detail);
        break;
    default:
        verdict_on_limit(job, report->ending, &error);
    }
    (report->is_kept ? outcome_stop : outcome_fail)(outcome, &error);
}
