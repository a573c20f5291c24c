#include "engine/process/zygote/init/file_system.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/listing.h"
#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/naming.h"
#include "engine/process/zygote/init/paths.h"

struct guest_file {
    struct open_file file;
    int fd;
    DIR *entries; /* which then owns `fd` */
    bool is_stage;
    bool is_in_memory;
};

static struct init *init_of(struct file_system *system)
{
    return ((struct guest_files *)system)->init;
}

static const struct space *space_of(struct file_system *system)
{
    return &init_of(system)->space;
}

static int fd_of(const struct open_file *file)
{
    return ((const struct guest_file *)file)->fd;
}

/* Whether it is in the sandbox's own tmpfs, which refuses what does not fit, and where links do no harm. */
static bool is_in_scratch(const struct space *space, int fd)
{
    struct stat own;
    struct stat scratch;
    return has_namespaces(space->zygote) && fstat(fd, &own) == 0 && fstat(space->scratch, &scratch) == 0 &&
           own.st_dev == scratch.st_dev;
}

static bool is_same_file(const struct statx *status, int at, const char *name)
{
    struct stat other;
    return fstatat(at, name, &other, AT_SYMLINK_NOFOLLOW) == 0 && other.st_ino == status->stx_ino &&
           other.st_dev == makedev(status->stx_dev_major, status->stx_dev_minor);
}

static int describe(struct file_system *system, int at, const char *name, struct file_entry *entry)
{
    const struct space *space = space_of(system);
    char *target = ((struct guest_files *)system)->target;
    struct statx status;
    if (statx(at, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS, &status) != 0)
        return errno;
    mode_t mode = status.stx_mode;
    struct statx_timestamp time = status.stx_mtime;
    ssize_t length = S_ISLNK(mode) ? readlinkat(at, name, target, MAX_PATH_LENGTH - 1) : 0;
    *entry = (struct file_entry){
        .name = slice_of(name),
        .type = S_ISREG(mode)   ? FILE_REGULAR
                : S_ISDIR(mode) ? FILE_FOLDER
                : S_ISLNK(mode) ? FILE_LINK
                                : FILE_OTHER,
        .size = status.stx_size,
        .mode = mode & ALLPERMS,
        .modified =
            time.tv_sec < 0 ? 0 : smaller((uint64_t)time.tv_sec, UINT64_MAX / SECOND - 1) * SECOND + time.tv_nsec,
        .target = {target, length > 0 ? (size_t)length : 0},
        .is_mount = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
    };
    /* Without namespaces these are plain folders. */
    if (S_ISDIR(mode) && !has_namespaces(space->zygote))
        entry->is_mount |= is_same_file(&status, space->scratch, ".") || is_same_file(&status, space->scratch, "tmp") ||
                           is_same_file(&status, space->scratch, "sandbox");
    return 0;
}

static int stat_path(struct file_system *system, struct file_path path, bool follows, struct file_entry *entry)
{
    SCOPED_FD int found = path_open(space_of(system), path, O_PATH | (follows ? 0 : O_NOFOLLOW));
    return found < 0 ? errno : describe(system, found, "", entry);
}

/* Looked at first, since opening a pipe or a device is already an act. What was looked at is what is opened. */
static int open_regular(const struct space *space, struct file_path path, int flags)
{
    struct stat status;
    SCOPED_FD int found = path_open(space, path, O_PATH);
    if (found < 0 && errno == ENOENT && flags & O_CREAT)
        found = path_open(space, path, flags | O_NONBLOCK | O_NOCTTY);
    if (found < 0 || fstat(found, &status) != 0)
        return -1;
    errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    return S_ISREG(status.st_mode)
               ? openat(space->proc, fd_name(found).text, (flags & ~O_CREAT) | O_NONBLOCK | O_CLOEXEC)
               : -1;
}

/* A stage is on the file system that it is for. But scratch space need not have room for a file twice, and not every
 * file system has files without a name: then it is in memory. */
static int open_stage(struct file_system *system, struct file_path path, struct guest_file *stage)
{
    const struct space *space = space_of(system);
    struct stat old = {0};
    SCOPED_FD int target = open_regular(space, path, O_WRONLY);
    if (target < 0 ? errno != ENOENT : fstat(target, &old) != 0)
        return -1;
    SCOPED_FD int folder = path_open_nearest_folder(space, path.text);
    stage->is_stage = true;
    stage->file.most = file_system_bound(system) + (uint64_t)old.st_blocks * 512;
    if (target < 0 || !is_in_scratch(space, target)) {
        int unnamed = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0644);
        if (unnamed >= 0 || (target < 0 && (errno == EROFS || errno == EACCES || errno == ENOSPC)))
            return unnamed;
    }
    stage->is_in_memory = true;
    stage->file.most = file_system_bound(system);
    return memfd_create("upload", MFD_CLOEXEC);
}

