/* WASI numbers its errors, open flags and clocks in its own way. Python code sees Linux's, which are those of x86-64.
 */
#include <cloche_hooks.h>
#include <errno.h>
#include <fcntl.h>

#include "gaps.h"

#define LINUX_ACCESS_MODE 03
#define LINUX_CLOEXEC 02000000

int cloche_linux_errno(int wasi_number)
{
    static const struct {
        short wasi;
        short on_linux;
    } pairs[] = {
#include <linux_errno_pairs.h>
    };
    /* The host gives this only for a path, which on Linux may hold any bytes. */
    if (wasi_number == EILSEQ)
        gap_report(GAP_OPTIONAL, "the wasm engine takes only file names in UTF-8");
    int wanted = wasi_number == ENOTCAPABLE ? EACCES : wasi_number;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(pairs); i++)
        if (pairs[i].wasi == wanted)
            return pairs[i].on_linux;
    return wasi_number;
}

const char *cloche_linux_strerror(int linux_number)
{
    static const char *const texts[] = {
#include <linux_errno_texts.h>
    };
    static char unknown[32];
    if ((size_t)linux_number < Py_ARRAY_LENGTH(texts))
        return texts[linux_number];
    PyOS_snprintf(unknown, sizeof unknown, "Unknown error %d", linux_number);
    return unknown;
}

/* The access modes come first, in the order of their numbers. */
static const struct open_flag {
    const char *name;
    int on_linux;
    int wasi;
} open_flags[] = {
    {"O_RDONLY", 0, O_RDONLY},
    {"O_WRONLY", 01, O_WRONLY},
    {"O_RDWR", 02, O_RDWR},
    {"O_ACCMODE", LINUX_ACCESS_MODE, O_RDWR},
    {"O_CREAT", 0100, O_CREAT},
    {"O_EXCL", 0200, O_EXCL},
    {"O_NOCTTY", 0400, 0},
    {"O_TRUNC", 01000, O_TRUNC},
    {"O_APPEND", 02000, O_APPEND},
    {"O_NONBLOCK", 04000, O_NONBLOCK},
    {"O_NDELAY", 04000, O_NONBLOCK},
    {"O_DSYNC", 010000, O_DSYNC},
    {"O_LARGEFILE", 0, 0},
    {"O_DIRECTORY", 0200000, O_DIRECTORY},
    {"O_NOFOLLOW", 0400000, O_NOFOLLOW},
    {"O_NOATIME", 01000000, 0},
    {"O_CLOEXEC", LINUX_CLOEXEC, 0},
    {"O_SYNC", 04010000, O_SYNC},
    {"O_RSYNC", 04010000, O_SYNC},
};
#define FIRST_SINGLE_FLAG 4

int cloche_wasi_open_flags(int linux_flags)
{
    int flags = open_flags[linux_flags & LINUX_ACCESS_MODE].wasi;
    for (size_t i = FIRST_SINGLE_FLAG; i < Py_ARRAY_LENGTH(open_flags); i++)
        if ((linux_flags & open_flags[i].on_linux) == open_flags[i].on_linux)
            flags |= open_flags[i].wasi;
    return flags;
}

int cloche_linux_open_flags(int wasi_flags)
{
    int flags = LINUX_CLOEXEC;
    while (open_flags[flags & LINUX_ACCESS_MODE].wasi != (wasi_flags & O_RDWR))
        flags++;
    for (size_t i = FIRST_SINGLE_FLAG; i < Py_ARRAY_LENGTH(open_flags); i++)
        if (wasi_flags & open_flags[i].wasi)
            flags |= open_flags[i].on_linux;
    return flags;
}

int cloche_add_open_flags(PyObject *module)
{
    for (size_t i = 0; i < Py_ARRAY_LENGTH(open_flags); i++)
        if (PyModule_AddIntConstant(module, open_flags[i].name, open_flags[i].on_linux) != 0)
            return -1;
    return PyObject_DelAttrString(module, "O_EXEC") || PyObject_DelAttrString(module, "O_SEARCH") ? -1 : 0;
}

clockid_t cloche_wasi_clock(int linux_number)
{
    /* A clockid_t points to WASI's number for the clock. */
    static const __wasi_clockid_t cpu = __WASI_CLOCKID_PROCESS_CPUTIME_ID;
    static const __wasi_clockid_t unknown = UINT32_MAX;
    switch (linux_number) {
    case 0:
    case 5:
        return CLOCK_REALTIME;
    case 1:
    case 4:
    case 6:
    case 7:
        return CLOCK_MONOTONIC;
    case 2:
    case 3:
        return (clockid_t)&cpu;
    default:
        return (clockid_t)&unknown;
    }
}
