/* The supervisor's side of the vm engine; guest/init has the other. Every attempt has a QEMU of its own, and the
 * evidence of its end is that process's pidfd. Nothing that comes from the machine is trusted, its init's frames
 * included. */

#include "engine/restart.h"
#include "engine/vm/carrier.h"
#include "engine/vm/copies.h"
#include "engine/vm/hibernation.h"
#include "model/units.h"
#include "packages/packages.h"
#include "wire/machine.h"

#define MAX_UNREAD (256 * MEGABYTE)
#define START_TIME (120 * SECOND)
#define CONTROL_CPU (30 * SECOND)
#define SEAL_TIME (5 * SECOND)
/* For the kernel, the template, and what they read from the disks. */
#define OWN_MEMORY (256 * MEGABYTE)
#define MAX_MEMORY (64 * GIGABYTE)

#define LIMITS(disk)                                                                                                   \
    "{\"timeout\":\"exact\",\"cpu\":\"sampled\",\"compute\":\"none\",\"ram\":\"sampled\",\"disk\":\"" disk             \
    "\",\"max_output\":\"exact\",\"max_processes\":\"exact\"}"

struct engine_state {
    const char *folder;
    pthread_mutex_t lock; /* for finding these two */
    struct image image;
    struct error no_kvm;
    bool has_image;
    struct spares spares;
};

struct container {
    struct engine_state *state;
    struct spare_pool *pool;
    struct monitor monitor;
    struct carrier *carrier; /* if it is live, or has hosts */
    bool is_live;
    unsigned libraries;
    size_t rerun_mounts;
    struct launch limits; /* of this call; only its numbers */
    bool awaits_assignment;
    bool has_started; /* this call has */
    bool has_ended;
    uint64_t calls;
    uint64_t qemu_start; /* QEMU's own CPU clock as the call started, and the one that vm_cpu_clock() gives */
    uint64_t cpu_start;
    size_t launch_size;
    struct buffer detail;
};

static struct engine_state *vm_open(const char *folder)
{
    struct engine_state *state = malloc(sizeof *state);
    if (state)
        *state = (struct engine_state){folder, PTHREAD_MUTEX_INITIALIZER, .spares.lock = PTHREAD_MUTEX_INITIALIZER};
    return state;
}

static void vm_close(struct engine_state *state)
{
    spares_free(&state->spares);
    image_free(&state->image);
    free(state);
}

static bool vm_accepts(enum language language, const struct limits *limits, struct error *error)
{
    return engine_accepts_native("vm", language, limits, error);
}

static const struct image *vm_find_image(struct engine_state *state, struct error *error)
{
    pthread_mutex_lock(&state->lock);
    if (!state->has_image) {
        image_free(&state->image);
        state->has_image = image_locate(&state->image, state->folder, error) && image_is_built(&state->image, error);
        monitor_may_use_kvm(&state->no_kvm);
    }
    bool has_image = state->has_image;
    pthread_mutex_unlock(&state->lock);
    return has_image ? &state->image : NULL;
}

static bool choose_memory(const struct recipe *recipe, const struct launch *launch, int cancel, uint64_t *memory,
                          struct error *error)
{
    uint64_t copies = 0;
    if (!copies_measure(recipe, cancel, &copies, error))
        return false;
    uint64_t needed = OWN_MEMORY + launch->ram + launch->disk;
    /* The init and the init each have what is sent, for a moment. */
    needed += launch->files.length + launch->standard_input.length > OWN_MEMORY / 8
                  ? 4 * (launch->files.length + launch->standard_input.length)
                  : 0;
    /* A few small folders fit in the machine's own share. */
    needed += copies > OWN_MEMORY / 8 ? copies : 0;
    for (*memory = GIGABYTE; *memory < needed && *memory <= MAX_MEMORY;)
        *memory *= 2;
    if (*memory <= MAX_MEMORY)
        return true;
    fail(error, ERROR_INVALID_REQUEST,
         "ram, disk and the copies of the mounts need more than a virtual machine's 64 GB");
    return with_hint(error, "lower --ram or --disk, or mount less");
}