static void close_file(struct file_system *system, struct open_file *file)
{
    (void)system;
    struct guest_file *own = (struct guest_file *)file;
    if (own->entries)
        closedir(own->entries);
    else
        close_fd(&own->fd);
    free(own);
}

static int open_file(struct file_system *system, struct file_path path, enum file_access access,
                     struct open_file **file)
{
    const struct space *space = space_of(system);
    struct stat status;
    struct guest_file *own = calloc(1, sizeof *own);
    if (!own)
        return ENOMEM;
    own->fd = access == OPEN_TO_STAGE  ? open_stage(system, path, own)
              : access == OPEN_TO_LIST ? path_open(space, path, O_RDONLY | O_DIRECTORY)
              : access == OPEN_TO_CREATE
                  ? path_open(space, path, O_WRONLY | O_CREAT | O_EXCL)
                  : open_regular(space, path, access == OPEN_TO_READ ? O_RDONLY : O_WRONLY | O_CREAT);
    if (own->fd >= 0 && fstat(own->fd, &status) == 0 &&
        (access != OPEN_TO_LIST || (own->entries = fdopendir(own->fd)))) {
        own->file.size = (uint64_t)status.st_size;
        /* Holes cost the guest nothing, and would cost the reader its memory or its disk. */
        if (access != OPEN_TO_READ || own->file.size <= (uint64_t)status.st_blocks * 512 + file_system_bound(system) ||
            (uint64_t)lseek(own->fd, 0, SEEK_HOLE) == own->file.size) {
            *file = &own->file;
            return 0;
        }
        errno = EFBIG;
    }
    int cause = errno;
    close_file(system, &own->file);
    return cause;
}

static int next_entry(struct file_system *system, struct open_file *folder, struct file_entry *entry)
{
    for (;;) {
        *entry = (struct file_entry){0};
        errno = 0;
        const char *name = listing_next(((struct guest_file *)folder)->entries);
        int status = name ? describe(system, fd_of(folder), name, entry) : errno;
        if (!name || status != ENOENT)
            return status;
    }
}

static int read_file(struct file_system *system, struct open_file *file, uint64_t offset, size_t most,
                     struct buffer *out)
{
    (void)system;
    char *room = buffer_reserve(out, most);
    ssize_t count = room ? pread(fd_of(file), room, most, (off_t)offset) : -1;
    if (count < 0)
        return room ? errno : ENOMEM;
    buffer_commit(out, (size_t)count);
    if (((struct guest_file *)file)->is_stage && count)
        fallocate(fd_of(file), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, count);
    return 0;
}

/* A virtual machine has little more memory than its guest's `ram` and `disk`. */
static bool machine_has_memory(void)
{
    struct sysinfo machine;
    return sysinfo(&machine) == 0 && machine.sharedram < machine.totalram / 4 * 3;
}

static int write_file(struct file_system *system, struct open_file *file, uint64_t offset, struct slice bytes)
{
    (void)system;
    if (((struct guest_file *)file)->is_in_memory && offset >= 16 * MEGABYTE && !machine_has_memory())
        return ENOSPC;
    return lseek(fd_of(file), (off_t)offset, SEEK_SET) >= 0 && file_write_all(fd_of(file), bytes) ? 0 : errno;
}

static int resize_file(struct file_system *system, struct open_file *file, uint64_t size)
{
    (void)system;
    return ftruncate(fd_of(file), (off_t)size) == 0 ? 0 : errno;
}

static int reserve(struct file_system *system, struct open_file *file, uint64_t offset, uint64_t length)
{
    (void)system;
    return fallocate(fd_of(file), 0, (off_t)offset, (off_t)length) != 0 && errno == ENOSPC ? ENOSPC : 0;
}

static int adopt(struct file_system *system, struct open_file *stage, struct file_path path)
{
    const struct space *space = space_of(system);
    struct short_name name;
    SCOPED_FD int folder = path_open_parent(space, path, &name);
    if (folder < 0)
        return errno;
    return linkat(space->proc, fd_name(fd_of(stage)).text, folder, name.text, AT_SYMLINK_FOLLOW) == 0 ? 0 : EXDEV;
}

/* Measuring is a walk of the mounts, which is spared while even the highest estimate leaves room. */
static uint64_t room_on_host(struct guest_files *files, uint64_t wanted)
{
    struct init *init = files->init;
    uint64_t disk = files->system.disk;
    uint64_t room = beyond(disk, larger(files->granted, growth_estimate(&init->growth)));
    if (wanted > room)
        room = limits_disk_room(init);
    files->granted = add_saturating(disk - room, wanted);
    return room;
}

