/* The WASI calls that are not about files: arguments, clocks, randomness, waiting, exit. */
#include "engine/wasm/worker/state.h"

enum {
    SUBSCRIPTION_SIZE = 48,
    EVENT_SIZE = 32,
    MAX_SUBSCRIPTIONS = 2 * MAX_DESCRIPTORS,
};

static enum wasi_errno measure_list(struct wasi *wasi, struct slice list, const uint64_t *arguments)
{
    uint64_t count = 0;
    uint64_t size = 0;
    for (struct frame fields = {.rest = list}; fields.rest.length && !fields.broken; count++)
        size += frame_take_bytes(&fields).length + 1;
    enum wasi_errno status = wasi_store(wasi, arguments[0], count, 4);
    return status ? status : wasi_store(wasi, arguments[1], size, 4);
}

static enum wasi_errno copy_list(struct wasi *wasi, struct slice list, const uint64_t *arguments)
{
    uint64_t pointers = arguments[0];
    uint64_t texts = arguments[1];
    for (struct frame fields = {.rest = list}; fields.rest.length && !fields.broken; pointers += 4) {
        struct slice text = frame_take_bytes(&fields);
        char *copy = wasi_memory(wasi, texts, text.length + 1);
        if (!copy || wasi_store(wasi, pointers, texts, 4))
            return WASI_EFAULT;
        memcpy(copy, text.data, text.length);
        copy[text.length] = '\0';
        texts += text.length + 1;
    }
    return WASI_OK;
}

static enum wasi_errno args_sizes_get(struct wasi *wasi, const uint64_t *arguments)
{
    return measure_list(wasi, wasi->arguments, arguments);
}

static enum wasi_errno args_get(struct wasi *wasi, const uint64_t *arguments)
{
    return copy_list(wasi, wasi->arguments, arguments);
}

static enum wasi_errno environ_sizes_get(struct wasi *wasi, const uint64_t *arguments)
{
    return measure_list(wasi, wasi->environment, arguments);
}

static enum wasi_errno environ_get(struct wasi *wasi, const uint64_t *arguments)
{
    return copy_list(wasi, wasi->environment, arguments);
}

/* WASI numbers its clocks: real time, monotonic, the process's CPU, the thread's. */
static uint64_t read_clock(struct wasi *wasi, uint64_t id)
{
    return seam_clock(wasi->seam, id == 0 ? SEAM_REALTIME : id == 1 ? SEAM_MONOTONIC : SEAM_CPU);
}

static enum wasi_errno clock_res_get(struct wasi *wasi, const uint64_t *arguments)
{
    return arguments[0] > 3 ? WASI_EINVAL : wasi_store(wasi, arguments[1], 1, 8);
}

static enum wasi_errno clock_time_get(struct wasi *wasi, const uint64_t *arguments)
{
    return arguments[0] > 3 ? WASI_EINVAL : wasi_store(wasi, arguments[2], read_clock(wasi, arguments[0]), 8);
}

static enum wasi_errno random_get(struct wasi *wasi, const uint64_t *arguments)
{
    char *bytes = wasi_memory(wasi, arguments[0], arguments[1]);
    if (!bytes)
        return WASI_EFAULT;
    seam_random(wasi->seam, bytes, arguments[1]);
    return WASI_OK;
}

/* How long until a subscription is met; NEVER for the channel, which is waited on. */
static uint64_t time_until(struct wasi *wasi, const char *subscription, bool *on_channel)
{
    uint64_t type = wasi_load(subscription + 8, 1);
    uint64_t id = wasi_load(subscription + 16, 4);
    const struct descriptor *descriptor = wasi_descriptor(wasi, id);
    *on_channel = type == WASI_EVENT_READ && descriptor && descriptor->node->kind == NODE_CHANNEL;
    if (type != WASI_EVENT_CLOCK)
        return *on_channel ? NEVER : 0;
    uint64_t timeout = wasi_load(subscription + 24, 8);
    uint64_t now = wasi_load(subscription + 40, 2) & WASI_CLOCK_ABSOLUTE ? read_clock(wasi, id) : 0;
    return timeout - smaller(now, timeout);
}

static void write_event(struct wasi *wasi, const char *subscription, char *out)
{
    uint64_t type = wasi_load(subscription + 8, 1);
    bool closed = type != WASI_EVENT_CLOCK && !wasi_descriptor(wasi, wasi_load(subscription + 16, 4));
    const uint64_t event[] = {wasi_load(subscription, 8), (closed ? WASI_EBADF : WASI_OK) | type << 16, 1, 0};
    memcpy(out, event, sizeof event);
}

