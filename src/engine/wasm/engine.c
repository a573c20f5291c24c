/* The supervisor's side of the wasm engine: a pool of workers for each kind of guest and set of packages. */
#include <signal.h>

#include "confine/pool.h"
#include "engine/engine.h"
#include "engine/wasm/set_pools.h"
#include "model/units.h"
#include "packages/packages.h"

#define MAX_RAM (4 * GIGABYTE)
#define MAX_UNREAD (256 * MEGABYTE)
#define LIMITS                                                                                                         \
    "{\"timeout\":\"exact\",\"cpu\":\"exact\",\"compute\":\"exact\",\"ram\":\"exact\",\"disk\":\"exact\","             \
    "\"max_output\":\"exact\",\"max_processes\":\"exact\"}"

enum kind {
    KIND_PYTHON,
    KIND_JAVASCRIPT,
    KIND_MODULE,
    KIND_RUST,
    KIND_COUNT,
};

struct engine_state {
    struct pool pools[KIND_COUNT];
    struct set_pools set_pools;
};

struct container {
    struct engine_state *state;
    struct pool *pool;
    struct helper *worker;
    bool compiles; /* the worker has been sent a module */
    bool serves_once;
    bool heard_from;
    bool has_started; /* the latest call has */
    bool is_dropping;
    bool is_destroyed; /* by the worker's word, and it is fit for another */
    size_t launch_size;
};

static struct pool *borrow_pool(struct engine_state *state, const struct recipe *recipe, struct error *error)
{
    if (recipe->packages && (recipe->language != LANGUAGE_PYTHON || recipe->packages->pack.length == 0)) {
        fail(error, ERROR_INVALID_REQUEST, "the wasm engine has packages only for Python, and only pure ones");
        return NULL;
    }
    if (recipe->packages)
        return set_pools_borrow(&state->set_pools, recipe->packages->pack.data, error);
    if (recipe->language == LANGUAGE_PYTHON)
        return &state->pools[KIND_PYTHON];
    if (recipe->language == LANGUAGE_RUST)
        return &state->pools[KIND_RUST];
    return &state->pools[recipe->language == LANGUAGE_WASM ? KIND_MODULE : KIND_JAVASCRIPT];
}

static void return_pool(struct engine_state *state, struct pool *pool)
{
    for (size_t kind = 0; kind < KIND_COUNT; kind++)
        if (pool == &state->pools[kind])
            return;
    set_pools_return(&state->set_pools, pool);
}

static struct engine_state *wasm_open(const char *folder)
{
    static const char *const kinds[KIND_COUNT] = {"python", "javascript", "wasm", "rust"};
    struct engine_state *state = malloc(sizeof *state);
    if (!state)
        return NULL;
    for (size_t kind = 0; kind < KIND_COUNT; kind++)
        pool_init(&state->pools[kind], folder, WORKER_PROGRAM, kinds[kind]);
    set_pools_init(&state->set_pools, folder);
    return state;
}

static void wasm_close(struct engine_state *state)
{
    for (size_t kind = 0; kind < KIND_COUNT; kind++)
        pool_destroy(&state->pools[kind]);
    set_pools_destroy(&state->set_pools);
    free(state);
}

static bool wasm_accepts(enum language language, const struct limits *limits, struct error *error)
{
    if (language == LANGUAGE_SHELL) {
        fail(error, ERROR_INVALID_REQUEST, "the wasm engine has no shell");
        return with_hint(error, "use --engine process");
    }
    if (limits->ram <= MAX_RAM)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "ram is %s, but a wasm sandbox can address only 4 GB",
         units_show_size(limits->ram).text);
    return with_hint(error, "lower --ram to 4GB or less");
}

static void wasm_expect(struct engine_state *state, const struct recipe *recipe)
{
    struct error ignored;
    struct pool *pool = borrow_pool(state, recipe, &ignored);
    if (!pool)
        return;
    (recipe->is_sensitive || recipe->language == LANGUAGE_RUST ? pool_warm_unused : pool_warm)(pool);
    return_pool(state, pool);
}

static struct pool *wasm_find_scanners(struct engine_state *state, enum language language)
{
    if (language == LANGUAGE_JAVASCRIPT || language == LANGUAGE_TYPESCRIPT)
        return &state->pools[KIND_JAVASCRIPT];
    return language == LANGUAGE_PYTHON ? &state->pools[KIND_PYTHON] : NULL;
}

static struct container *wasm_start(struct engine_state *state, const struct recipe *recipe,
                                    const struct launch *launch, int cancel, struct hold *hold, struct error *error)
{
    struct pool *pool = borrow_pool(state, recipe, error);
    if (!pool)
        return NULL;
    bool serves_once = recipe->is_sensitive || (launch->module.length && !recipe->module_digest);
    struct helper *worker = serves_once ? pool_take_unused(pool, recipe->allow_weaker, cancel, error)
                            : recipe->module_digest
                                ? pool_take_specialist(pool, recipe->module_digest, recipe->allow_weaker, cancel, error)
                                : pool_take(pool, recipe->allow_weaker, cancel, error);
    if (!worker) {
        return_pool(state, pool);
        return NULL;
    }
    struct container *container = malloc(sizeof *container);
    struct launch sent = *launch;
    sent.module = worker->has_served ? (struct slice){0} : sent.module;
    launch_write(&worker->channel.out, &sent);
    if (!container || worker->channel.out.failed) {
        free(container);
        helper_free(worker);
        return_pool(state, pool);
        fail_no_memory(error);
        return NULL;
    }
    *container = (struct container){
        state, pool, worker, sent.module.length > 0, serves_once, .launch_size = worker->channel.out.length};
    *hold = (struct hold){worker->isolation, LIMITS};
    return container;
}

