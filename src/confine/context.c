#include "confine/context.h"

#include <fcntl.h>
#include <linux/ioprio.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "wire/parcel.h"

static const char *const status_lines[] = {
    "Uid:", "Gid:", "Groups:", "Cap", "NoNewPrivs:", "Seccomp", "Specul", "Cpus_allowed:", "Mems_allowed:", "THP_",
};

static const char *const namespaces[] = {"ns/user", "ns/mnt",    "ns/pid", "ns/pid_for_children", "ns/net", "ns/ipc",
                                         "ns/uts",  "ns/cgroup", "ns/time"};

static int open_entry(pid_t process, const char *name, int flags)
{
    char path[64];
    if (process)
        snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    else
        snprintf(path, sizeof path, "/proc/self/%s", name);
    return open(path, flags | O_CLOEXEC);
}

static bool add_file(int folder, const char *name, struct buffer *out)
{
    SCOPED_FD int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    char text[4 * KILOBYTE];
    ssize_t count = -1;
    while (file >= 0 && (count = read(file, text, sizeof text)) > 0)
        buffer_append(out, (struct slice){text, (size_t)count});
    buffer_append_byte(out, '\0');
    return count == 0 && !out->failed;
}

static bool add_status(int folder, struct buffer *out)
{
    SCOPED_BUFFER struct buffer status = {0};
    if (!add_file(folder, "status", &status))
        return false;
    for (struct slice rest = buffer_slice(&status); rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        for (size_t i = 0; i < COUNT_OF(status_lines); i++)
            if (slice_starts(line, status_lines[i]))
                buffer_format(out, "%.*s\n", (int)line.length, line.data);
    }
    return true;
}

/* A kernel may be built without a kind. */
static bool add_namespaces(int folder, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        char name[64] = "";
        if (readlinkat(folder, namespaces[i], name, sizeof name - 1) < 0 && errno != ENOENT)
            return false;
        buffer_format(out, "%s\n", name);
    }
    return true;
}

/* With its mount, since a root may be a bind mount of another. */
static bool add_place(int folder, const char *name, struct buffer *out)
{
    struct statx place = {0};
    if (statx(folder, name, 0, STATX_INO | STATX_MNT_ID, &place) != 0)
        return false;
    buffer_format(out, "%u:%u %ju %ju\n", place.stx_dev_major, place.stx_dev_minor, (uintmax_t)place.stx_ino,
                  (uintmax_t)place.stx_mnt_id);
    return true;
}

bool context_describe(pid_t process, struct buffer *out)
{
    SCOPED_FD int folder = open_entry(process, "", O_PATH | O_DIRECTORY);
    if (folder < 0)
        return false;
    buffer_format(out, "%d %d %ld\n", getpriority(PRIO_PROCESS, (id_t)process), sched_getscheduler(process),
                  syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, process));
    /* It cannot be read where no security module gives labels. */
    (void)add_file(folder, "attr/current", out);
    return add_status(folder, out) && add_namespaces(folder, out) && add_file(folder, "limits", out) &&
           (add_file(folder, "cgroup", out) || errno == ENOENT) && add_place(folder, "root", out) &&
           add_place(folder, "exe", out) && !out->failed;
}

bool context_add_personality(struct buffer *out)
{
    return add_file(AT_FDCWD, "/proc/self/personality", out);
}

pid_t context_find_peer(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() ? peer.pid : 0;
}

static bool shares_context(pid_t peer)
{
    SCOPED_BUFFER struct buffer ours = {0};
    SCOPED_BUFFER struct buffer theirs = {0};
    return context_describe(0, &ours) && context_describe(peer, &theirs) &&
           slice_equals(buffer_slice(&ours), buffer_slice(&theirs));
}

/* Nothing in /proc shows a Landlock domain. But a process in one cannot open the descriptors of a process outside it,
 * so each side names its end of the socket, and the other opens that and sends it back. */
static bool give_challenge(int socket)
{
    SCOPED_BUFFER struct buffer frame = {0};
    size_t mark = frame_begin(&frame, FRAME_CHALLENGE);
    frame_put_number(&frame, (uint64_t)socket);
    frame_end(&frame, mark);
    return parcel_send(socket, &frame, NULL, 0);
}

static bool give_proof(int socket, pid_t peer)
{
    SCOPED_PARCEL struct parcel challenge;
    SCOPED_BUFFER struct buffer frame = {0};
    char name[32];
    if (!parcel_receive(socket, &challenge) || challenge.frame.type != FRAME_CHALLENGE)
        return false;
    snprintf(name, sizeof name, "fd/%u", (unsigned)frame_take_number(&challenge.frame));
    SCOPED_FD int their_end = open_entry(peer, name, O_PATH);
    frame_put_raw(&frame, FRAME_PROOF, (struct slice){0});
    return their_end >= 0 && parcel_send(socket, &frame, &their_end, 1);
}

static bool take_proof(int socket)
{
    SCOPED_PARCEL struct parcel proof;
    struct stat given;
    struct stat own;
    return parcel_receive(socket, &proof) && proof.frame.type == FRAME_PROOF && proof.count == 1 &&
           fstat(proof.fds[0], &given) == 0 && fstat(socket, &own) == 0 && given.st_dev == own.st_dev &&
           given.st_ino == own.st_ino;
}

bool context_check_peer(int socket)
{
    pid_t peer = context_find_peer(socket);
    return peer > 0 && shares_context(peer) && give_challenge(socket) && give_proof(socket, peer) && take_proof(socket);
}
