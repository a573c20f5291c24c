#include "engine/vm/snapshots.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/listing.h"
#include "base/tree.h"
#include "engine/vm/processor.h"
#include "ledger/home.h"
#include "packages/workshop.h"

#define MAKING_TIME (600 * SECOND)
/* For the sandboxes to get as ready as they can, which they do after saying that they are ready. */
#define SETTLING_TIME (300 * MILLISECOND)
/* How long an emulated template may stall, however short the run's timeout. */
#define EMULATED_STALL_TIME (20 * SECOND)
#define MAX_STORED 16
#define PAGE 4096
#define PIECE MEGABYTE

void snapshot_name(const struct snapshot_order *order, struct buffer *folder)
{
    const struct image *image = order->hardware.image;
    SCOPED_BUFFER struct buffer key = {0};
    struct stat qemu = {0};
    stat(image->qemu.data, &qemu);
    processor_describe(&key);
    buffer_format(&key, "%s\n%s %jd %jd\n%d %" PRIu64 " %d %u\n%s",
                  slice_after_last(buffer_slice(&image->folder), '/').data, image->qemu.data, (intmax_t)qemu.st_size,
                  (intmax_t)qemu.st_mtime, order->hardware.is_emulated, order->hardware.memory, order->language,
                  order->libraries, order->site ? slice_last(slice_of(order->site), 64 + strlen("/site")).data : "");
    buffer_format(folder, "%s/snapshots/%.32s", image->store.data, digest_of(buffer_slice(&key)).hex);
    folder->failed |= key.failed;
}

static bool is_zero(const char *page, size_t size)
{
    return page[0] == 0 && memcmp(page, page + 1, size - 1) == 0;
}

/* Pages of zeros become holes. */
static bool copy_piece(const char *piece, size_t size, int to, off_t at)
{
    for (size_t start = 0, end = 0; start < size; start = end + PAGE) {
        for (end = start; end < size && !is_zero(piece + end, smaller(PAGE, size - end));)
            end = smaller(end + PAGE, size);
        if (end > start && (lseek(to, at + (off_t)start, SEEK_SET) < 0 ||
                            !file_write_all(to, (struct slice){piece + start, end - start})))
            return false;
    }
    return true;
}

static bool copy_sparse(int from, int to)
{
    SCOPED_BUFFER struct buffer room = {0};
    char *piece = buffer_reserve(&room, PIECE);
    off_t size = lseek(from, 0, SEEK_END);
    for (off_t at = 0; piece && (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        for (off_t end = lseek(from, at, SEEK_HOLE); at < end;) {
            ssize_t count = pread(from, piece, smaller(PIECE, (uint64_t)(end - at)), at);
            if (count <= 0 || !copy_piece(piece, (size_t)count, to, at))
                return false;
            at += count;
        }
    }
    return piece && errno == ENXIO && ftruncate(to, size) == 0;
}

static int load(int folder, const char *name)
{
    SCOPED_FD int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    SCOPED_FD int sealed = file >= 0 ? memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING) : -1;
    return sealed >= 0 && copy_sparse(file, sealed) &&
                   fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0
               ? take_fd(&sealed)
               : -1;
}

static bool store(int from, int folder, const char *name)
{
    SCOPED_FD int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    return file >= 0 && copy_sparse(from, file) && fsync(file) == 0;
}

bool snapshot_boot(struct monitor *monitor, const struct snapshot_order *order, const struct hardware *hardware,
                   int memory, struct wait wait, struct error *error)
{
    if (!monitor_boot(monitor, hardware, memory, error) || !monitor_wake(monitor, error))
        return false;
    size_t mark = frame_begin(&monitor->port.out, FRAME_PREPARE);
    frame_put_number(&monitor->port.out, order->language);
    frame_put_number(&monitor->port.out, order->libraries);
    frame_put_number(&monitor->port.out, order->site != NULL);
    frame_put_number(&monitor->port.out, larger(order->timeout, hardware->is_emulated ? EMULATED_STALL_TIME : 0));
    frame_end(&monitor->port.out, mark);
    if (monitor_await(monitor, order->allow_weaker, wait, error))
        return true;
    struct error cause = *error;
    if (cause.type == ERROR_CANCELLED || cause.type == ERROR_TIMEOUT)
        return false;
    fail(error, ERROR_UNAVAILABLE, "a virtual machine did not boot: %s", cause.message);
    return with_hint(error, "%s", cause.type == ERROR_UNAVAILABLE ? cause.hint : "");
}