/* Making a snapshot under KVM is the probe of whether that works. */
static struct spare_pool *take_pool(struct engine_state *state, const struct recipe *recipe, uint64_t memory,
                                    unsigned libraries, int cancel, struct error *error)
{
    struct snapshot_order order = {state->folder,
                                   {recipe->image, false, memory},
                                   recipe->language == LANGUAGE_TYPESCRIPT ? LANGUAGE_JAVASCRIPT : recipe->language,
                                   recipe->language == LANGUAGE_PYTHON ? libraries : 0,
                                   recipe->packages ? recipe->packages->folder.data : NULL,
                                   recipe->allow_weaker,
                                   recipe->timeout};
    pthread_mutex_lock(&state->lock);
    *error = state->no_kvm;
    pthread_mutex_unlock(&state->lock);
    struct spare_pool *pool = error->type ? NULL : spares_take(&state->spares, &order, cancel, error);
    if (pool || error->type != ERROR_UNAVAILABLE)
        return pool;
    struct error no_kvm = *error;
    if (!recipe->allow_weaker) {
        fail(error, ERROR_UNAVAILABLE, "the vm engine needs KVM: %s", no_kvm.message);
        error_set_hint(error,
                       "run where KVM works; or accept emulation, which is no security boundary, with --allow-weaker");
        return NULL;
    }
    *error = (struct error){0};
    order.hardware.is_emulated = true;
    pool = spares_take(&state->spares, &order, cancel, error);
    /* Only if emulation has worked was the fault KVM's. */
    pthread_mutex_lock(&state->lock);
    state->no_kvm = pool ? no_kvm : state->no_kvm;
    pthread_mutex_unlock(&state->lock);
    return pool;
}

/* A spare may have died unnoticed. A new machine is not waited for, unless it has a sandbox to make for the mounts. */
static bool obtain(struct container *container, const struct recipe *recipe, bool has_streams, int cancel,
                   struct error *error)
{
    struct monitor *monitor = &container->monitor;
    for (bool was_spare = true; was_spare;) {
        monitor_close(monitor);
        *error = (struct error){0};
        if (!spare_pool_take(container->pool, monitor, &was_spare, error))
            return false;
        if (was_spare &&
            monitor_await(monitor, recipe->allow_weaker, (struct wait){clock_now() + START_TIME, cancel}, error))
            break;
        if (error->type == ERROR_CANCELLED)
            return false;
    }
    container->awaits_assignment = !recipe->mounts.count && !recipe->rerun_mounts.count;
    return helper_await(monitor->qemu, recipe->allow_weaker, cancel, error) && monitor_wake(monitor, error) &&
           copies_send(monitor, recipe, has_streams, cancel, error) &&
           (container->awaits_assignment ||
            monitor_await(monitor, recipe->allow_weaker, (struct wait){clock_now() + START_TIME, cancel}, error));
}

static bool vm_destroy(struct container *container)
{
    carrier_free(container->carrier);
    bool gone = monitor_close(&container->monitor);
    /* Only now, so that a run does not share the processors with the making of its successor. */
    if (container->calls || container->has_started)
        spare_pool_restock(container->pool);
    spares_give(&container->state->spares, container->pool);
    buffer_free(&container->detail);
    free(container);
    return gone;
}

static uint64_t qemu_clock(const struct container *container)
{
    return clock_read(container->monitor.qemu->cpu_clock);
}

static uint64_t vm_cpu_clock(struct container *container)
{
    return container->carrier ? carrier_call_clock(container->carrier) : qemu_clock(container);
}

static void queue_call(struct container *container, const struct launch *launch)
{
    launch_write(&container->monitor.port.out, launch);
    container->launch_size = container->monitor.port.out.length;
    container->limits = *launch;
    container->has_started = container->has_ended = false;
}

