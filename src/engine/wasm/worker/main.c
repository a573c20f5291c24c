/* cloche-worker FOLDER KIND: the init of wasm sandboxes, one at a time.
 *
 * It loads its interpreter from FOLDER, confines itself for good, and only then reads a request. A worker of
 * the kind "wasm" has no interpreter: it compiles one module of the user's, runs it, and is killed. One of the kind
 * "python:PACK" also shows the packages at that path, to every sandbox that it ever holds. One of the kind "rust"
 * compiles the first module that it is sent, gives up making machine code, and is then as an interpreter's, with that
 * module in its place. So no machine code passes from one process to another.
 *
 * Between sandboxes it also scans source as cloche-scanner does, which spares a small command a second process. */
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>

#include "base/listing.h"
#include "confine/confine.h"
#include "confine/helper.h"
#include "engine/wasm/worker/control.h"
#include "engine/wasm/worker/module_entry.h"
#include "engine/wasm/worker/scratch.h"
#include "source/scanner/serve.h"

#define IDLE_TIME (20 * MILLISECOND)
#define COMPILER_MEMORY (2 * GIGABYTE)

static bool add_pack(struct machine *machine, const char *path, struct error *error)
{
    struct slice pack = {0};
    return map_installed_file(path, &pack, NULL, error) && pack.length && scratch_add_pack(&machine->system, pack);
}

/* `path` is one pack, or a folder of them that are numbered from 0. */
static bool load_packages(struct machine *machine, const char *path, struct error *error)
{
    SCOPED_LISTING DIR *packs = listing_open(AT_FDCWD, path);
    bool is_loaded = !packs && add_pack(machine, path, error);
    for (size_t number = 0; listing_next(packs) && (is_loaded || !number); number++) {
        SCOPED_BUFFER struct buffer each = {0};
        buffer_format(&each, "%s/%zu", path, number);
        is_loaded = add_pack(machine, buffer_text(&each), error);
    }
    if (is_loaded)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the packages in %s are missing or damaged", path);
    return with_hint(error, "remove the folder that holds that, and they will be installed again");
}

static bool load_interpreter(struct machine *machine, const char *folder, const char *kind, struct error *error)
{
    SCOPED_BUFFER struct buffer code = {0};
    SCOPED_BUFFER struct buffer image = {0};
    SCOPED_BUFFER struct buffer pack = {0};
    struct slice packages = slice_of(kind);
    struct slice name = slice_split(&packages, ':');
    buffer_format(&code, "%s/%.*s.cwasm", folder, SHOWN(name));
    buffer_format(&image, "%s/%.*s.image", folder, SHOWN(name));
    buffer_format(&pack, "%s/%.*s.pack", folder, SHOWN(name));
    return machine_open(machine, true, buffer_text(&image), buffer_text(&pack), error) &&
           (packages.length == 0 || load_packages(machine, packages.data, error)) &&
           machine_load(machine, buffer_text(&code), error);
}

static bool set_up(struct machine *machine, const char *folder, const char *kind, unsigned *isolation,
                   struct error *error)
{
    machine->is_rust = strcmp(kind, "rust") == 0;
    bool is_interpreter = strcmp(kind, "wasm") != 0 && !machine->is_rust;
    /* Capabilities go first: a page map that is opened with them shows physical addresses. */
    if (!confine_tie_to(HELPER_LIFELINE_FD, error) || !confine_privileges(error))
        return false;
    if (!(is_interpreter ? load_interpreter(machine, folder, kind, error)
                         : machine_open(machine, false, NULL, NULL, error)))
        return false;
    bool has_landlock = false;
    if (!confine_paths(NULL, &has_landlock, error) ||
        !confine_system_calls(is_interpreter ? CONFINE_INTERPRETER : CONFINE_MODULE, machine->memory.dirty.page_map,
                              error))
        return false;
    *isolation = ISOLATION_WASM | ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    return true;
}

/* A module that fails to compile leaves the machine with none, and the reason in the instance. */
static bool compile_module(struct instance *instance, struct slice module)
{
    struct rlimit usual;
    if (getrlimit(RLIMIT_DATA, &usual) != 0 ||
        setrlimit(RLIMIT_DATA, &(struct rlimit){smaller(COMPILER_MEMORY, usual.rlim_cur), usual.rlim_max}) != 0)
        return false;
    (void)machine_compile(instance->machine, module, &instance->detail);
    if (setrlimit(RLIMIT_DATA, &usual) != 0)
        return false;
    struct error error;
    malloc_trim(0);
    return confine_system_calls(CONFINE_INTERPRETER, -1, &error);
}