static bool fill(const char *path, const struct snapshot_order *order, struct wait wait, struct error *error)
{
    SCOPED_BUFFER struct buffer packages = {0};
    SCOPED_FD int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    SCOPED_FD int memory = memfd_create("memory", MFD_CLOEXEC);
    SCOPED_FD int state = memfd_create("state", MFD_CLOEXEC);
    struct hardware hardware = order->hardware;
    buffer_format(&packages, "%s/packages", path);
    hardware.packages = order->site ? buffer_text(&packages) : NULL;
    if (folder < 0 || state < 0 || ftruncate(memory, (off_t)hardware.memory) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a virtual machine's memory");
    if (order->site && !image_run_builder(order->libexec, (const char *[]){"disk", order->site, hardware.packages}, -1,
                                          wait.cancel, error))
        return false;
    struct monitor monitor;
    bool is_saved = snapshot_boot(&monitor, order, &hardware, memory, wait, error) &&
                    wait_for(-1, 0, (struct wait){clock_now() + SETTLING_TIME, -1}) == WAIT_DEADLINE &&
                    monitor_save(&monitor, state, MEGABYTE, wait, error);
    if (!monitor_close(&monitor))
        return fail(error, ERROR_TEARDOWN_FAILED, "QEMU was killed, but was not seen to go");
    return is_saved && ((store(memory, folder, "memory") && store(state, folder, "state")) ||
                        fail_errno(error, ERROR_UNAVAILABLE, "cannot store a snapshot in %s", path));
}

/* The one that was opened longest ago goes. */
static void make_room(const char *path)
{
    SCOPED_LISTING DIR *stored = listing_open(AT_FDCWD, path);
    char oldest[NAME_MAX + 1] = "";
    time_t earliest = 0;
    size_t count = 0;
    struct stat status;
    for (const char *name = NULL; (name = listing_next(stored)) && fstatat(dirfd(stored), name, &status, 0) == 0;) {
        if (count++ == 0 || status.st_mtime < earliest) {
            earliest = status.st_mtime;
            snprintf(oldest, sizeof oldest, "%s", name);
        }
    }
    if (count >= MAX_STORED)
        tree_remove(dirfd(stored), oldest);
}

static bool make(const struct snapshot *snapshot, const struct snapshot_order *order, int cancel, struct error *error)
{
    SCOPED_WORKSHOP struct workshop workshop = {.lock = -1};
    SCOPED_BUFFER struct buffer work = {0};
    SCOPED_BUFFER struct buffer stored = {0};
    const char *top = order->hardware.image->store.data;
    buffer_format(&work, "%s/work", top);
    buffer_format(&stored, "%s/snapshots", top);
    if (work.failed || stored.failed || !home_make(work.data) || !home_make(stored.data))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder in %s", top);
    if (!workshop_open(&workshop, work.data, slice_after_last(buffer_slice(&snapshot->folder), '/').data,
                       (struct wait){clock_now() + MAKING_TIME, cancel}, error))
        return false;
    if (access(snapshot->folder.data, F_OK) == 0)
        return true;
    if (!fill(workshop.path.data, order, (struct wait){clock_now() + MAKING_TIME, cancel}, error))
        return false;
    make_room(stored.data);
    return rename(workshop.path.data, snapshot->folder.data) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot store a snapshot in %s", stored.data);
}

bool snapshot_open(struct snapshot *snapshot, const struct snapshot_order *order, int cancel, struct error *error)
{
    *snapshot = (struct snapshot){order->hardware, .memory = -1, .state = -1};
    snapshot_name(order, &snapshot->folder);
    buffer_format(&snapshot->packages, "%s/packages", buffer_text(&snapshot->folder));
    snapshot->hardware.packages = order->site ? snapshot->packages.data : NULL;
    if (snapshot->folder.failed || snapshot->packages.failed)
        return fail_no_memory(error);
    if (access(snapshot->folder.data, F_OK) != 0 && !make(snapshot, order, cancel, error))
        return false;
    SCOPED_FD int folder = open(snapshot->folder.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    futimens(folder, NULL);
    if ((snapshot->memory = load(folder, "memory")) >= 0 && (snapshot->state = load(folder, "state")) >= 0)
        return true;
    fail_errno(error, ERROR_UNAVAILABLE, "cannot load the snapshot %s", snapshot->folder.data);
    return with_hint(error, "remove that folder, and it is made again");
}

void snapshot_close(struct snapshot *snapshot)
{
    close_fd(&snapshot->memory);
    close_fd(&snapshot->state);
    buffer_free(&snapshot->folder);
    buffer_free(&snapshot->packages);
}
