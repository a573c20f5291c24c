/* Loaded into each dynamically linked program in a sandbox, by /etc/ld.so.preload. It stands in for what the kernel
 * cannot give a sandbox safely: the system-wide files of /proc, the amount of memory and, without a cgroup, shared
 * memory. It also leads programs that have certificate authorities of their own to the sandbox's. It keeps no limit. A
 * program that goes around it meets the kernel's refusal.
 *
 * These functions make their own system calls, since an allocator or a signal handler may call them where dlsym() is
 * not safe. Each has a private name, and is exported under the C library's names. */
#include "engine/process/zygote/preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "engine/process/zygote/preload/export.h"

FILE *libc_fopen(const char *path, const char *mode) __asm__("_IO_fopen");
long libc_sysconf(int name) __asm__("__sysconf");

struct path {
    char text[128];
};

static bool ends_with(const char *path, const char *end)
{
    return path && strlen(path) >= strlen(end) && strcmp(path + strlen(path) - strlen(end), end) == 0;
}

/* After a call on `path` has failed: whether to try again in the folder of made-up files. */
static bool find_stand_in(const char *path, struct path *stand_in)
{
    /* Java prefers this to its own store, if it is there. */
    if (errno == ENOENT && ends_with(path, "/lib/security/jssecacerts"))
        return stpcpy(stand_in->text, KEY_STORE_PATH);
    if (errno != ENOENT || !path || strncmp(path, "/proc/", strlen("/proc/")) != 0 ||
        strlen(MADE_UP_FOLDER) + strlen(path) >= sizeof stand_in->text)
        return false;
    stpcpy(stpcpy(stand_in->text, MADE_UP_FOLDER), path);
    return true;
}

/* A system call that starts with a folder and a path. */
static int call_at(long number, int at, const char *path, long third, long fourth, long fifth)
{
    struct path stand_in;
    long result = syscall(number, at, path, third, fourth, fifth);
    return (int)(result < 0 && find_stand_in(path, &stand_in) ? syscall(number, at, stand_in.text, third, fourth, fifth)
                                                              : result);
}

/* Where a caller need not pass `mode` it is whatever the register held, and seccomp would refuse set-id bits in it. */
static int open_at(int at, const char *path, int flags, mode_t mode)
{
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    return call_at(SYS_openat, at, path, flags, creates ? mode : 0, 0);
}
EXPORT(open_at, openat);
EXPORT(open_at, openat64);
EXPORT(open_at, __openat_2);
EXPORT(open_at, __openat64_2);

static int open_path(const char *path, int flags, mode_t mode)
{
    return open_at(AT_FDCWD, path, flags, mode);
}
EXPORT(open_path, open);
EXPORT(open_path, open64);
EXPORT(open_path, __open_2);
EXPORT(open_path, __open64_2);

/* Code that names certifi's file ignores every variable. In Python only OpenSSL opens that with fopen(), so whatever
 * copies or checks the file still gets its own bytes. */
static bool is_certifi(const char *path, const char *mode)
{
    return mode[0] == 'r' && ends_with(path, "/certifi/cacert.pem") &&
           strncmp(program_invocation_short_name, "py", 2) == 0;
}

static FILE *open_stream(const char *path, const char *mode)
{
    struct path stand_in;
    FILE *stream = is_certifi(path, mode) ? libc_fopen(AUTHORITIES_PATH, "r") : NULL;
    stream = stream ? stream : libc_fopen(path, mode);
    return !stream && find_stand_in(path, &stand_in) ? libc_fopen(stand_in.text, mode) : stream;
}
EXPORT(open_stream, fopen);
EXPORT(open_stream, fopen64);

/* These read none of the system's authorities, and may be started by a program that passes few variables on. */
__attribute__((constructor)) static void restore_trust(void)
{
    const char *program = program_invocation_short_name;
    const char *variable = strcmp(program, "node") == 0 ? "NODE_EXTRA_CA_CERTS"
                           : strcmp(program, "uv") == 0 ? "SSL_CERT_FILE"
                                                        : NULL;
    if (variable && syscall(SYS_faccessat, AT_FDCWD, AUTHORITIES_PATH, R_OK) == 0)
        setenv(variable, AUTHORITIES_PATH, false); /* NOLINT(concurrency-mt-unsafe) */
}

