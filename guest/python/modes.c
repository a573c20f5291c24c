/* Permission bits, which WASI lacks. A file has its mount's, or those that the usual umask gives, unless the code has
 * asked for others, which are kept here. The linker sends CPython's calls through the __wrap_ functions. */
#include "hooks.h"

#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <wasi/api.h>

#define PERMISSIONS 07777
#define USUAL_UMASK 022
#define FILE_MODE 0666
#define FOLDER_MODE 0777
/* The user `sandbox`, as on the process engine. */
#define OWNER 1000
#define BLOCK_SIZE 4096
#define SECTOR_SIZE 512
/* GUEST_CHANNEL_FD of the worker. */
#define CHANNEL_FD 6
/* See MOUNT_HAS_MODE in src/wire/mount.h. */
#define MOUNT_HAS_MODE 0x8000
#define MOUNT_MODE_OFFSET 18
#define MOUNT_SETS_MODE 0x8000
#define SCRATCH_DEVICE 1

struct mode {
    uint64_t device;
    uint64_t inode;
    mode_t bits;
};

static void *modes;
static mode_t mask = USUAL_UMASK;
/* No higher descriptor has been opened for writing. */
static int last_writable;
/* From the last filestat, of which wasi-libc keeps only the fields that it knows. */
static uint16_t mount_mode;

static int compare(const void *one, const void *other)
{
    return memcmp(one, other, offsetof(struct mode, bits));
}

static int remember(struct mode mode)
{
    struct mode *added = malloc(sizeof *added);
    if (!added)
        return -1;
    *added = mode;
    struct mode **found = (struct mode **)tsearch(added, &modes, compare);
    if (found)
        **found = mode;
    if (!found || *found != added)
        free(added);
    return found ? 0 : -1; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

static int complete(int result, struct stat *status)
{
    if (result != 0)
        return result;
    struct mode **found = (struct mode **)tfind(&(struct mode){status->st_dev, status->st_ino}, &modes, compare);
    mode_t usual = (S_ISDIR(status->st_mode) ? FOLDER_MODE : FILE_MODE) & ~USUAL_UMASK;
    if (mount_mode & MOUNT_HAS_MODE)
        usual = mount_mode & PERMISSIONS;
    status->st_mode |= found ? (*found)->bits : S_ISLNK(status->st_mode) ? FOLDER_MODE : usual;
    status->st_blksize = BLOCK_SIZE;
    status->st_blocks = (status->st_size + BLOCK_SIZE - 1) / BLOCK_SIZE * (BLOCK_SIZE / SECTOR_SIZE);
    status->st_uid = status->st_gid = OWNER;
    return 0;
}

int __real_open(const char *path, int flags, ...);
int __real_openat(int at, const char *path, int flags, ...);

/* Only a private mount takes it. */
static int set_in_mount(int at, const char *path, mode_t bits)
{
    int fd = at == AT_FDCWD ? __real_open(path, O_RDONLY) : __real_openat(at, path, O_RDONLY);
    int is_set = fd >= 0 && __wasi_fd_filestat_set_times(fd, bits, 0, MOUNT_SETS_MODE) == 0;
    if (fd >= 0)
        close(fd);
    return is_set;
}

/* set_mount_mode(folder or None, path or descriptor, bits) -> whether the mount has it */
PyObject *modes_set_in_mount(PyObject *module, PyObject *arguments)
{
    PyObject *folder = NULL;
    PyObject *place = NULL;
    unsigned bits = 0;
    if (!PyArg_ParseTuple(arguments, "OOI", &folder, &place, &bits))
        return NULL;
    int is_set = PyBytes_Check(place)
                     ? set_in_mount(folder == Py_None ? AT_FDCWD : PyLong_AsInt(folder), PyBytes_AS_STRING(place), bits)
                     : __wasi_fd_filestat_set_times(PyLong_AsInt(place), bits, 0, MOUNT_SETS_MODE) == 0;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_set);
}

/* set_mode(device, inode, bits) */
PyObject *modes_set(PyObject *module, PyObject *arguments)
{
    struct mode mode = {0};
    if (!PyArg_ParseTuple(arguments, "KKI", &mode.device, &mode.inode, &mode.bits))
        return NULL;
    mode.bits &= PERMISSIONS;
    return remember(mode) == 0 ? Py_None : PyErr_NoMemory();
}

PyObject *modes_umask(PyObject *module, PyObject *new_mask)
{
    int bits = PyLong_AsInt(new_mask);
    if (PyErr_Occurred())
        return NULL;
    mode_t previous = mask;
    mask = bits & FOLDER_MODE;
    return PyLong_FromUnsignedLong(previous);
}

/* Whether any file is open for writing. */
PyObject *modes_has_open_files(PyObject *module, PyObject *unused)
{
    for (; last_writable > STDERR_FILENO; last_writable--) {
        int flags = last_writable == CHANNEL_FD ? -1 : fcntl(last_writable, F_GETFL);
        if (flags >= 0 && flags & O_WRONLY)
            return Py_True;
    }
    return Py_False;
}

