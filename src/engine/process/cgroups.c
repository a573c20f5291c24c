#include "engine/process/cgroups.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/listing.h"
#include "base/text.h"

#define PREFIX "cloche-sandboxes-"
#define OWN_LEAF "cloche-supervisor"

static const struct {
    const char *names[2]; /* by version */
    int flags;
    bool is_cpu;
} files[CGROUP_FILE_COUNT] = {
    /* Moving one thread, as `tasks` does, spares the kernel a slow lock. */
    [CGROUP_JOIN] = {{"tasks", "cgroup.procs"}, O_WRONLY},
    [CGROUP_JOIN_CPU] = {{"tasks", NULL}, O_WRONLY, true},
    [CGROUP_LIMIT] = {{"memory.limit_in_bytes", "memory.max"}, O_WRONLY},
    [CGROUP_MEMORY] = {{"memory.stat", "memory.stat"}, O_RDONLY},
    [CGROUP_KILLS] = {{"memory.oom_control", "memory.events"}, O_RDONLY},
    [CGROUP_CPU] = {{"cpuacct.usage", "cpu.stat"}, O_RDONLY, true},
};

struct name {
    char text[64];
};

static struct name name_of(uint64_t number, const char *file)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%" PRIu64 "/%s", number, file);
    return name;
}

/* Calls `action` on each entry of `folder` whose name starts so. */
static void for_each_child(int folder, const char *start, void (*action)(int folder, const char *name))
{
    SCOPED_LISTING DIR *entries = listing_open(folder, ".");
    for (const char *name = NULL; (name = listing_next(entries));)
        if (slice_starts(slice_of(name), start))
            action(folder, name);
}

static void remove_empty(int folder, const char *name)
{
    unlinkat(folder, name, AT_REMOVEDIR);
}

/* A supervisor that was killed has left its own, unlocked. */
static void remove_if_left(int folder, const char *name)
{
    SCOPED_FD int left = openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (left >= 0 && flock(left, LOCK_EX | LOCK_NB) == 0) {
        for_each_child(left, "", remove_empty);
        remove_empty(folder, name);
    }
}

static bool claim(struct hierarchy *hierarchy, const char *parent)
{
    SCOPED_FD int above = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (above < 0 || access(parent, W_OK) != 0)
        return false;
    for_each_child(above, PREFIX, remove_if_left);
    /* Another supervisor may take it for one that was left, until it is locked. */
    for (int tries = 0; tries < 8; tries++) {
        buffer_clear(&hierarchy->path);
        buffer_format(&hierarchy->path, "%s/" PREFIX "XXXXXX", parent);
        if (hierarchy->path.failed || !mkdtemp(hierarchy->path.data))
            return false;
        SCOPED_FD int folder = open(hierarchy->path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && flock(folder, LOCK_EX) == 0 && access(hierarchy->path.data, F_OK) == 0) {
            hierarchy->folder = take_fd(&folder);
            return true;
        }
    }
    return false;
}

static void release(struct hierarchy *hierarchy)
{
    if (hierarchy->folder >= 0) {
        for_each_child(hierarchy->folder, "", remove_empty);
        rmdir(hierarchy->path.data);
    }
    close_fd(&hierarchy->folder);
    buffer_free(&hierarchy->path);
}

/* A line is NUMBER:CONTROLLERS:PATH. Version 2's has no controller. */
static bool find_own(struct slice membership, const char *root, const char *controller, struct buffer *path)
{
    while (membership.length) {
        struct slice line = slice_split(&membership, '\n');
        slice_split(&line, ':');
        struct slice controllers = slice_split(&line, ':');
        bool matches = controllers.length == 0 && !*controller;
        while (controllers.length)
            matches |= slice_is(slice_split(&controllers, ','), controller);
        if (matches) {
            buffer_format(path, "%s/%s%.*s", root, controller, (int)line.length, line.data);
            return !path->failed && !strstr(path->data, "/..");
        }
    }
    return false;
}

/* A user's own systemd sets no attribute, but keeps the settings of what systemd-run has started. */
static bool is_delegated_by_user(const char *path)
{
    SCOPED_BUFFER struct buffer unit = {0};
    SCOPED_BUFFER struct buffer settings = {0};
    struct error ignored;
    buffer_format(&unit, "/run/user/%u/systemd/transient/%s", geteuid(), slice_after_last(slice_of(path), '/').data);
    return file_read(buffer_text(&unit), MEGABYTE, -1, &settings, &ignored) &&
           strstr(buffer_text(&settings), "\nDelegate=yes\n");
}

/* Being able to write to it is not enough: systemd would stop a whole service when a guest in it ran out of memory. */
static bool is_delegated(const char *path, const char *root)
{
    return strlen(path) <= strlen(root) + strlen("//") || getxattr(path, "user.delegate", NULL, 0) > 0 ||
           getxattr(path, "trusted.delegate", NULL, 0) > 0 || is_delegated_by_user(path);
}

static bool descends_from_this(long pid)
{
    while (pid > 1 && pid != getpid()) {
        char text[512] = "";
        snprintf(text, sizeof text, "/proc/%ld/status", pid);
        SCOPED_FD int status = open(text, O_RDONLY | O_CLOEXEC);
        const char *line = status >= 0 && read(status, text, sizeof text - 1) > 0 ? strstr(text, "\nPPid:") : NULL;
        /* One that has just ended is in nobody's way. */
        pid = line ? strtol(line + strlen("\nPPid:"), NULL, 10) : getpid();
    }
    return pid == getpid();
}