static int stat_path(const char *path, void *status)
{
    return call_at(SYS_newfstatat, AT_FDCWD, path, (long)status, 0, 0);
}
EXPORT(stat_path, stat);
EXPORT(stat_path, stat64);

/* As a program calls it that was built for an older C library. */
static int stat_by_version(int version, const char *path, void *status)
{
    (void)version;
    return stat_path(path, status);
}
EXPORT(stat_by_version, __xstat64);

static int stat_at(int at, const char *path, int flags, unsigned wanted, void *status)
{
    return call_at(SYS_statx, at, path, flags, wanted, (long)status);
}
EXPORT(stat_at, statx);

static int access_at(int at, const char *path, int mode, int flags)
{
    return call_at(SYS_faccessat2, at, path, mode, flags, 0);
}
EXPORT(access_at, faccessat);

static int access_path(const char *path, int mode)
{
    return access_at(AT_FDCWD, path, mode, 0);
}
EXPORT(access_path, access);

static unsigned long bytes_after(const char *text, const char *name)
{
    const char *found = strstr(text, name);
    return found ? strtoul(found + strlen(name), NULL, 10) * 1024 : 0;
}

/* A template, and a sandbox before its first call, have no `ram` yet and get the kernel's answer. */
static int describe_system(struct sysinfo *system)
{
    char text[128] = "";
    int saved = errno;
    if (syscall(SYS_sysinfo, system) != 0)
        return -1;
    int file = open_path(USAGE_FOLDER "/meminfo", O_RDONLY | O_CLOEXEC, 0);
    if (file >= 0 && syscall(SYS_read, file, text, sizeof text - 1) > 0)
        *system = (struct sysinfo){.uptime = system->uptime,
                                   .totalram = bytes_after(text, "MemTotal:"),
                                   .freeram = bytes_after(text, "MemFree:"),
                                   .procs = 1,
                                   .mem_unit = 1};
    if (file >= 0)
        syscall(SYS_close, file);
    errno = saved;
    return 0;
}
EXPORT(describe_system, sysinfo);

static long configuration(int name)
{
    struct sysinfo system;
    if ((name != _SC_PHYS_PAGES && name != _SC_AVPHYS_PAGES) || describe_system(&system) != 0)
        return libc_sysconf(name);
    return (long)(name == _SC_PHYS_PAGES ? system.totalram : system.freeram) / libc_sysconf(_SC_PAGESIZE);
}
EXPORT(configuration, sysconf);

static long total_pages(void)
{
    return configuration(_SC_PHYS_PAGES);
}
EXPORT(total_pages, get_phys_pages);

static long free_pages(void)
{
    return configuration(_SC_AVPHYS_PAGES);
}
EXPORT(free_pages, get_avphys_pages);

static int load_averages(double *loads, int wanted)
{
    int count = 0;
    for (; count < wanted && count < 3; count++)
        loads[count] = 0;
    return count;
}
EXPORT(load_averages, getloadavg);

/* Where the init can count its pages for as long as anything holds them, mapped or not. */
static int make_nameless_file(int flags)
{
    return open_path(MEMORY_FOLDER, O_TMPFILE | O_EXCL | O_RDWR | flags, 0700);
}

static int make_memory_file(const char *name, unsigned flags)
{
    int file = (int)syscall(SYS_memfd_create, name, flags);
    return file < 0 && errno == ENOSYS ? make_nameless_file(flags & MFD_CLOEXEC ? O_CLOEXEC : 0) : file;
}
EXPORT(make_memory_file, memfd_create);

static long map(void *address, size_t length, int rights, int flags, int file, off_t offset)
{
    long mapped = syscall(SYS_mmap, address, length, rights, flags, file, offset);
    if (mapped != -1 || errno != EPERM || !(flags & MAP_SHARED) || !(flags & MAP_ANONYMOUS))
        return mapped;
    int backing = make_nameless_file(O_CLOEXEC);
    if (backing < 0)
        return -1;
    if (syscall(SYS_ftruncate, backing, length) == 0)
        mapped = syscall(SYS_mmap, address, length, rights, flags & ~MAP_ANONYMOUS, backing, 0L);
    syscall(SYS_close, backing);
    return mapped;
}
EXPORT(map, mmap);
EXPORT(map, mmap64);

/* GCC's AddressSanitizer would refuse to start behind another library. */
static const char *sanitizer_options(void)
{
    return "verify_asan_link_order=0";
}
EXPORT(sanitizer_options, __asan_default_options);
