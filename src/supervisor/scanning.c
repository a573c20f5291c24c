#include "supervisor/scanning.h"

#include "supervisor/run.h"

/* A short timeout is meant for the code, not for its scanner. */
#define LEAST_SCAN_TIME (10 * SECOND)

bool scanning_sees_any(struct slice text, const char *const *words, size_t count)
{
    for (size_t i = 0; text.length && i < count; i++)
        if (memmem(text.data, text.length, words[i], strlen(words[i])))
            return true;
    return false;
}

/* Those from which the run is likely to get its own. A sensitive run's source is shown to none that guests have used.
 */
static struct pool *find_workers(const struct run *run, enum language language)
{
    const struct request *request = &run->spec->request;
    const struct supervisor *supervisor = run->supervisor;
    bool is_likely = (request->engine == ENGINE_AUTO || request->engine == ENGINE_WASM) && !run->sandbox &&
                     !request->packages && !request->python.length &&
                     policy_allows_engine(run->broker.policy, ENGINE_WASM);
    return is_likely && !run_is_sensitive(run) && !run->broker.policy->needs_plans
               ? supervisor->engines[ENGINE_WASM]->find_scanners(supervisor->engine_states[ENGINE_WASM], language)
               : NULL;
}

bool scanning_run(struct run *run, enum language language, struct scan *scan, struct findings *findings,
                  struct error *error)
{
    const struct request *request = &run->spec->request;
    scan->workers = find_workers(run, language);
    scan->allow_weaker = request->allow_weaker;
    scan->wait = (struct wait){add_saturating(clock_now(), larger(request->limits.timeout, LEAST_SCAN_TIME)),
                               run->options->cancel};
    /* So that the two start side by side. */
    if (run->spec->source.language == LANGUAGE_TYPESCRIPT)
        pool_warm(&run->supervisor->compilers);
    return scan_run(&run->supervisor->scanners, scan, findings, error);
}

/* It only picks the helper, so a wrong guess costs a little time. */
static enum language guess_language(struct slice text)
{
    text = slice_trim(text);
    if (slice_starts(text, "```j") || slice_starts(text, "```t") || slice_starts(text, "#!/usr/bin/env node"))
        return LANGUAGE_JAVASCRIPT;
    return slice_starts(text, "```py") || slice_starts(text, "```\n") || slice_starts(text, "#!/usr/bin/env python")
               ? LANGUAGE_PYTHON
               : LANGUAGE_UNKNOWN;
}

bool scanning_outline(void *context, struct slice text, struct outline *outline, struct error *error)
{
    struct run *run = context;
    enum language language = run->spec->source.language;
    struct scan scan = {{SCAN_OUTLINE, .name = slice_of("the code"), .text = text}};
    struct findings findings;
    if (!scanning_run(run, language ? language : guess_language(text), &scan, &findings, error))
        return false;
    *outline = findings.outline;
    return true;
}