/* Moves this process and its descendants to a child of the cgroup, unless that holds any other. */
static bool step_down(int own, const char *path)
{
    SCOPED_BUFFER struct buffer procs = {0};
    SCOPED_BUFFER struct buffer members = {0};
    struct error ignored;
    buffer_format(&procs, "%s/cgroup.procs", path);
    if (!file_read(buffer_text(&procs), MEGABYTE, -1, &members, &ignored))
        return false;
    for (struct slice rest = buffer_slice(&members); rest.length;)
        if (!descends_from_this(strtol(slice_split(&rest, '\n').data, NULL, 10)))
            return false;
    bool is_moved = mkdirat(own, OWN_LEAF, 0755) == 0 || errno == EEXIST;
    for (struct slice rest = buffer_slice(&members); is_moved && rest.length;) {
        char pid[32];
        snprintf(pid, sizeof pid, "%ld", strtol(slice_split(&rest, '\n').data, NULL, 10));
        is_moved = file_set(own, OWN_LEAF "/cgroup.procs", pid) || errno == ESRCH;
    }
    return is_moved;
}

/* Under version 2, a cgroup that shares out memory may hold no process. */
static bool share_memory(struct buffer *path, const char *root)
{
    if (slice_ends(buffer_slice(path), "/" OWN_LEAF))
        buffer_truncate(path, path->length - strlen("/" OWN_LEAF));
    SCOPED_FD int own = is_delegated(path->data, root) ? open(path->data, O_PATH | O_CLOEXEC) : -1;
    /* Another thread may start a process meanwhile. */
    for (int tries = 0; own >= 0 && tries < 4; tries++) {
        if (file_set(own, "cgroup.subtree_control", "+memory"))
            return true;
        if (errno != EBUSY || !step_down(own, path->data))
            return false;
    }
    return false;
}

void cgroups_open(struct cgroups *cgroups, struct slice membership, const char *root)
{
    *cgroups = (struct cgroups){.lock = PTHREAD_MUTEX_INITIALIZER, .memory.folder = -1, .cpu.folder = -1};
    SCOPED_BUFFER struct buffer memory = {0};
    SCOPED_BUFFER struct buffer cpu = {0};
    if (find_own(membership, root, "memory", &memory)) {
        if (find_own(membership, root, "cpuacct", &cpu) && claim(&cgroups->memory, memory.data) &&
            claim(&cgroups->cpu, cpu.data))
            cgroups->version = 1;
    } else if (find_own(membership, root, "", &memory) && share_memory(&memory, root) &&
               claim(&cgroups->memory, memory.data) &&
               file_set(cgroups->memory.folder, "cgroup.subtree_control", "+memory")) {
        cgroups->version = 2;
    }
}

void cgroups_close(struct cgroups *cgroups)
{
    release(&cgroups->memory);
    release(&cgroups->cpu);
    buffer_free(&cgroups->unused);
}

/* What is swapped out would be beyond the limit. A kernel that does not count swap has no such setting. */
static bool make(const struct cgroups *cgroups, uint64_t number)
{
    const char *no_swap = cgroups->version == 1 ? "memory.swappiness" : "memory.swap.max";
    return mkdirat(cgroups->memory.folder, name_of(number, "").text, 0700) == 0 &&
           (cgroups->version == 2 || mkdirat(cgroups->cpu.folder, name_of(number, "").text, 0700) == 0) &&
           (file_set(cgroups->memory.folder, name_of(number, no_swap).text, "0") || errno == ENOENT);
}

bool cgroups_take(struct cgroups *cgroups, struct order *order, uint64_t *number, struct error *error)
{
    *number = 0;
    order->cgroup_version = cgroups->version;
    memset(order->cgroup, -1, sizeof order->cgroup);
    if (!cgroups->version)
        return true;
    pthread_mutex_lock(&cgroups->lock);
    struct frame last = {.rest = slice_last(buffer_slice(&cgroups->unused), sizeof *number)};
    bool is_new = last.rest.length == 0;
    *number = is_new ? ++cgroups->made : frame_take_number(&last);
    if (!is_new)
        buffer_truncate(&cgroups->unused, cgroups->unused.length - sizeof *number);
    pthread_mutex_unlock(&cgroups->lock);
    bool done = !is_new || make(cgroups, *number);
    for (size_t i = 0; done && i < CGROUP_FILE_COUNT; i++) {
        const char *file = files[i].names[cgroups->version - 1];
        int folder = files[i].is_cpu && cgroups->version == 1 ? cgroups->cpu.folder : cgroups->memory.folder;
        done =
            !file || (order->cgroup[i] = openat(folder, name_of(*number, file).text, files[i].flags | O_CLOEXEC)) >= 0;
    }
    return done || fail_errno(error, ERROR_UNAVAILABLE, "cannot make a cgroup in %s", cgroups->memory.path.data);
}

void cgroups_give(struct cgroups *cgroups, uint64_t number, bool is_empty)
{
    if (number && is_empty) {
        pthread_mutex_lock(&cgroups->lock);
        frame_put_number(&cgroups->unused, number);
        pthread_mutex_unlock(&cgroups->lock);
    } else if (number) {
        remove_empty(cgroups->memory.folder, name_of(number, "").text);
        remove_empty(cgroups->cpu.folder, name_of(number, "").text);
    }
}
