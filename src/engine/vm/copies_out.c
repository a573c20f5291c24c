/* Whatever the machine says has changed is hostile. Only files, folders and links beneath a writable mount are
 * taken, and no link on the host is followed. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <search.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/links.h"
#include "base/replacement.h"
#include "base/text.h"
#include "engine/vm/copies.h"
#include "model/units.h"
#include "model/value.h"
#include "wire/machine.h"

#define COLLECTING_TIME (300 * SECOND)
#define MOST_HELD (4 * MEGABYTE)
#define MAX_CHANGES ((uint64_t)2 * MAX_FILES_COUNT)

struct tally {
    struct mount_changes *changes;
    size_t first_mount;
    uint64_t room; /* what is left of `disk` */
    uint64_t size;
    uint64_t most_size; /* the room, and once that is passed the size of the mounts too */
    void *replaced; /* the inodes of the host's files that the changes replace or remove, so that none counts twice */
    int cancel;
    struct buffer open; /* the mount and the path of the file that COPY_MORE may add to */
};

static bool is_sound(struct copy *copy, struct tally *tally)
{
    struct mount_list mounts = tally->changes->mounts;
    SCOPED_BUFFER struct buffer name = {0};
    copy->mount -= tally->first_mount;
    frame_put_number(&name, copy->mount);
    buffer_append(&name, copy->path);
    bool is_in_turn =
        copy->kind != COPY_MORE || (slice_equals(buffer_slice(&name), buffer_slice(&tally->open)) && !name.failed);
    bool has_data = copy->kind == COPY_FILE || copy->kind == COPY_MORE;
    buffer_clear(&tally->open);
    buffer_append(&tally->open, has_data ? buffer_slice(&name) : (struct slice){0});
    return is_in_turn && copy->mount < mounts.count && mounts.items[copy->mount].is_writable &&
           (copy->kind == COPY_LINK
                ? copy->data.length && copy->data.length < MAX_PATH_LENGTH && !slice_has(copy->data, '\0')
                : has_data || copy->data.length == 0);
}

static bool check_link(const struct mount *mount, const struct copy *copy, struct error *error)
{
    if (mount->is_private || link_is_within(copy->data, text_count(copy->path, '/'), &(struct link_bounds){0}))
        return true;
    fail(error, ERROR_TASK, "nothing was copied back: the link %.*s would lead out of its mount", SHOWN(copy->path));
    return with_hint(error, "remove it, or mount the folder as :review");
}

static int compare_inodes(const void *a, const void *b)
{
    return memcmp(a, b, 2 * sizeof(uint64_t));
}