static bool wasm_send(struct container *container, enum frame_type type, struct slice bytes)
{
    struct channel *channel = &container->worker->channel;
    if (channel->out.length > container->launch_size + MAX_UNREAD)
        return false;
    channel->spin = container->heard_from ? 40 * MICROSECOND : 0;
    frame_put_raw(&channel->out, type, bytes);
    return true;
}

static void note_queued(struct container *container, bool is_dropping)
{
    container->launch_size = container->worker->channel.out.length;
    container->is_dropping = is_dropping;
    container->is_destroyed = false;
}

/* Here and for a control request, a lack of memory fails the channel, which the next event reports. */
static void wasm_resume(struct container *container, const struct launch *launch)
{
    launch_write(&container->worker->channel.out, launch);
    container->has_started = false;
    note_queued(container, false);
}

static void wasm_control(struct container *container, const struct control *control)
{
    control_write(&container->worker->channel.out, control);
    note_queued(container, control->kind == CONTROL_DROP);
}

static bool wasm_save(struct container *container, uint64_t most, struct buffer *state, struct error *error)
{
    struct control_call call = {&(struct control){CONTROL_EXPORT}, most, state};
    if (!engine_request(&wasm_engine, container, &call, error))
        return false;
    if (call.status == ENOMEM)
        return fail(error, ERROR_MEMORY_LIMIT, "the sandbox holds too much to be copied; the limit is 1 GB");
    errno = call.status;
    return !call.status || fail_errno(error, ERROR_TASK, "the sandbox cannot be copied");
}

static void wasm_rest(struct container *container)
{
    frame_reader_compact(&container->worker->channel.in);
}

static enum event_type explain_loss(struct container *container, struct error *error)
{
    struct helper *worker = container->worker;
    if (!container->heard_from && helper_died_idle(worker))
        return EVENT_STALE;
    int signal = helper_kill(worker) ? worker->death_signal : 0;
    if (container->compiles && !container->heard_from && signal && signal != SIGKILL) {
        fail(error, ERROR_CRASHED, "the compiler died on this module");
        error_set_hint(error, "the module may be too large for the compiler's 2 GB of memory");
    } else {
        fail(error, ERROR_INTERNAL, "the worker died during the run (%s)", signal ? sigdescr_np(signal) : "it exited");
        error_set_hint(error, "another takes its place; run again, or set --retries");
    }
    return EVENT_LOST;
}

static bool translate(struct container *container, struct frame *frame, struct event *event)
{
    bool is_first = !container->has_started;
    container->heard_from = container->has_started = true;
    if (!event_read(frame, is_first, event))
        return false;
    if (event->type == EVENT_ENDED)
        container->is_destroyed =
            !event->report.is_kept && event->report.ending != ENDING_FAULT && event->report.ending != ENDING_REJECTED;
    if (event->type == EVENT_DONE && container->is_dropping)
        container->is_destroyed = frame_take_number(frame) == 0 && frame_is_spent(frame);
    return true;
}

static void wasm_next(struct container *container, struct wait wait, struct event *event, struct error *error)
{
    struct frame frame;
    enum wait_result result = channel_receive(&container->worker->channel, wait, &frame);
    if (result != WAIT_READY) {
        event->type = result == WAIT_FAILED ? explain_loss(container, error) : event_of_wait(result);
    } else if (!translate(container, &frame, event)) {
        event->type = EVENT_LOST;
        fail(error, ERROR_INTERNAL, "the worker broke the protocol");
    }
}

static uint64_t wasm_cpu_clock(struct container *container)
{
    return clock_read(container->worker->cpu_clock);
}

/* The evidence is the worker's word that the instance is destroyed or, without that, its pidfd. A worker that has
 * compiled a module that the user brought, or held a sensitive run, is killed even so. */
static bool wasm_ends_by_report(const struct container *container)
{
    const struct channel *channel = &container->worker->channel;
    bool is_quiet = channel_unsent(channel) == 0 && frame_reader_is_empty(&channel->in);
    return container->is_destroyed && is_quiet && !container->serves_once;
}

static bool wasm_destroy(struct container *container)
{
    struct helper *worker = container->worker;
    bool gone = true;
    if (wasm_ends_by_report(container)) {
        pool_give(container->pool, worker);
    } else {
        gone = helper_kill(worker);
        helper_free(worker);
        (container->serves_once || container->pool == &container->state->pools[KIND_RUST] ? pool_warm_unused
                                                                                          : pool_warm)(container->pool);
    }
    return_pool(container->state, container->pool);
    free(container);
    return gone;
}

const struct engine wasm_engine = {
    .name = "wasm",
    .counts_fuel = true,
    .can_record = true,
    .reports_gaps = true,
    .open = wasm_open,
    .close = wasm_close,
    .accepts = wasm_accepts,
    .expect = wasm_expect,
    .find_scanners = wasm_find_scanners,
    .start = wasm_start,
    .send = wasm_send,
    .next = wasm_next,
    .cpu_clock = wasm_cpu_clock,
    .destroy = wasm_destroy,
    .ends_by_report = wasm_ends_by_report,
    .resume = wasm_resume,
    .control = wasm_control,
    .save = wasm_save,
    .rest = wasm_rest,
};