static uint64_t room_at(struct file_system *system, struct file_path path, uint64_t wanted)
{
    const struct space *space = space_of(system);
    SCOPED_FD int place = path_open(space, path, O_PATH | O_NOFOLLOW);
    struct stat status;
    /* A link may lead anywhere, even where there is nothing yet. */
    bool is_link = place >= 0 && fstat(place, &status) == 0 && S_ISLNK(status.st_mode);
    if (place < 0)
        place = path_open_nearest_folder(space, path.text);
    if (is_link) {
        close_fd(&place);
        place = path_open(space, path, O_PATH);
    }
    return is_in_scratch(space, place) ? UINT64_MAX : room_on_host((struct guest_files *)system, wanted);
}

static int make_folder(struct file_system *system, struct file_path path)
{
    struct short_name name;
    SCOPED_FD int folder = path_open_parent(space_of(system), path, &name);
    return folder >= 0 && mkdirat(folder, name.text, 0755) == 0 ? 0 : errno;
}

/* In a mount, the host itself might later follow it. */
static int make_link(struct file_system *system, struct file_path path, struct slice target)
{
    struct short_name name;
    SCOPED_FD int folder = path_open_parent(space_of(system), path, &name);
    /* Without namespaces, the scratch space is a folder of the host's. */
    return folder < 0                                  ? errno
           : !has_namespaces(space_of(system)->zygote) ? EPERM
                                                       : naming_make_link(init_of(system), folder, name.text, target);
}

static int set_attributes(struct file_system *system, struct file_path path, const struct file_entry *like)
{
    const struct space *space = space_of(system);
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_timespec(like->modified)};
    struct stat status;
    SCOPED_FD int found = path_open(space, path, O_PATH | O_NOFOLLOW);
    if (found < 0 || fstat(found, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return EINVAL;
    return utimensat(space->proc, fd_name(found).text, times, 0) == 0 &&
                   fchmodat(space->proc, fd_name(found).text, (mode_t)like->mode & ACCESSPERMS, 0) == 0
               ? 0
               : errno;
}

static int unlink_name(struct file_system *system, struct file_path path, bool is_folder)
{
    struct short_name name;
    SCOPED_FD int folder = path_open_parent(space_of(system), path, &name);
    return folder >= 0 && unlinkat(folder, name.text, is_folder ? AT_REMOVEDIR : 0) == 0 ? 0 : errno;
}

/* /sandbox and /tmp are mounts of one file system. By way of its own mount, a rename between them needs no copy. */
static int rename_in_scratch(const struct space *space, int source, const char *from, int target, const char *to)
{
    SCOPED_FD int real_source = path_open_in_scratch(space, source, from);
    SCOPED_FD int real_target = real_source < 0 ? -1 : path_open_in_scratch(space, target, to);
    return real_target >= 0 && renameat(real_source, from, real_target, to) == 0 ? 0 : errno;
}

static int rename_path(struct file_system *system, struct file_path from, struct file_path to)
{
    const struct space *space = space_of(system);
    struct short_name old;
    struct short_name new;
    struct stat moved;
    SCOPED_FD int source = path_open_parent(space, from, &old);
    SCOPED_FD int target = source < 0 ? -1 : path_open_parent(space, to, &new);
    if (target < 0 || fstatat(source, old.text, &moved, AT_SYMLINK_NOFOLLOW) != 0)
        return errno;
    int status = naming_rename(init_of(system), source, old.text, target, new.text, 0);
    if (status != EXDEV)
        return status;
    if (is_in_scratch(space, source) && is_in_scratch(space, target))
        return rename_in_scratch(space, source, old.text, target, new.text);
    struct statvfs mount;
    if (fstatvfs(source, &mount) != 0)
        return errno;
    return mount.f_flag & ST_RDONLY ? EROFS : faccessat(source, ".", W_OK, AT_EACCESS) == 0 ? EXDEV : errno;
}

struct file_system *guest_files_of(struct init *init)
{
    static const struct file_calls calls = {
        .stat = stat_path,
        .open = open_file,
        .close = close_file,
        .next = next_entry,
        .read = read_file,
        .write = write_file,
        .resize = resize_file,
        .reserve = reserve,
        .adopt = adopt,
        .room = room_at,
        .make_folder = make_folder,
        .make_link = make_link,
        .set_attributes = set_attributes,
        .unlink = unlink_name,
        .rename = rename_path,
    };
    init->guest_files.system.calls = &calls;
    init->guest_files.system.disk = init->space.disk;
    init->guest_files.init = init;
    return &init->guest_files.system;
}