static void note_replaced(const struct mount *mount, struct slice path, struct tally *tally)
{
    struct stat old;
    SCOPED_BUFFER struct buffer name = {0};
    buffer_append(&name, path);
    SCOPED_FD int file = open_beneath(mount->folder, buffer_text(&name), O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
    /* A new file takes its place, so one with another name keeps its space. */
    if (file < 0 || fstat(file, &old) != 0 || !S_ISREG(old.st_mode) || old.st_nlink != 1 ||
        time_is_before(old.st_ctim, clock_timespec(mount->view.lower_before)))
        return;
    uint64_t *inode = malloc(2 * sizeof *inode);
    if (inode)
        memcpy(inode, (uint64_t[]){old.st_dev, old.st_ino}, 2 * sizeof *inode);
    uint64_t **entry = inode ? tsearch(inode, &tally->replaced, compare_inodes) : NULL;
    if (entry && *entry == inode)
        tally->changes->freed =
            add_saturating(tally->changes->freed, smaller((uint64_t)old.st_size, (uint64_t)old.st_blocks * 512));
    else
        free(inode);
}

static bool refuse_growth(uint64_t most, struct error *error)
{
    fail(error, ERROR_TASK, "the code added more to its mounts than %s or %d files, so nothing was copied back",
         units_show_size(most).text, MAX_FILES_COUNT);
    return with_hint(error, "raise the limit with --disk");
}

/* The net growth is known only at the end. Until then, what is kept here is bounded by what could be freed. */
static bool has_room(struct tally *tally, struct error *error)
{
    const struct mount_changes *changes = tally->changes;
    uint64_t present = 0;
    if (tally->size > tally->room && tally->most_size == tally->room) {
        if (!copies_measure(&(struct recipe){.mounts = changes->mounts}, tally->cancel, &present, error))
            return false;
        tally->most_size = add_saturating(tally->room, present);
    }
    return (tally->size <= tally->most_size && changes->count <= MAX_CHANGES + tally->most_size / COPY_PIECE_SIZE) ||
           refuse_growth(changes->disk, error);
}

/* Beside where they are going. A file system that has no files without names leaves them in memory. */
static bool spill(struct mount_changes *changes, const struct mount *mount, struct error *error)
{
    if (changes->spool < 0)
        changes->spool = openat(mount->folder, ".", O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (changes->spool < 0)
        return true;
    if (!file_write_all(changes->spool, buffer_slice(&changes->held)))
        return fail_errno(error, ERROR_UNAVAILABLE, "nothing was copied back: cannot write to %s", mount_name(mount));
    buffer_truncate(&changes->held, 0);
    return true;
}

static bool take(struct frame *frame, struct tally *tally, struct error *error)
{
    struct mount_changes *changes = tally->changes;
    struct copy copy;
    if (!copy_read(frame, &copy) || !is_sound(&copy, tally))
        return fail(error, ERROR_CRASHED, "the virtual machine sent a change that it may not make");
    if (!value_is_file_name(copy.path))
        return fail(error, ERROR_CRASHED, "the virtual machine sent a name that is not a plain path in UTF-8");
    tally->size += copy.data.length;
    changes->count++;
    if (!has_room(tally, error))
        return false;
    const struct mount *mount = &changes->mounts.items[copy.mount];
    if (copy.kind == COPY_LINK && !check_link(mount, &copy, error))
        return false;
    if (copy.kind == COPY_FILE || copy.kind == COPY_GONE)
        note_replaced(mount, copy.path, tally);
    copy_write(&changes->held, &copy);
    return (!changes->held.failed || fail_no_memory(error)) &&
           (changes->held.length < MOST_HELD || spill(changes, mount, error));
}

static bool explain(const struct change_source *source, enum wait_result result, struct frame *last,
                    struct error *error)
{
    if (result == WAIT_FAILED && source->monitor)
        return monitor_explain(source->monitor, error);
    if (result == WAIT_FAILED && source->channel->failure != EMSGSIZE)
        return fail(error, ERROR_SANDBOX_GONE, "the sandbox ended before its changes were copied back");
    if (result == WAIT_CANCELLED)
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (result == WAIT_READY && last->type == FRAME_UNAVAILABLE)
        return helper_read_refusal(last, error) ||
               fail(error, ERROR_TASK, "nothing was copied back: %s", error->message);
    return fail(error, ERROR_CRASHED, "the virtual machine did not say what it had changed");
}

bool copies_collect(const struct change_source *source, int cancel, struct mount_changes *changes, struct error *error)
{
    /* Only changes that stopped halfway can have gone over, and the host's folders may then be in any state. */
    int64_t room = (int64_t)smaller(changes->disk, INT64_MAX / 2) - changes->growth;
    if (room < 0)
        return refuse_growth(changes->disk, error);
    struct wait wait = {clock_now() + COLLECTING_TIME, cancel};
    struct tally tally = {changes, source->first_mount, (uint64_t)room, .most_size = (uint64_t)room, .cancel = cancel};
    struct frame frame = {0};
    enum wait_result result = WAIT_READY;
    *error = (struct error){0};
    collection_write(&source->channel->out, (struct collection){++changes->asked, changes->applied, source->is_last});
    while ((result = channel_receive(source->channel, wait, &frame)) == WAIT_READY && clock_now() < wait.deadline &&
           (frame.type == FRAME_GONE || (frame.type == FRAME_COPY && take(&frame, &tally, error)))) {
    }
    buffer_free(&tally.open);
    tdestroy(tally.replaced, free);
    if (error->type)
        return false;
    if (result != WAIT_READY || frame.type != FRAME_READY)
        return explain(source, result, &frame, error);
    return tally.size <= add_saturating(tally.room, changes->freed) || refuse_growth(changes->disk, error);
}

struct writing {
    struct replacement place;
    uint64_t mount;
};

static bool apply(const struct mount *mount, const struct copy *copy, struct replacement *place)
{
    if (copy->kind == COPY_MORE)
        return file_write_all(place->file, copy->data);
    if (!replacement_commit(place, 0))
        return false;
    if (!replacement_open(place, mount->folder, copy->path, false))
        return copy->kind == COPY_GONE && errno == ENOENT;
    if (copy->kind == COPY_FILE)
        return replacement_draft_file(place, (mode_t)copy->mode) && file_write_all(place->file, copy->data);
    if (copy->kind == COPY_LINK)
        return replacement_draft_link(place, copy->data);
    /* A folder stays if the host has put something in it meanwhile. */
    return copy->kind == COPY_FOLDER ? replacement_make_folder(place, (mode_t)copy->mode)
                                     : replacement_remove(place) || errno == ENOTEMPTY;
}

static bool apply_frames(struct mount_changes *changes, struct frame_reader *reader, struct writing *writing)
{
    for (struct frame frame; frame_reader_next(reader, &frame) == FRAME_WHOLE;) {
        struct copy copy;
        if (!copy_read(&frame, &copy))
            return false;
        writing->mount = copy.mount;
        changes->growth += (int64_t)copy.data.length;
        if (!apply(&changes->mounts.items[copy.mount], &copy, &writing->place))
            return false;
    }
    return true;
}

static bool apply_spool(struct mount_changes *changes, struct writing *writing)
{
    struct frame_reader reader = {.limit = SIZE_MAX};
    ssize_t count = 1;
    for (off_t at = 0; count > 0; at += count) {
        frame_reader_compact(&reader);
        char *room = buffer_reserve(&reader.bytes, MOST_HELD);
        count = room ? pread(changes->spool, room, MOST_HELD, at) : -1;
        if (count > 0)
            buffer_commit(&reader.bytes, (size_t)count);
        if (count > 0 && !apply_frames(changes, &reader, writing))
            count = -1;
    }
    buffer_free(&reader.bytes);
    return count == 0;
}

bool copies_apply(struct mount_changes *changes, struct error *error)
{
    struct writing writing = {replacement_make(NULL)};
    bool is_applied = (changes->spool < 0 || apply_spool(changes, &writing)) &&
                      apply_frames(changes, &(struct frame_reader){changes->held, .limit = SIZE_MAX}, &writing) &&
                      replacement_commit(&writing.place, 0);
    if (is_applied) {
        changes->growth -= (int64_t)changes->freed;
        changes->applied = changes->asked;
    } else {
        fail_errno(error, ERROR_UNAVAILABLE, "the code succeeded, but copying its changes back stopped at %s",
                   buffer_text(&writing.place.name));
        error_set_hint(error, "the changes before that one were made in %s",
                       mount_name(&changes->mounts.items[writing.mount]));
    }
    replacement_close(&writing.place);
    mount_changes_drop(changes);
    return is_applied;
}
