/* cloche-snapshot MODULE DATA PACK CODE_OUT IMAGE_OUT CACHE_SETTINGS: makes an interpreter's snapshot, at build time.
 *
 * MODULE has no data section; DATA is its memory as that section would have set it (see tools/split_module.py).
 * The module is compiled, its export cloche_initialize is run under the workers' own WASI with a fixed seed,
 * and the memory is saved. That is all of its state: its one mutable global is the stack pointer, which is back
 * where it began, and its table never changes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/file.h"
#include "engine/wasm/worker/instance.h"

/* Large writes leave large folios in the page cache, which a new worker maps with fewer, cheaper faults. */
#define BLOCK_SIZE (2 * MEGABYTE)

static bool is_zero(struct slice block)
{
    return block.data[0] == 0 && memcmp(block.data, block.data + 1, block.length - 1) == 0;
}

/* By a rename, since running workers have the old file mapped. Blocks of zeros are left as holes. */
static bool save(const char *path, struct slice bytes, struct error *error)
{
    SCOPED_BUFFER struct buffer draft = {0};
    buffer_format(&draft, "%s.new", path);
    SCOPED_FD int file = open(buffer_text(&draft), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    bool written = file >= 0 && ftruncate(file, (off_t)bytes.length) == 0;
    for (; written && bytes.length; bytes = slice_after(bytes, BLOCK_SIZE)) {
        struct slice block = slice_first(bytes, BLOCK_SIZE);
        written = is_zero(block) ? lseek(file, (off_t)BLOCK_SIZE, SEEK_CUR) >= 0 : file_write_all(file, block);
    }
    if (!written || rename(buffer_text(&draft), path) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot write %s", path);
    return true;
}

static bool save_code(const struct machine *machine, const char *path, struct error *error)
{
    wasm_byte_vec_t code;
    wasmtime_error_t *failure = wasmtime_module_serialize(machine->module, &code);
    if (failure)
        return machine_fail(error, ERROR_INTERNAL, "cannot serialise the module", failure);
    bool saved = save(path, (struct slice){code.data, code.size}, error);
    wasm_byte_vec_delete(&code);
    return saved;
}

static void show_output(int socket)
{
    struct channel channel = channel_make(socket, MAX_FRAME_FROM_HELPER);
    struct frame frame;
    while (channel_receive(&channel, WAIT_FOREVER, &frame) == WAIT_READY)
        if (frame.type == FRAME_STDOUT || frame.type == FRAME_STDERR)
            fwrite(frame.rest.data, 1, frame.rest.length, stderr);
    channel_close(&channel);
}

static bool initialize(struct instance *instance, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, ERROR_INTERNAL, "cannot make a socket");
    struct channel channel = channel_make(ends[0], 0);
    struct launch launch = {.timeout = NEVER, .cpu = NEVER, .ram = GIGABYTE, .disk = GIGABYTE, .seeded = true};
    bool done = instance_start(instance, &channel, &launch) && instance_call_named(instance, "_initialize") &&
                instance_call_named(instance, "cloche_initialize");
    seam_flush(&instance->seam);
    channel_close(&channel);
    show_output(ends[1]);
    return done || fail(error, ERROR_INTERNAL, "the guest did not initialise: %s", instance->detail.message);
}

int main(int argc, char **argv)
{
    static struct machine machine;
    static struct instance instance;
    struct slice module;
    struct error error = {0};
    if (argc != 7) {
        fputs("usage: cloche-snapshot MODULE DATA PACK CODE_OUT IMAGE_OUT CACHE_SETTINGS\n", stderr);
        return 2;
    }
    machine.cache_settings = argv[6];
    if (map_installed_file(argv[1], &module, NULL, &error) && machine_open(&machine, true, argv[2], argv[3], &error) &&
        machine_compile(&machine, module, &error) && instance_prepare(&instance, &machine, &error) &&
        initialize(&instance, &error) && save_code(&machine, argv[4], &error) &&
        save(argv[5], (struct slice){machine.memory.base, machine.memory.size}, &error))
        return 0;
    fprintf(stderr, "cloche-snapshot: %s\n", error.message);
    return 1;
}