static enum wasi_errno poll_oneoff(struct wasi *wasi, const uint64_t *arguments)
{
    uint64_t count = arguments[2];
    const char *subscriptions = wasi_memory(wasi, arguments[0], count * SUBSCRIPTION_SIZE);
    char *events = wasi_memory(wasi, arguments[1], count * EVENT_SIZE);
    if (count == 0 || count > MAX_SUBSCRIPTIONS)
        return WASI_EINVAL;
    if (!subscriptions || !events)
        return WASI_EFAULT;

    uint64_t shortest = NEVER;
    uint64_t waits[MAX_SUBSCRIPTIONS];
    bool on_channel[MAX_SUBSCRIPTIONS];
    bool any_on_channel = false;
    for (uint64_t i = 0; i < count; i++) {
        waits[i] = time_until(wasi, subscriptions + i * SUBSCRIPTION_SIZE, &on_channel[i]);
        shortest = smaller(shortest, waits[i]);
        any_on_channel |= on_channel[i];
    }
    enum seam_waking waking = seam_wait(wasi->seam, shortest, any_on_channel);
    if (waking == SEAM_INTERRUPTED)
        return WASI_EINTR;

    bool arrived = waking == SEAM_ARRIVED;
    uint64_t met = 0;
    for (uint64_t i = 0; i < count; i++)
        if (on_channel[i] ? arrived : waits[i] <= (arrived ? 0 : shortest))
            write_event(wasi, subscriptions + i * SUBSCRIPTION_SIZE, events + met++ * EVENT_SIZE);
    return wasi_store(wasi, arguments[3], met, 4);
}

static enum wasi_errno proc_exit(struct wasi *wasi, const uint64_t *arguments)
{
    wasi->seam->exit_status = (uint32_t)arguments[0];
    seam_end(wasi->seam, ENDING_EXITED);
    return WASI_OK;
}

static enum wasi_errno export_state(struct wasi *wasi, const uint64_t *arguments)
{
    (void)arguments;
    return wasi->memory->image.length ? state_export(wasi, STATE_FOR_TASKS) : WASI_ENOTSUP;
}

/* Takes pairs of an address and the bits to set in the word there, which hold for this call only. */
static enum wasi_errno on_interrupt(struct wasi *wasi, const uint64_t *arguments)
{
    struct interrupt *interrupt = &wasi->seam->interrupt;
    const char *pairs = wasi_memory(wasi, arguments[0], arguments[1] * 8);
    interrupt->flag_count = 0;
    if (!pairs || arguments[1] > MAX_INTERRUPT_FLAGS)
        return pairs ? WASI_EINVAL : WASI_EFAULT;
    for (size_t i = 0; i < arguments[1]; i++) {
        interrupt->flags[i] = (struct interrupt_flag){wasi_memory(wasi, wasi_load(pairs + i * 8, 4), 4),
                                                      (uint32_t)wasi_load(pairs + i * 8 + 4, 4)};
        if (!interrupt->flags[i].word)
            return WASI_EFAULT;
    }
    interrupt->flag_count = arguments[1];
    return WASI_OK;
}

static enum wasi_errno nothing_to_do(struct wasi *wasi, const uint64_t *arguments)
{
    (void)wasi, (void)arguments;
    return WASI_OK;
}

static enum wasi_errno unsupported(struct wasi *wasi, const uint64_t *arguments)
{
    (void)wasi, (void)arguments;
    return WASI_ENOTSUP;
}

static enum wasi_errno no_socket(struct wasi *wasi, const uint64_t *arguments)
{
    return wasi_descriptor(wasi, arguments[0]) ? WASI_ENOTSOCK : WASI_EBADF;
}

const struct wasi_call wasi_process_calls[] = {
    {"args_get", "ii", args_get},
    {"args_sizes_get", "ii", args_sizes_get},
    {"environ_get", "ii", environ_get},
    {"environ_sizes_get", "ii", environ_sizes_get},
    {"clock_res_get", "ii", clock_res_get},
    {"clock_time_get", "iIi", clock_time_get},
    {"random_get", "ii", random_get},
    {"poll_oneoff", "iiii", poll_oneoff},
    {"proc_exit", "i", proc_exit},
    {"cloche_export_state", "", export_state},
    {"cloche_on_interrupt", "ii", on_interrupt},
    {"proc_raise", "i", unsupported},
    {"sched_yield", "", nothing_to_do},
    {"sock_accept", "iii", no_socket},
    {"sock_recv", "iiiiii", no_socket},
    {"sock_send", "iiiii", no_socket},
    {"sock_shutdown", "ii", no_socket},
    {"fd_fdstat_set_rights", "iII", unsupported},
    {0},
};