static __wasi_errno_t note_mount_mode(__wasi_errno_t result, const __wasi_filestat_t *status)
{
    if (result == 0)
        memcpy(&mount_mode, (const char *)status + MOUNT_MODE_OFFSET, sizeof mount_mode);
    return result;
}

__wasi_errno_t __real___wasi_fd_filestat_get(__wasi_fd_t fd, __wasi_filestat_t *status);
__wasi_errno_t __real___wasi_path_filestat_get(__wasi_fd_t at, __wasi_lookupflags_t flags, const char *path,
                                               __wasi_filestat_t *status);

__wasi_errno_t __wrap___wasi_fd_filestat_get(__wasi_fd_t fd, __wasi_filestat_t *status)
{
    return note_mount_mode(__real___wasi_fd_filestat_get(fd, status), status);
}

__wasi_errno_t __wrap___wasi_path_filestat_get(__wasi_fd_t at, __wasi_lookupflags_t flags, const char *path,
                                               __wasi_filestat_t *status)
{
    return note_mount_mode(__real___wasi_path_filestat_get(at, flags, path, status), status);
}

int __real_fstat(int fd, struct stat *status);
int __real_fstatat(int at, const char *path, struct stat *status, int flags);
int __real_mkdir(const char *path, mode_t mode);
int __real_mkdirat(int at, const char *path, mode_t mode);

int __wrap_fstat(int fd, struct stat *status)
{
    return complete(__real_fstat(fd, status), status);
}

int __wrap_fstatat(int at, const char *path, struct stat *status, int flags)
{
    return complete(__real_fstatat(at, path, status, flags), status);
}

int __wrap_stat(const char *path, struct stat *status)
{
    return __wrap_fstatat(AT_FDCWD, path, status, 0);
}

int __wrap_lstat(const char *path, struct stat *status)
{
    return __wrap_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

/* Sets errno if the owner lacks one of the `wanted` bits. */
static int is_forbidden(const struct stat *status, mode_t wanted)
{
    if ((status->st_mode & wanted) == wanted)
        return 0;
    errno = EACCES;
    return 1;
}

/* wasi-libc's openat() would call open(), and so come back here. Its mkdirat() is the same. */
static int open_unchecked(int at, const char *path, int flags)
{
    return at == AT_FDCWD ? __real_open(path, flags) : __real_openat(at, path, flags);
}

int __wrap_openat(int at, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t bits = (flags & O_CREAT ? va_arg(rest, mode_t) : 0) & PERMISSIONS & ~mask;
    va_end(rest);
    struct stat status;
    int is_unusual = flags & O_CREAT && bits != (FILE_MODE & ~USUAL_UMASK);
    int exists = !(flags & O_EXCL) && (modes || is_unusual) && __wrap_fstatat(at, path, &status, 0) == 0;
    if (exists && is_forbidden(&status, (flags & O_RDONLY ? S_IRUSR : 0) | (flags & O_WRONLY ? S_IWUSR : 0)))
        return -1;
    int fd = open_unchecked(at, path, flags);
    if (flags & O_WRONLY && fd > last_writable)
        last_writable = fd;
    if (fd >= 0 && is_unusual && !exists && __real_fstat(fd, &status) == 0 &&
        (status.st_dev == SCRATCH_DEVICE || __wasi_fd_filestat_set_times(fd, bits, 0, MOUNT_SETS_MODE) != 0))
        remember((struct mode){status.st_dev, status.st_ino, bits});
    return fd;
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t bits = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return __wrap_openat(AT_FDCWD, path, flags, bits);
}

int __wrap_mkdirat(int at, const char *path, mode_t mode)
{
    struct stat status;
    mode_t bits = mode & PERMISSIONS & ~mask;
    int result = at == AT_FDCWD ? __real_mkdir(path, mode) : __real_mkdirat(at, path, mode);
    if (result == 0 && bits != (FOLDER_MODE & ~USUAL_UMASK) && __real_fstatat(at, path, &status, 0) == 0 &&
        (status.st_dev == SCRATCH_DEVICE || !set_in_mount(at, path, bits)))
        remember((struct mode){status.st_dev, status.st_ino, bits});
    return result;
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    return __wrap_mkdirat(AT_FDCWD, path, mode);
}

int __wrap_faccessat(int at, const char *path, int wanted, int flags)
{
    struct stat status;
    mode_t bits = (wanted & R_OK ? S_IRUSR : 0) | (wanted & W_OK ? S_IWUSR : 0) | (wanted & X_OK ? S_IXUSR : 0);
    if (__wrap_fstatat(at, path, &status, flags & AT_SYMLINK_NOFOLLOW) != 0 || is_forbidden(&status, bits))
        return -1;
    if (!(wanted & W_OK) || S_ISLNK(status.st_mode))
        return 0;
    /* Only an attempt shows whether it is on a read-only file system. These change nothing. */
    if (S_ISDIR(status.st_mode))
        return utimensat(at, path, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_OMIT}}, 0);
    int fd = open_unchecked(at, path, O_WRONLY);
    return fd < 0 ? -1 : close(fd);
}

int __wrap_access(const char *path, int wanted)
{
    return __wrap_faccessat(AT_FDCWD, path, wanted, 0);
}
