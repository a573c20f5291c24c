/* The init of one sandbox, in a Worker: the wasm engine's WASI, scratch space and seam.
 *
 * The guest is another instance, with a memory of its own. So the bytes that a call names are copied here, and back
 * once it is done. */
#include "browser/page.h"
#include "engine/wasm/worker/scratch.h"
#include "engine/wasm/worker/state.h"

#define MAX_WASI_PARAMETERS 9
/* There is no fuel to count, so a seeded clock goes on by this much at each call. */
#define SEEDED_STEP MICROSECOND
/* Replies and copies share the heap with the files, and must not be taken for holes among them. */
#define HEAP_ALLOWANCE (64 * MEGABYTE)

/* Returns what each call takes, as "name:iiI " in the order of their numbers. The inbox has the guest's pack. */
EXPORTED(init_open) const char *init_open(bool has_runner);
/* The inbox has FRAME_START, and the frames that follow it. */
EXPORTED(init_start) void init_start(void);
EXPORTED(init_arguments) uint64_t *init_arguments(void);
/* Returns WASI's errno, or -1 once the run has ended. */
EXPORTED(init_call) int init_call(size_t number, uint32_t guest_pages);
/* Sends the inbox as the result of a module's entry. */
EXPORTED(init_return) void init_return(void);
/* `ending` counts unless there already is one. The inbox has its detail. */
EXPORTED(init_end) void init_end(enum ending ending, uint32_t guest_pages);

struct copy {
    struct copy *next;
    uint32_t address;
    uint32_t length;
    char bytes[];
};

static struct tree system_tree, tree;
static struct memory memory;
static struct seam seam;
static struct wasi init = {&memory, &seam, &tree};
static struct channel channel = {.in.limit = SIZE_MAX / 4};
static struct buffer pack, first_frames, descriptions;
static const struct wasi_call *calls[64];
static uint64_t arguments[MAX_WASI_PARAMETERS];
static enum returns returns;

static struct {
    uint64_t guest_size;
    uint64_t size;
    struct copy *first;
    struct copy **end;
} copies;

char *wasi_memory(const struct wasi *wasi, uint64_t address, uint64_t length)
{
    (void)wasi;
    /* A call may name the same bytes a thousand times. */
    if (address > copies.guest_size || length > copies.guest_size - address || length > GIGABYTE ||
        copies.size + length > copies.guest_size + MEGABYTE)
        return NULL;
    struct copy *copy = malloc(sizeof *copy + (size_t)length);
    if (!copy)
        return NULL;
    *copy = (struct copy){NULL, (uint32_t)address, (uint32_t)length};
    page_read_guest(copy->bytes, copy->address, copy->length);
    copies.size += sizeof *copy + length;
    *copies.end = copy;
    copies.end = &copy->next;
    return copy->bytes;
}

static void return_copies(void)
{
    for (struct copy *copy = copies.first, *next = NULL; copy; copy = next) {
        next = copy->next;
        page_write_guest(copy->bytes, copy->address, copy->length);
        free(copy);
    }
}

/* The supervisor refuses the tasks that follow. */
enum wasi_errno state_export(struct wasi *wasi, enum state_purpose purpose)
{
    (void)wasi, (void)purpose;
    return WASI_OK;
}

static struct buffer take_inbox(void)
{
    struct buffer taken = inbox;
    inbox = (struct buffer){0};
    return taken;
}

const char *init_open(bool has_runner)
{
    struct error error;
    pack = take_inbox();
    memory.image.length = pack.length > 0; /* only an interpreter has a state for tasks */
    if (!scratch_build_system(&system_tree, buffer_slice(&pack), &error) || !scratch_open(&tree, &system_tree))
        abort();
    wasi_open(&init, has_runner);

    const struct wasi_call *const tables[] = {wasi_process_calls, wasi_descriptor_calls, wasi_path_calls};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct wasi_call *call = tables[i]; call->name && count < COUNT_OF(calls); call++) {
            calls[count++] = call;
            buffer_format(&descriptions, "%s:%s ", call->name, call->parameters);
        }
    }
    return buffer_text(&descriptions);
}

void init_start(void)
{
    struct frame_reader reader = {.bytes = first_frames = take_inbox(), .limit = channel.in.limit};
    struct frame frame;
    struct launch launch;
    if (frame_reader_next(&reader, &frame) != FRAME_WHOLE || !launch_read(&frame, &launch))
        abort();
    buffer_append(&channel.in.bytes, slice_after(buffer_slice(&first_frames), reader.taken));

    uint64_t empty_disk = tree.used;
    tree.now = seam_epoch(&seam, &launch);
    if (channel.in.bytes.failed || !scratch_fill(&tree, launch.files) || !scratch_add_aliases(&tree, &system_tree))
        abort();
    scratch_mark_given(&tree, returns = launch.returns);
    tree.limit = launch.disk + empty_disk;
    tree.heap_start = (uintptr_t)smaller((uintptr_t)sbrk(0) + launch.ram + HEAP_ALLOWANCE, UINTPTR_MAX);
    init.standard_input = launch.standard_input;
    init.arguments = launch.arguments;
    init.environment = launch.environment;
    seam_start(&seam, &channel, &launch);
    seam_flush(&seam);
}

uint64_t *init_arguments(void)
{
    return arguments;
}

int init_call(size_t number, uint32_t guest_pages)
{
    copies = (typeof(copies)){guest_pages * WASM_PAGE_SIZE, .end = &copies.first};
    seam.fuel_burnt += SEEDED_STEP;
    enum wasi_errno status = seam_step(&seam) ? calls[number]->handler(&init, arguments) : WASI_EIO;
    return_copies();
    /* Nothing interrupts a guest that computes, so what it has written cannot be left for later. */
    if (channel.out.length)
        seam_flush(&seam);
    return seam.ending ? -1 : (int)status;
}

void init_return(void)
{
    SCOPED_BUFFER struct buffer answer = {0};
    frame_put_raw(&answer, FRAME_RETURNED, buffer_slice(&inbox));
    seam_send(&seam, FRAME_CHANNEL, buffer_slice(&answer));
}

void init_end(enum ending ending, uint32_t guest_pages)
{
    uint64_t cpu = seam_cpu_used(&seam);
    (void)seam_check(&seam);
    seam_end(&seam, ending);
    seam_close_frame(&seam);
    bool ended_by_itself = seam.ending == ENDING_FINISHED || seam.ending == ENDING_EXITED;
    if (!scratch_send_files(&tree, false, returns, &channel) && ended_by_itself)
        seam.ending = ENDING_FILES;
    report_write(&channel.out, &(struct report){seam.ending, seam.exit_status, cpu, guest_pages * WASM_PAGE_SIZE,
                                                .detail = buffer_slice(&inbox)});
    (void)channel_flush(&channel);
}
