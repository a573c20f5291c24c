#include "engine/process/zygote/deno/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/file.h"
#include "engine/process/zygote/fork_server.h"
#include "wire/protocol.h"

#define MAX_DESCRIPTORS 32
#define MAX_WATCHES 8

enum kind {
    KIND_NONE,  /* it is closed, or the fork server's */
    KIND_GIVEN, /* a standard stream */
    KIND_COPY,  /* of `other` */
    KIND_EPOLL,
    KIND_EVENT,
    KIND_SOCKET, /* a pair with `other` */
};

static struct descriptor {
    enum kind kind;
    int other;
    int status_flags;
    unsigned count; /* of an event */
} descriptors[MAX_DESCRIPTORS];

static struct watch {
    int epoll;
    int fd;
    struct epoll_event event;
} watches[MAX_WATCHES];

static size_t watch_count;

/* Copies of a descriptor share their status flags. */
static bool is_copy(int fd, int other)
{
    int flags = fcntl(other, F_GETFL);
    int before = fcntl(fd, F_GETFL);
    fcntl(other, F_SETFL, flags ^ O_NONBLOCK);
    bool has_followed = fcntl(fd, F_GETFL) != before;
    fcntl(other, F_SETFL, flags);
    return has_followed;
}

/* The number after the next `label`. It leaves `*text` NULL if there is none. */
static uint64_t take_number(char **text, const char *label, int base)
{
    *text = *text ? strstr(*text, label) : NULL;
    return *text ? strtoull(*text + strlen(label), text, base) : 0;
}

static bool note_watches(int epoll, char *details)
{
    for (;;) {
        struct watch watch = {epoll, (int)take_number(&details, "\ntfd:", 10)};
        if (!details)
            return true;
        watch.event.events = (uint32_t)take_number(&details, "events:", 16);
        watch.event.data.u64 = take_number(&details, "data:", 16);
        if (!details || watch_count == MAX_WATCHES)
            return false;
        watches[watch_count++] = watch;
    }
}

/* Its peer is the one that hears it. Neither may hold anything unread. */
static int find_peer(int fd)
{
    char bytes[2];
    if (recv(fd, bytes, 1, MSG_DONTWAIT | MSG_PEEK) >= 0 || send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) != 1)
        return -1;
    for (int other = TEMPLATE_FD + 1; other < MAX_DESCRIPTORS; other++)
        if (recv(other, bytes, sizeof bytes, MSG_DONTWAIT) == 1)
            return other;
    return -1;
}

static bool note_original(int fd, const char *target)
{
    struct descriptor *descriptor = &descriptors[fd];
    char path[32];
    struct error ignored;
    SCOPED_BUFFER struct buffer details = {0};
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    if (!file_read(path, MEGABYTE, -1, &details, &ignored))
        return false;
    char *text = details.data;
    descriptor->status_flags = fcntl(fd, F_GETFL);
    if (strcmp(target, "anon_inode:[eventpoll]") == 0) {
        descriptor->kind = KIND_EPOLL;
        return note_watches(fd, text);
    }
    if (strcmp(target, "anon_inode:[eventfd]") == 0) {
        descriptor->kind = KIND_EVENT;
        descriptor->count = (unsigned)take_number(&text, "eventfd-count:", 16);
        return text != NULL;
    }
    descriptor->kind = KIND_SOCKET;
    return slice_starts(slice_of(target), "socket:") && (descriptor->other = find_peer(fd)) >= 0;
}

static bool note(int fd, const char *target)
{
    for (int other = 0; other < fd; other++) {
        if (descriptors[other].kind != KIND_NONE && is_copy(fd, other)) {
            descriptors[fd] = (struct descriptor){KIND_COPY, other};
            return true;
        }
    }
    return note_original(fd, target);
}

static bool note_listed(DIR *list, struct error *error)
{
    for (const struct dirent *entry = NULL; (entry = readdir(list));) {
        char path[32];
        char target[128] = "";
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd <= TEMPLATE_FD || fd == RUNNER_CHANNEL_FD || fd == RUNNER_INIT_FD || fd == dirfd(list))
            continue;
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) < 0 || fd >= MAX_DESCRIPTORS || !note(fd, target))
            return fail(error, ERROR_UNAVAILABLE, "it holds %s open, which its sandboxes cannot share", target);
    }
    return true;
}

bool descriptors_note(struct error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        descriptors[fd].kind = KIND_GIVEN;
    /* The kernel lists them in order. */
    DIR *list = opendir("/proc/self/fd");
    if (!list)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot list its descriptors");
    bool is_noted = note_listed(list, error);
    closedir(list);
    return is_noted;
}

/* Takes `made`, and gives it the number `fd`. */
static bool place(int made, int fd)
{
    return made >= 0 && (made == fd || (dup3(made, fd, O_CLOEXEC) == fd && close(made) == 0)) &&
           fcntl(fd, F_SETFL, descriptors[fd].status_flags) == 0;
}

static bool remake(int fd)
{
    const struct descriptor *descriptor = &descriptors[fd];
    int ends[2];
    switch (descriptor->kind) {
    case KIND_COPY:
        return dup3(descriptor->other, fd, O_CLOEXEC) == fd;
    case KIND_EPOLL:
        return place(epoll_create1(EPOLL_CLOEXEC), fd);
    case KIND_EVENT:
        return place(eventfd(descriptor->count, EFD_CLOEXEC), fd);
    case KIND_SOCKET:
        /* They get the lowest free numbers, so the second may have the first's. */
        return descriptor->other < fd || (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
                                          place(ends[1], descriptor->other) && place(ends[0], fd));
    default:
        return true;
    }
}

bool descriptors_remake(struct error *error)
{
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        if (!remake(fd))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot make one of Deno's descriptors");
    for (struct watch *watch = watches; watch < watches + watch_count; watch++)
        if (epoll_ctl(watch->epoll, EPOLL_CTL_ADD, watch->fd, &watch->event) != 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot make Deno's event loop");
    return true;
}