static struct container *vm_start(struct engine_state *state, const struct recipe *recipe, const struct launch *launch,
                                  int cancel, struct hold *hold, struct error *error)
{
    struct hibernation saved = {.libraries = recipe->libraries};
    bool is_sized = recipe->hibernated ? hibernation_read_head(*recipe->hibernated, &saved, error)
                                       : choose_memory(recipe, launch, cancel, &saved.memory, error);
    struct spare_pool *pool = is_sized && engine_check_files(recipe, launch, error)
                                  ? take_pool(state, recipe, saved.memory, (unsigned)saved.libraries, cancel, error)
                                  : NULL;
    struct container *container = pool ? malloc(sizeof *container) : NULL;
    if (!container) {
        if (pool && !fail_no_memory(error))
            spares_give(&state->spares, pool);
        return NULL;
    }
    *container = (struct container){state,
                                    pool,
                                    MONITOR_NONE,
                                    .is_live = recipe->is_live,
                                    (unsigned)saved.libraries,
                                    recipe->rerun_mounts.count,
                                    .calls = saved.calls};
    bool has_streams = recipe->is_live || launch->network.length;
    if (!(recipe->hibernated ? hibernation_wake(&container->monitor, pool, &saved, *recipe->hibernated,
                                                recipe->allow_weaker, cancel, error)
                             : obtain(container, recipe, has_streams, cancel, error)) ||
        (has_streams && !(container->carrier = carrier_start(&container->monitor, launch, error)))) {
        if (!vm_destroy(container))
            fail(error, ERROR_TEARDOWN_FAILED, "QEMU was killed, but was not seen to go");
        return NULL;
    }
    if (launch->network.length)
        carrier_begin_call(container->carrier, add_saturating(launch->cpu, CONTROL_CPU));
    queue_call(container, launch);
    unsigned machine = ISOLATION_VM | (pool->snapshot.hardware.is_emulated ? ISOLATION_EMULATION : ISOLATION_KVM);
    *hold = (struct hold){container->monitor.qemu->isolation | machine,
                          mounts_are_writable(recipe->mounts) ? LIMITS("sampled") : LIMITS("exact")};
    return container;
}

static bool vm_send(struct container *container, enum frame_type type, struct slice bytes)
{
    struct buffer *out = &container->monitor.port.out;
    if (out->length > container->launch_size + MAX_UNREAD + (container->has_started ? 0 : GIGABYTE))
        return false;
    frame_put_raw(out, type, bytes);
    return true;
}

static void vm_resume(struct container *container, const struct launch *launch)
{
    carrier_begin_call(container->carrier, launch->cpu);
    queue_call(container, launch);
}

/* A control request is the init's work and is bounded by its time, as is the CPU that it may take. */
static void vm_control(struct container *container, const struct control *control)
{
    carrier_begin_call(container->carrier, CONTROL_CPU);
    control_write(&container->monitor.port.out, control);
}

static bool vm_restart(struct container *container, uint64_t copy, struct error *error)
{
    return engine_restart(&vm_engine, container, copy, error);
}

static bool vm_hibernate(struct container *container, int file, struct error *error)
{
    carrier_part(container->carrier);
    return hibernation_write(&container->monitor, container->pool,
                             (struct hibernation){.libraries = container->libraries, container->calls}, file, error);
}

static void vm_rest(struct container *container)
{
    frame_reader_compact(&container->monitor.port.in);
}

static bool fail_protocol(struct error *error)
{
    return fail(error, ERROR_CRASHED, "the virtual machine broke the protocol");
}

static bool explain(struct container *container, struct error *error)
{
    return !(container->carrier && carrier_explain(container->carrier, error)) &&
           monitor_explain(&container->monitor, error);
}

static int vm_open_stream(struct container *container, const struct stream_header *header, struct error *error)
{
    return carrier_open(container->carrier, header, error);
}

/* If other things ran beside the call, only the init knows its share, which the budget for them all bounds. */
static uint64_t measure_call(struct container *container, uint64_t claimed)
{
    bool was_alone = !container->carrier || carrier_end_call(container->carrier);
    uint64_t least = vm_cpu_clock(container);
    uint64_t most = qemu_clock(container);
    least -= smaller(container->cpu_start, least);
    most -= smaller(container->qemu_start, most);
    return was_alone ? least : larger(least, smaller(claimed, most));
}

