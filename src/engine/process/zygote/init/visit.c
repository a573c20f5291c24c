#include "engine/process/zygote/init/visit.h"

#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/listing.h"
#include "wire/init.h"

bool visit_heed_modes(bool heeds)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        sets[i].effective = heeds ? 0 : sets[i].permitted;
    return syscall(SYS_capset, &header, sets) == 0;
}

/* The init can see more than its guest, by way of /proc and its links. Without namespaces it can see the whole host.
 */
static int open_inside(const struct space *space, struct slice path, int flags)
{
    SCOPED_BUFFER struct buffer name = {0};
    SCOPED_FD int root = openat(space->scratch, has_namespaces(space->zygote) ? "/" : ".", O_PATH | O_CLOEXEC);
    buffer_append(&name, path);
    struct open_how how = {(unsigned)(flags | O_CLOEXEC), flags & O_CREAT ? 0644 : 0,
                           RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    SCOPED_FD int file = -1;
    /* The kernel gives up when a rename anywhere might have let ".." out. */
    for (int tries = 0; tries < 8 &&
                        (file = (int)syscall(SYS_openat2, root, buffer_text(&name), &how, sizeof how)) < 0 &&
                        errno == EAGAIN;)
        tries++;
    struct statfs system;
    if (file < 0 || fstatfs(file, &system) != 0)
        return -1;
    errno = EACCES;
    return system.f_type == PROC_SUPER_MAGIC ? -1 : take_fd(&file);
}

/* Looked at first, since opening a pipe or a device is already an act. */
static int open_regular(const struct space *space, struct slice path, int flags)
{
    struct stat status;
    SCOPED_FD int found = open_inside(space, path, O_PATH);
    if (found < 0 ? errno == ENOENT && flags & O_CREAT : fstat(found, &status) == 0 && S_ISREG(status.st_mode))
        return open_inside(space, path, flags | O_NONBLOCK | O_NOCTTY);
    if (found >= 0)
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    return -1;
}

int visit_read(const struct space *space, struct slice path, struct buffer *contents)
{
    struct error error;
    SCOPED_FD int file = open_regular(space, path, O_RDONLY);
    if (file < 0)
        return errno;
    return file_read_from(file, "it", MAX_FILES_SIZE, -1, contents, &error) ? 0 : EFBIG;
}

static int make_folders(const struct space *space, struct slice path)
{
    for (struct slice rest = slice_after(path, 1); slice_has(rest, '/');) {
        SCOPED_BUFFER struct buffer name = {0};
        SCOPED_FD int parent = open_inside(space, slice_first(path, path.length - rest.length), O_PATH | O_DIRECTORY);
        buffer_append(&name, slice_split(&rest, '/'));
        if (parent < 0 || (name.length && mkdirat(parent, name.data, 0755) != 0 && errno != EEXIST))
            return errno;
    }
    return 0;
}

/* What it gains is written first, and nothing of the old is touched until there has been room for that. */
static int overwrite(int file, struct slice contents, uint64_t room)
{
    struct stat old;
    if (fstat(file, &old) != 0)
        return errno;
    size_t kept = smaller((uint64_t)old.st_size, contents.length);
    if (contents.length - kept > room)
        return ENOSPC;
    /* The old file may have holes. */
    if (kept && fallocate(file, 0, 0, (off_t)kept) != 0 && errno == ENOSPC)
        return ENOSPC;
    if (lseek(file, (off_t)kept, SEEK_SET) < 0 || !file_write_all(file, slice_after(contents, kept))) {
        int cause = errno;
        return ftruncate(file, old.st_size) == 0 ? cause : errno;
    }
    bool is_written =
        !old.st_size || (lseek(file, 0, SEEK_SET) == 0 && file_write_all(file, slice_first(contents, kept)) &&
                         ftruncate(file, (off_t)contents.length) == 0);
    return is_written ? 0 : errno;
}

static void remove_file(const struct space *space, struct slice path)
{
    SCOPED_BUFFER struct buffer name = {0};
    buffer_append(&name, slice_after_last(path, '/'));
    SCOPED_FD int folder = open_inside(space, slice_first(path, path.length - name.length), O_PATH | O_DIRECTORY);
    unlinkat(folder, buffer_text(&name), 0);
}

int visit_write(const struct space *space, struct slice path, struct slice contents, uint64_t room)
{
    int status = make_folders(space, path);
    if (status)
        return status;
    SCOPED_FD int file = open_inside(space, path, O_WRONLY | O_CREAT | O_EXCL);
    bool is_new = file >= 0;
    if (!is_new && (file = open_regular(space, path, O_WRONLY | O_CREAT)) < 0)
        return errno;
    status = overwrite(file, contents, room);
    if (status && is_new)
        remove_file(space, path);
    return status;
}

int visit_list(const struct space *space, struct slice path, struct buffer *entries)
{
    SCOPED_FD int folder = open_inside(space, path, O_PATH | O_DIRECTORY);
    SCOPED_LISTING DIR *names = folder >= 0 ? listing_open(folder, ".") : NULL;
    if (!names)
        return errno;
    for (const char *name = NULL; entries->length <= MAX_VALUE_SIZE && (name = listing_next(names));) {
        struct stat status;
        if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        mode_t mode = status.st_mode;
        frame_put_bytes(entries, slice_of(name));
        frame_put_number(entries, S_ISREG(mode)   ? ENTRY_FILE
                                  : S_ISDIR(mode) ? ENTRY_FOLDER
                                  : S_ISLNK(mode) ? ENTRY_LINK
                                                  : ENTRY_OTHER);
        frame_put_number(entries, S_ISREG(mode) ? (uint64_t)status.st_size : 0);
    }
    return entries->failed ? ENOMEM : entries->length > MAX_VALUE_SIZE ? EFBIG : 0;
}
