/* The part of libcloche-template that a live sandbox calls, from guest/python/cloche/_native. */
#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "engine/process/zygote/reparent.h"
#include "wire/frame.h"

#define EXPORTED __attribute__((visibility("default")))
#define INIT_PID 1

/* Returns 0 in a new child of the init's, which leads a session. Here it returns 1, or a negated errno. */
EXPORTED int cloche_template_fork(void);

/* Maps `file` in place of the shared mapping that this line of /proc/self/maps tells of. With `fills`, the file is
 * given the mapping's contents first. Returns an errno, or 0. */
EXPORTED int cloche_template_remap(const char *line, int file, int fills);

/* SQLite refuses to write once a database's path leads to another inode than it opened. This has the SQLite of the
 * module at `library`, or of the interpreter if that is empty, take the file `new` for the file `old`. */
EXPORTED void cloche_template_keep_identity(const char *library, int old, int new);

/* The process in between may not have gone yet. */
static bool await_adoption(void)
{
    for (uint64_t deadline = clock_now() + SECOND; getppid() != INIT_PID; sched_yield())
        if (clock_now() > deadline)
            return false;
    return true;
}

int cloche_template_fork(void)
{
    void (*before)(void) = dlsym(RTLD_DEFAULT, "PyOS_BeforeFork");
    void (*in_child)(void) = dlsym(RTLD_DEFAULT, "PyOS_AfterFork_Child");
    void (*in_parent)(void) = dlsym(RTLD_DEFAULT, "PyOS_AfterFork_Parent");
    if (!before || !in_child || !in_parent)
        return -ENOSYS;
    before();
    pid_t child = fork();
    if (child == 0) {
        if (!reparent() || setsid() < 0 || !await_adoption())
            _exit(1);
        in_child();
        return 0;
    }
    int outcome = child < 0 ? -errno : 1;
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    in_parent();
    return outcome;
}

int cloche_template_remap(const char *line, int file, int fills)
{
    char *rest = NULL;
    char *start = (char *)strtoul(line, &rest, 16); /* NOLINT(performance-no-int-to-ptr) */
    size_t size = strtoul(rest + 1, &rest, 16) - (uintptr_t)start;
    if (!size)
        return EINVAL;
    const char *rights = rest + 1;
    off_t offset = strtol(rights + strlen("rwxs"), NULL, 16);
    int protection =
        (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) | (rights[2] == 'x' ? PROT_EXEC : 0);
    for (size_t done = 0; fills && done < size;) {
        ssize_t count = pwrite(file, start + done, size - done, offset + (off_t)done);
        if (count < 0 && errno != EFAULT)
            return errno;
        /* A fault is the end of the file that was mapped. */
        done = count > 0 ? done + (size_t)count : size;
    }
    return mmap(start, size, protection, MAP_SHARED | MAP_FIXED, file, offset) == MAP_FAILED ? errno : 0;
}

struct alias {
    dev_t device;
    ino_t real;
    ino_t known;
};

static struct buffer aliases;

static struct alias *find_alias(const struct stat *status)
{
    struct alias *all = (struct alias *)aliases.data;
    for (size_t i = 0; i < aliases.length / sizeof *all; i++)
        if (all[i].device == status->st_dev && all[i].real == status->st_ino)
            return &all[i];
    return NULL;
}

static int disguise(int outcome, struct stat *status)
{
    const struct alias *alias = outcome == 0 ? find_alias(status) : NULL;
    if (alias)
        status->st_ino = alias->known;
    return outcome;
}

static int stat_as_known(const char *path, struct stat *status)
{
    return disguise(stat(path, status), status);
}

static int fstat_as_known(int file, struct stat *status)
{
    return disguise(fstat(file, status), status);
}

/* The start of sqlite3_vfs, whose layout is part of SQLite's interface. */
struct vfs {
    int version;
    int sizes[2];
    void *skipped[16];
    int (*set_system_call)(struct vfs *vfs, const char *name, void *function);
};

void cloche_template_keep_identity(const char *library, int old, int new)
{
    struct stat before;
    struct stat after;
    void *handle = dlopen(*library ? library : NULL, RTLD_NOW | RTLD_NOLOAD);
    struct vfs *(*find)(const char *name) = handle ? dlsym(handle, "sqlite3_vfs_find") : NULL;
    struct vfs *vfs = find ? find("unix") : NULL;
    if (!vfs || vfs->version < 3 || !vfs->set_system_call || fstat_as_known(old, &before) != 0 ||
        fstat(new, &after) != 0 || after.st_ino == before.st_ino || find_alias(&after))
        return;
    struct alias alias = {after.st_dev, after.st_ino, before.st_ino};
    buffer_append(&aliases, (struct slice){(char *)&alias, sizeof alias});
    vfs->set_system_call(vfs, "stat", stat_as_known);
    vfs->set_system_call(vfs, "fstat", fstat_as_known);
}
