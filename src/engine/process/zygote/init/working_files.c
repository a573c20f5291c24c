#include "engine/process/zygote/init/working_files.h"

#include <fcntl.h>
#include <linux/openat2.h>

#include "base/file.h"
#include "engine/process/zygote/folder.h"

/* A write changes both times, and a rename or a restored time changes the second. */
struct fingerprint {
    uint64_t inode;
    uint64_t size;
    uint64_t path_hash;
    struct timespec modified;
    struct timespec changed;
};

static struct fingerprint fingerprint_of(struct slice path, const struct stat *status)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < path.length; i++)
        hash = hash * 257 + (uint8_t)path.data[i];
    return (struct fingerprint){status->st_ino, (uint64_t)status->st_size, hash, status->st_mtim, status->st_ctim};
}

static int compare_fingerprints(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct fingerprint));
}

static size_t given_count(const struct working_files *before)
{
    return before->given.length / sizeof(struct fingerprint);
}

/* Whether the entry is a regular file outside output/ that could be sent. It keeps the walk out of the other folders.
 */
static bool is_working_file(struct folder_entry *entry)
{
    bool is_output = slice_is(entry->path, "output") && S_ISDIR(entry->status.st_mode);
    entry->is_skipped = is_output || delivery_ignores(slice_of(entry->name));
    return !entry->is_skipped && S_ISREG(entry->status.st_mode);
}

void working_files_mark_output(struct working_files *before, int folder)
{
    if (faccessat(folder, "output", F_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) != 0) {
        before->output_mark = (struct timespec){0};
        return;
    }
    /* Files are stamped by a clock that lags by a few milliseconds. */
    uint64_t now = clock_read(CLOCK_REALTIME);
    for (int tries = 0; tries < 100 && clock_read(CLOCK_REALTIME_COARSE) < now; tries++)
        nanosleep(&(struct timespec){.tv_nsec = 500 * MICROSECOND}, NULL);
    before->output_mark = clock_timespec(now);
}

/* A write in the same tick of that clock would leave the file's time as it is, so the time is put just before it. */
static bool note_given(void *context, struct folder_entry *entry)
{
    struct working_files *before = context;
    if (!is_working_file(entry))
        return true;
    uint64_t tick = clock_read(CLOCK_REALTIME_COARSE);
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_timespec(tick - 1 - given_count(before))};
    if (time_is_before(entry->status.st_mtim, clock_timespec(tick)) ||
        (utimensat(entry->at, entry->name, times, AT_SYMLINK_NOFOLLOW) == 0 &&
         fstatat(entry->at, entry->name, &entry->status, AT_SYMLINK_NOFOLLOW) == 0)) {
        struct fingerprint given = fingerprint_of(entry->path, &entry->status);
        buffer_append(&before->given, (struct slice){(const char *)&given, sizeof given});
    }
    return true;
}

void working_files_mark_given(struct working_files *before, int folder)
{
    buffer_clear(&before->given);
    (void)folder_walk(folder, note_given, before);
    if (given_count(before))
        qsort(before->given.data, given_count(before), sizeof(struct fingerprint), compare_fingerprints);
}

static bool find_output(void *context, struct folder_entry *entry)
{
    struct file_search *search = context;
    if (entry->is_too_deep)
        delivery_add_unlisted(search->delivery, true, 0);
    else if (S_ISREG(entry->status.st_mode) && !time_is_before(entry->status.st_ctim, search->before->output_mark))
        delivery_add(search->delivery, true, entry->path, (uint64_t)entry->status.st_size, search);
    return true;
}

static bool find_changed(void *context, struct folder_entry *entry)
{
    struct file_search *search = context;
    const struct working_files *before = search->before;
    bool is_file = is_working_file(entry);
    uint64_t size = is_file ? (uint64_t)entry->status.st_size : 0;
    struct fingerprint found = fingerprint_of(entry->path, &entry->status);
    if (entry->is_too_deep && !entry->is_skipped)
        delivery_add_unlisted(search->delivery, false, size);
    else if (is_file && !(given_count(before) &&
                          bsearch(&found, before->given.data, given_count(before), sizeof found, compare_fingerprints)))
        delivery_add(search->delivery, false, entry->path, size, search);
    return true;
}

static bool read_found(const struct found_file *found, struct buffer *out)
{
    const struct file_search *search = found->source;
    struct stat status;
    struct error ignored;
    SCOPED_BUFFER struct buffer contents = {0};
    SCOPED_FD int file = open_beneath(search->root, found->name.data, O_RDONLY | O_NONBLOCK, RESOLVE_NO_SYMLINKS);
    if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
        !file_read_from(file, "it", found->size, -1, &contents, &ignored))
        return false;
    frame_put_bytes(out, buffer_slice(&contents));
    return true;
}

static void list_output(struct output_files *files, const struct working_files *before, int folder)
{
    int output = openat(folder, "output", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    files->search = (struct file_search){before, &files->delivery, output};
    if (output >= 0 && !folder_walk(output, find_output, &files->search))
        delivery_add_unlisted(&files->delivery, true, 0);
}

bool output_files_find(struct output_files *files, const struct working_files *before, int folder, uint64_t disk)
{
    list_output(files, before, folder);
    return delivery_choose(&files->delivery, disk);
}

bool output_files_put_next(struct output_files *files, struct buffer *out)
{
    return delivery_put_next(&files->delivery, read_found, out);
}

void output_files_free(struct output_files *files)
{
    if (files->search.delivery)
        close_fd(&files->search.root);
    delivery_free(&files->delivery);
}

bool working_files_send(const struct working_files *before, int folder, const struct launch *launch,
                        struct channel *link)
{
    __attribute__((cleanup(output_files_free))) struct output_files files = {0};
    struct file_search elsewhere = {before, &files.delivery, folder};
    list_output(&files, before, folder);
    if (launch->returns != RETURNS_OUTPUT && !folder_walk(folder, find_changed, &elsewhere))
        delivery_add_unlisted(&files.delivery, false, 0);
    return delivery_send(&files.delivery, launch->disk, read_found, link);
}
