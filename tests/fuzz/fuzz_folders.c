/* What a guest may do to the host's folders: an init's calls on a mount, and a virtual machine's changes. Each input
 * gets a writable mount that has links leading out, beside a read-only one and a folder that is not mounted. */
#include <fcntl.h>
#include <stdio.h>

#include "base/tree.h"
#include "broker/mount_server.h"
#include "engine/vm/copies.h"
#include "fuzzing.h"

#define DISK 20000
#define OUTSIDE "what no mount holds"
#define MAX_STEPS 30

static int top = -1;
static struct mount mounts[2];
static struct buffer untouched;

static void make_file(const char *path, const char *text)
{
    SCOPED_FD int file = openat(top, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    CHECK(file >= 0 && file_write_all(file, slice_of(text)));
}

static bool note_entry(void *context, struct tree_entry *entry, struct error *error)
{
    (void)error;
    const struct stat *status = &entry->status;
    entry->is_skipped = slice_is(entry->path, "rw");
    if (!entry->is_skipped)
        buffer_format(context, "%s %o %ld %ld.%ld\n", entry->path.data, status->st_mode, status->st_size,
                      status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    return true;
}

static void describe_others(struct buffer *out)
{
    struct error error;
    CHECK(tree_walk(top, note_entry, out, &error));
}

static void open_folders(void)
{
    if (top < 0) {
        top = open(fuzz_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        CHECK(top >= 0 && mkdirat(top, "ro", 0700) == 0 && mkdirat(top, "out", 0700) == 0);
        make_file("ro/file", "to read");
        make_file("out/file", OUTSIDE);
        mounts[1] = (struct mount){.host = {"ro"}, .folder = openat(top, "ro", O_PATH | O_CLOEXEC)};
        describe_others(&untouched);
    }
    CHECK(mkdirat(top, "rw", 0700) == 0 && mkdirat(top, "rw/in", 0700) == 0);
    CHECK(symlinkat("../out", top, "rw/up") == 0 && symlinkat("../../out/file", top, "rw/in/link") == 0);
    make_file("rw/file", "to change");
    mounts[0] = (struct mount){.host = {"rw"}, .is_writable = true, .folder = openat(top, "rw", O_PATH | O_CLOEXEC)};
}

static bool check_entry(void *context, struct tree_entry *entry, struct error *error)
{
    (void)error;
    mode_t mode = entry->status.st_mode;
    *(uint64_t *)context += S_ISREG(mode) ? (uint64_t)entry->status.st_size : 0;
    CHECK((S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode)) && !(mode & (S_ISUID | S_ISGID)));
    return true;
}

/* Returns the size of the files in the writable mount. */
static uint64_t close_folders(void)
{
    struct error error;
    uint64_t size = 0;
    SCOPED_BUFFER struct buffer others = {0};
    SCOPED_FD int writable = openat(top, "rw", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    describe_others(&others);
    CHECK(slice_equals(buffer_slice(&others), buffer_slice(&untouched)));
    CHECK(tree_walk(writable, check_entry, &size, &error));
    close_fd(&mounts[0].folder);
    tree_remove(top, "rw");
    return size;
}

/* A line is the fields of a call. */
static bool take_calls(struct slice input)
{
    struct mount_usage usage = {0};
    struct open_files open_files = {0};
    struct mount_server server = {&(struct grants){.mounts = mounts, .mount_count = COUNT_OF(mounts)}, DISK, &usage,
                                  &open_files};
    bool is_sound = true;
    /* The fuzzer learns the words from the comparison, and a guest may read back what it has written. */
    bool knows_words = has_text(input, "no mount");
    open_folders();
    for (int step = 0; input.length && step < MAX_STEPS; step++) {
        SCOPED_BUFFER struct buffer call = {0};
        SCOPED_BUFFER struct buffer answer = {0};
        struct mount_reply reply = {WASI_EIO};
        put_fields(&call, slice_split(&input, '\n'));
        if (mount_server_answer(&server, buffer_slice(&call), &answer))
            CHECK(mount_reply_read(&(struct frame){FRAME_MOUNT_REPLY, buffer_slice(&answer)}, &reply));
        CHECK(knows_words || !has_text(reply.data, OUTSIDE));
        is_sound &= reply.status == WASI_OK;
    }
    mount_server_close(&server);
    CHECK(!open_files.index && usage.growth <= DISK);
    /* Each of the four entries that it starts with is to its credit once removed. */
    CHECK(close_folders() <= DISK + strlen("to change") + 4UL * NODE_CHARGE);
    return is_sound;
}

/* A line is a frame. They are all in the channel already, so nothing is waited for. */
static bool take_changes(struct slice input)
{
    struct error error = {0};
    struct monitor monitor = {.port = channel_make(-1, MEGABYTE)};
    struct mount_changes changes = mount_changes_make((struct mount_list){mounts, COUNT_OF(mounts)}, 100);
    for (int step = 0; input.length && step < MAX_STEPS; step++)
        put_frame(&monitor.port.in.bytes, slice_split(&input, '\n'));
    frame_put_raw(&monitor.port.in.bytes, FRAME_READY, (struct slice){0});
    open_folders();
    bool is_sound = copies_collect(&(struct change_source){&monitor.port, &monitor}, -1, &changes, &error) &&
                    copies_apply(&changes, &error);
    mount_changes_drop(&changes);
    channel_close(&monitor.port);
    CHECK(close_folders() <= 100 + strlen("to change"));
    return is_sound || refused(&error);
}

const struct part parts[] = {{"vm", take_changes}, {"calls", take_calls}, {0}};