/* False if nothing has begun to come by `deadline`. What came too late for the last run is dropped here. */
static bool await_order(struct channel *channel, uint64_t deadline, struct frame *frame)
{
    do {
        enum wait_result result = channel_receive(channel, (struct wait){deadline, -1}, frame);
        if (result == WAIT_DEADLINE && !frame_reader_is_empty(&channel->in))
            result = channel_receive(channel, WAIT_FOREVER, frame);
        if (result != WAIT_READY)
            return false;
    } while (frame->type == FRAME_CHANNEL || frame->type == FRAME_MOUNT_REPLY || frame->type == FRAME_INTERRUPT ||
             frame->type == FRAME_TIME_UP);
    return true;
}

static bool await_launch(struct instance *instance, struct channel *channel, struct launch *launch)
{
    struct frame frame;
    if (frame_reader_is_empty(&channel->in) &&
        wait_for(channel->socket, POLLIN, (struct wait){clock_now() + IDLE_TIME, -1}) == WAIT_DEADLINE)
        instance_fill_table(instance);
    while (await_order(channel, NEVER, &frame)) {
        if (frame.type != FRAME_SCAN)
            return launch_read(&frame, launch);
        if (!scanner_serve(channel, &frame))
            break;
    }
    return false;
}

static void run(struct instance *instance, struct channel *channel, const struct launch *launch)
{
    struct seam *seam = &instance->seam;
    SCOPED_BUFFER struct buffer entry = {0};
    buffer_append(&entry, launch->entry);
    bool is_live = launch->idle_timeout;
    const char *export = launch->state.length && !is_live ? "cloche_resume" : "cloche_run";
    if (instance_start(instance, channel, launch) &&
        (instance->machine->is_interpreter ? instance_call_named(instance, export)
                                           : module_entry_call(instance, buffer_slice(&entry)))) {
        seam_step_back(seam);
        seam_end(seam, ENDING_FINISHED);
    }
    seam_close_frame(seam);
    bool ended_by_itself = seam->ending == ENDING_FINISHED || seam->ending == ENDING_EXITED;
    if (seam->ending != ENDING_FAULT && !scratch_send_files(&instance->tree, is_live, launch->returns, channel) &&
        ended_by_itself)
        seam->ending = ENDING_FILES;
    if (ended_by_itself && seam->tape.length)
        seam->ending = ENDING_OFF_TAPE;
}

/* Does control requests for a paused sandbox, until its next call or the control request to drop it. False if the
 * worker must exit. */
static bool stay_paused(struct instance *instance, struct channel *channel, struct file_operations *files,
                        struct launch *launch, bool *is_dropped)
{
    seam_pause(&instance->seam);
    instance->detail = (struct error){0};
    if (!channel_flush(channel))
        return false;
    instance_trim_stack(instance);
    instance_drop_input(instance);
    for (;;) {
        struct frame frame;
        struct control control;
        if (!await_order(channel, add_saturating(clock_now(), launch->idle_timeout), &frame))
            return false;
        if (frame.type == FRAME_START)
            return launch_read(&frame, launch) && launch->idle_timeout;
        if (!control_read(&frame, &control))
            return false;
        *is_dropped = control.kind == CONTROL_DROP;
        if (*is_dropped)
            return true;
        if (!control_run(&instance->machine->wasi, files, &control))
            return false;
    }
}

/* The memory is reset, and the next instance made, while the supervisor is busy with the last one's answer. */
static bool serve_one(struct machine *machine, struct channel *channel)
{
    struct instance instance;
    struct launch launch;
    struct report report;
    struct error error = {0};
    if (!instance_prepare(&instance, machine, &error) || !await_launch(&instance, channel, &launch) ||
        (!machine->linked && (launch.idle_timeout || !compile_module(&instance, launch.module))))
        return false;
    __attribute__((cleanup(file_operations_free))) struct file_operations files = {0};
    bool is_dropped = false;
    while (!is_dropped) {
        run(&instance, channel, &launch);
        if (!instance_report(&instance, &report))
            return false;
        if (!report.is_kept)
            break;
        report_write(&channel->out, &report);
        if (!stay_paused(&instance, channel, &files, &launch, &is_dropped))
            return false;
    }
    instance_destroy(&instance);
    if (is_dropped)
        control_answer(&channel->out, 0, (struct slice){0});
    else
        report_write(&channel->out, &report);
    return channel_flush(channel) && instance_clear_away(&instance);
}

int main(int argc, char **argv)
{
    static struct machine machine;
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct error error = {0};
    unsigned isolation = 0;
    if (argc != 3)
        return 2;
    /* Fixed, so that a large file always has a mapping of its own, which goes back to the kernel with it. */
    mallopt(M_MMAP_THRESHOLD, LARGE_FILE_SIZE);
    if (!set_up(&machine, argv[1], argv[2], &isolation, &error) && !error.type)
        return 1;
    if (helper_announce(&channel, isolation, &error))
        while (serve_one(&machine, &channel) && (machine.is_interpreter || (machine.is_rust && machine.linked))) {
        }
    /* Exit handlers would make system calls that are now forbidden. */
    _exit(0);
}