/* A report counts only with the init's seal straight after it, and what can be measured from outside is. */
static bool take_report(struct container *container, struct report *report, struct error *error)
{
    struct frame seal;
    buffer_clear(&container->detail);
    buffer_append(&container->detail, slice_first(report->detail, KILOBYTE));
    report->detail = buffer_slice(&container->detail);
    report->cpu = measure_call(container, report->cpu);
    report->ram = smaller(report->ram, container->limits.ram);
    report->fuel = 0;
    report->held = container->limits.ram + container->limits.disk;
    enum wait_result result =
        channel_receive(&container->monitor.port, (struct wait){clock_now() + SEAL_TIME, -1}, &seal);
    if (result == WAIT_FAILED)
        return explain(container, error);
    if (result != WAIT_READY || seal.type != FRAME_SEAL || frame_take_number(&seal) != ++container->calls ||
        !frame_is_spent(&seal) || ((report->is_kept || report->stays) && !container->is_live))
        return fail_protocol(error);
    container->has_ended = true;
    return true;
}

static bool translate(struct container *container, struct frame *frame, struct event *event, struct error *error)
{
    event->type = EVENT_DEADLINE;
    if (container->awaits_assignment) {
        container->awaits_assignment = false;
        return frame->type == FRAME_READY || fail_protocol(error);
    }
    if (frame->type == FRAME_USAGE)
        return true;
    if (frame->type == FRAME_GONE)
        return fail(error, ERROR_CRASHED, "the sandbox's init died inside the virtual machine");
    bool is_first = !container->has_started;
    container->has_started = true;
    if (frame->type == FRAME_MOUNT_CALL || frame->type == FRAME_STATE || !event_read(frame, is_first, event))
        return fail_protocol(error);
    /* Between calls there are only answers to control requests, and they come at no other time. */
    if (container->has_ended != (event->type == EVENT_DONE))
        return fail_protocol(error);
    if (event->type == EVENT_STARTED) {
        container->qemu_start = qemu_clock(container);
        container->cpu_start = vm_cpu_clock(container);
    }
    if (event->type == EVENT_DONE)
        carrier_end_call(container->carrier);
    return event->type != EVENT_ENDED || take_report(container, &event->report, error);
}

static void vm_next(struct container *container, struct wait wait, struct event *event, struct error *error)
{
    struct frame frame;
    enum wait_result result = channel_receive(&container->monitor.port, wait, &frame);
    if (result != WAIT_READY && result != WAIT_FAILED)
        event->type = event_of_wait(result);
    else if (!(result == WAIT_READY ? translate(container, &frame, event, error) : explain(container, error)))
        event->type = EVENT_LOST;
}

static bool vm_collect(struct container *container, int cancel, struct mount_changes *changes, struct error *error)
{
    struct change_source source = {&container->monitor.port, &container->monitor, container->rerun_mounts};
    if (container->carrier)
        carrier_begin_call(container->carrier, CONTROL_CPU);
    return copies_collect(&source, cancel, changes, error);
}

static bool vm_collect_from(int stream, bool is_last, int cancel, struct mount_changes *changes, struct error *error)
{
    struct channel channel = channel_make(stream, COPY_PIECE_SIZE + MAX_PATH_LENGTH + KILOBYTE);
    bool is_collected = copies_collect(&(struct change_source){&channel, .is_last = is_last}, cancel, changes, error);
    channel_close(&channel);
    return is_collected;
}

const struct engine vm_engine = {
    .name = "vm",
    .runs_processes = true,
    .has_fixed_ram = true,
    .open = vm_open,
    .close = vm_close,
    .accepts = vm_accepts,
    .find_image = vm_find_image,
    .start = vm_start,
    .send = vm_send,
    .next = vm_next,
    .cpu_clock = vm_cpu_clock,
    .destroy = vm_destroy,
    .resume = vm_resume,
    .control = vm_control,
    .open_stream = vm_open_stream,
    .restart = vm_restart,
    .rest = vm_rest,
    .hibernate = vm_hibernate,
    .collect = vm_collect,
    .collect_from = vm_collect_from,
    .copy_in = copies_refresh,
    .apply = copies_apply,
};
