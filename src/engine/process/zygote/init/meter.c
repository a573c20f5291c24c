#include "engine/process/zygote/init/meter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/kcmp.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/listing.h"

/* For the kernel's own memory, and the pages of the template that a guest comes to have copies of. */
#define ALLOWANCE (32 * MEGABYTE)
#define ROUNDING (30 * MILLISECOND)
/* Without a cgroup, each socket past the first few is taken to have full buffers. */
#define FREE_SOCKETS 32
#define SOCKET_CHARGE (208 * KILOBYTE)
/* In case a guest holds a removed file in a way that no sample sees, one in this many of the bytes that it writes
 * always counts as held. Counting them all would stop code that only rewrites its files. */
#define UNSEEN_SHARE 8

/* One of the kernel's small files, after a line end so that every line starts with one. */
struct page {
    char text[4096];
};

static bool read_page(int file, struct page *page)
{
    ssize_t count = pread(file, page->text + 1, sizeof page->text - 2, 0);
    page->text[0] = '\n';
    page->text[1 + (count > 0 ? count : 0)] = '\0';
    return count > 0;
}

static int open_in(const struct meter *meter, pid_t process, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "%d/%s", process, name);
    return openat(meter->proc, path, O_RDONLY | O_CLOEXEC);
}

static bool read_of(const struct meter *meter, pid_t process, const char *name, struct page *page)
{
    SCOPED_FD int file = open_in(meter, process, name);
    return read_page(file, page);
}

static uint64_t value(const struct page *page, const char *line_start)
{
    const char *found = strstr(page->text, line_start);
    return found ? strtoull(found + strlen(line_start), NULL, 10) : 0;
}

static DIR *list_in(const struct meter *meter, pid_t process, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "%d/%s", process, name);
    return listing_open(meter->proc, path);
}

static DIR *list_processes(const struct meter *meter)
{
    return meter->is_alone ? NULL : listing_open(meter->proc, ".");
}

static int open_counter(pid_t thread)
{
    struct perf_event_attr clock = {.type = PERF_TYPE_SOFTWARE,
                                    .size = sizeof clock,
                                    .config = PERF_COUNT_SW_TASK_CLOCK,
                                    .inherit = 1,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1};
    return (int)syscall(SYS_perf_event_open, &clock, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

void meter_keep_counters_ready(void)
{
    int counter = open_counter(0);
    ioctl(counter, PERF_EVENT_IOC_DISABLE, 0);
}

/* /proc forgets a child that nobody waits for. A counter that is inherited does not, where the kernel allows one. */
void meter_watch(struct meter *meter, pid_t process)
{
    if (meter->order->cgroup_version || meter->is_alone)
        return;
    SCOPED_LISTING DIR *threads = list_in(meter, process, "task");
    for (pid_t thread = 0; meter->counter_count < MAX_COUNTERS && (thread = listing_next_number(threads));)
        if ((meter->counters[meter->counter_count].fd = open_counter(thread)) >= 0)
            meter->counters[meter->counter_count++].process = process;
}

static uint64_t read_counter(int counter)
{
    uint64_t count = 0;
    return read(counter, &count, sizeof count) == sizeof count ? count : 0;
}

void meter_unwatch(struct meter *meter, pid_t process)
{
    for (size_t i = meter->counter_count; i--;) {
        if (meter->counters[i].process != process)
            continue;
        meter->closed_counts += read_counter(meter->counters[i].fd);
        close(meter->counters[i].fd);
        meter->counters[i] = meter->counters[--meter->counter_count];
    }
}

static uint64_t cpu_by_counters(const struct meter *meter)
{
    uint64_t total = meter->closed_counts;
    for (size_t i = 0; i < meter->counter_count; i++)
        total += read_counter(meter->counters[i].fd);
    return total;
}

uint64_t meter_cpu_of(const struct meter *meter, pid_t process)
{
    struct page page;
    clockid_t clock = 0;
    uint64_t own = clock_getcpuclockid(process, &clock) == 0 ? clock_read(clock) : 0;
    char *at = read_of(meter, process, "stat", &page) ? strrchr(page.text, ')') : NULL;
    for (int field = 2; at && field < 16; field++)
        at = strchr(at + 1, ' ');
    uint64_t ticks = at ? strtoull(at, &at, 10) : 0;
    ticks += at ? strtoull(at, NULL, 10) : 0;
    return own + ticks * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * MICROSECOND;
}

static uint64_t cpu_by_proc(const struct meter *meter)
{
    struct rusage reaped = {0};
    getrusage(RUSAGE_CHILDREN, &reaped);
    uint64_t total =
        nanoseconds(reaped.ru_utime) + nanoseconds(reaped.ru_stime) + (meter->is_alone ? clock_read(meter->clock) : 0);
    SCOPED_LISTING DIR *processes = list_processes(meter);
    for (pid_t process = 0; (process = listing_next_number(processes));)
        total += process == 1 ? 0 : meter_cpu_of(meter, process);
    return total;
}

static uint64_t cpu_by_cgroup(const struct meter *meter)
{
    struct page page;
    read_page(meter->order->cgroup[CGROUP_CPU], &page);
    return meter->order->cgroup_version == 1 ? value(&page, "\n") : value(&page, "\nusage_usec ") * MICROSECOND;
}

/* What /proc has forgotten still counts. A sum can also dip by its rounding, or as a child is reaped meanwhile. */
static uint64_t cpu_with_the_lost(struct meter *meter, uint64_t sum)
{
    if (sum + ROUNDING < meter->highest_sum)
        sum = larger(sum, cpu_by_proc(meter));
    if (sum + ROUNDING < meter->highest_sum) {
        meter->lost += meter->highest_sum - sum;
        meter->highest_sum = sum;
    }
    meter->highest_sum = larger(meter->highest_sum, sum);
    return sum + meter->lost;
}

static uint64_t count_kills(const struct meter *meter)
{
    struct page page;
    return meter->order->cgroup_version && read_page(meter->order->cgroup[CGROUP_KILLS], &page)
               ? value(&page, "\noom_kill ")
               : 0;
}

static void read_cpu(struct meter *meter)
{
    /* Asking for the guest's own clock brings the kernel's other counts up to date. */
    clock_read(meter->clock);
    uint64_t sum = meter->order->cgroup_version ? cpu_by_cgroup(meter) : cpu_by_proc(meter);
    meter->counts[0] = cpu_with_the_lost(meter, sum);
    meter->counts[1] = cpu_by_counters(meter);
    meter->has_run = sum + meter->counts[1] != meter->last_reading;
    meter->last_reading = sum + meter->counts[1];
}

void meter_rebase(struct meter *meter)
{
    memcpy(meter->base_counts, meter->counts, sizeof meter->counts);
    meter->base_cpu = meter->cpu;
}

void meter_start(struct meter *meter)
{
    read_cpu(meter);
    meter_rebase(meter);
}

uint64_t meter_cpu(struct meter *meter)
{
    read_cpu(meter);
    for (size_t i = 0; i < COUNT_OF(meter->counts); i++)
        meter->cpu = larger(meter->cpu, meter->base_cpu + beyond(meter->counts[i], meter->base_counts[i]));
    return meter->cpu;
}

bool meter_take_kills(struct meter *meter)
{
    uint64_t before = meter->kills;
    meter->kills = larger(before, count_kills(meter));
    return meter->kills > before;
}

uint64_t meter_scratch_used(const struct meter *meter)
{
    struct statfs space;
    return fstatfs(meter->scratch, &space) == 0 ? (space.f_blocks - space.f_bfree) * (uint64_t)space.f_bsize : 0;
}

/* Without the cache of files, which the kernel can drop. */
static uint64_t memory_by_cgroup(const struct meter *meter)
{
    struct page page;
    read_page(meter->order->cgroup[CGROUP_MEMORY], &page);
    uint64_t shared = value(&page, "\nshmem ");
    return value(&page, meter->order->cgroup_version == 1 ? "\nrss " : "\nanon ") + shared -
           smaller(shared, meter_scratch_used(meter));
}

/* A process whose first thread has exited shows its memory only by way of another. */
static pid_t read_status(const struct meter *meter, pid_t process, struct page *status)
{
    if (read_of(meter, process, "status", status) && strstr(status->text, "\nRssAnon:"))
        return process;
    SCOPED_LISTING DIR *threads = list_in(meter, process, "task");
    for (pid_t thread = 0; (thread = listing_next_number(threads));)
        if (read_of(meter, thread, "status", status) && strstr(status->text, "\nRssAnon:"))
            return thread;
    return 0;
}

/* With `in_shares`, a page that forks have in common counts once, which is dearer to find out. The part
 * that is shared memory is also added to `mapped`. */
static uint64_t memory_of(const struct meter *meter, pid_t process, bool in_shares, uint64_t *mapped)
{
    struct page status;
    struct page shares;
    pid_t thread = read_status(meter, process, &status);
    /* Between vfork() and exec, a child has its parent's memory. */
    if (!thread || (in_shares && syscall(SYS_kcmp, thread, (pid_t)value(&status, "\nPPid:"), KCMP_VM, 0, 0) == 0))
        return 0;
    uint64_t others = value(&status, "\nVmPTE:") + value(&status, "\nVmSwap:");
    bool has_shares =
        in_shares && read_of(meter, thread, "smaps_rollup", &shares) && strstr(shares.text, "\nPss_Anon:");
    uint64_t shared = has_shares ? value(&shares, "\nPss_Shmem:") : value(&status, "\nRssShmem:");
    *mapped += shared * KILOBYTE;
    return (others + shared + (has_shares ? value(&shares, "\nPss_Anon:") : value(&status, "\nRssAnon:"))) * KILOBYTE;
}

uint64_t meter_memory_of(const struct meter *meter, pid_t process)
{
    uint64_t ignored = 0;
    uint64_t share = memory_of(meter, process, true, &ignored);
    /* An interpreter's share is small where the template has the same pages, and its whole is not. */
    return process == meter->guest
               ? smaller(share, beyond(memory_of(meter, process, false, &ignored), meter->anonymous))
               : share;
}

char meter_state_of(const struct meter *meter, pid_t process)
{
    struct page page;
    const char *end = read_of(meter, process, "stat", &page) ? strrchr(page.text, ')') : NULL;
    return *(end && end[1] && end[2] ? end + 2 : "X");
}

struct process_name meter_name_of(const struct meter *meter, pid_t process)
{
    struct page page;
    struct process_name name = {""};
    read_of(meter, process, "comm", &page);
    for (size_t i = 0; i + 1 < sizeof name.text && page.text[i + 1] >= ' ' && page.text[i + 1] <= '~'; i++)
        name.text[i] = page.text[i + 1];
    return name;
}

bool meter_has_new_threads(const struct meter *meter)
{
    struct page status;
    return read_page(meter->status, &status) && value(&status, "\nThreads:") > meter->threads;
}

bool meter_is_parked(const struct meter *meter, pid_t process)
{
    return ids_have(meter->parked, process);
}

/* Of the copy that is running, or roughly of those that are parked. */
static uint64_t memory_by_proc(const struct meter *meter, bool of_parked, uint64_t *mapped)
{
    SCOPED_LISTING DIR *processes = list_processes(meter);
    if (!processes)
        return memory_of(meter, meter->guest, false, mapped);
    size_t count = 0;
    for (pid_t process = 0; (process = listing_next_number(processes));)
        count += process != 1 && process != meter->helper && !meter_is_parked(meter, process);
    uint64_t total = 0;
    rewinddir(processes);
    for (pid_t process = 0; (process = listing_next_number(processes));)
        if (process != 1 && process != meter->helper && meter_is_parked(meter, process) == of_parked)
            total += memory_of(meter, process, count > 1 && !of_parked, mapped);
    return total;
}

static uint64_t memory_of_sockets(const struct meter *meter)
{
    struct page page;
    uint64_t count =
        !meter->is_alone && read_of(meter, 1, "net/sockstat", &page) ? value(&page, "\nsockets: used ") : 0;
    return (count - smaller(count, FREE_SOCKETS)) * SOCKET_CHARGE;
}

/* Copies can wake each other, so what the parked ones hold beyond their own limits counts too. */
static uint64_t memory_in_use(const struct meter *meter)
{
    bool has_cgroup = meter->order->cgroup_version;
    uint64_t whole = has_cgroup ? beyond(memory_by_cgroup(meter), meter->charged) : 0;
    if (has_cgroup && !meter->parked_ram)
        return whole;
    uint64_t mapped = 0;
    uint64_t own =
        beyond(memory_by_proc(meter, false, &mapped) + (has_cgroup ? 0 : memory_of_sockets(meter)), meter->anonymous);
    if (!meter->parked_ram)
        return own + beyond(meter->shared, mapped);
    whole = has_cgroup ? whole
                       : own + beyond(memory_by_proc(meter, true, &mapped), meter->anonymous * (meter->copy_count - 1));
    return larger(own, beyond(whole + beyond(meter->shared, mapped), meter->parked_ram));
}

struct load meter_load(struct meter *meter)
{
    struct page status;
    struct load load = {memory_in_use(meter)};
    if (meter->is_alone && read_page(meter->status, &status))
        load.threads = value(&status, "\nThreads:");
    meter->peak = larger(meter->peak, load.memory);
    meter->latest = load.memory;
    return load;
}

static bool is_given_input(int descriptors, const char *name)
{
    char target[32] = {0};
    return strcmp(name, "0") == 0 && readlinkat(descriptors, name, target, sizeof target - 1) > 0 &&
           strcmp(target, "/memfd:stdin (deleted)") == 0;
}

static uint64_t unnamed_files_of(const struct meter *meter, pid_t process, dev_t scratch)
{
    uint64_t total = 0;
    SCOPED_LISTING DIR *files = list_in(meter, process, "fd");
    int folder = files ? dirfd(files) : -1;
    for (const char *name = NULL; folder >= 0 && (name = listing_next(files));) {
        struct stat file;
        if (fstatat(folder, name, &file, 0) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 0 &&
            file.st_dev != scratch && !is_given_input(folder, name))
            total += (uint64_t)file.st_blocks * 512;
    }
    /* A process that hides them is taken to have something to hide. One that has just exited is as closed. */
    struct page status;
    return files || errno != EACCES || !read_status(meter, process, &status) ? total : UINT64_MAX;
}

static bool has_descriptors_in_flight(const struct meter *meter, pid_t process)
{
    SCOPED_LISTING DIR *files = list_in(meter, process, "fdinfo");
    for (const char *name = NULL; files && (name = listing_next(files));) {
        struct page info;
        SCOPED_FD int file = openat(dirfd(files), name, O_RDONLY | O_CLOEXEC);
        if (read_page(file, &info) && value(&info, "\nscm_fds:"))
            return true;
    }
    return false;
}

/* By a mapping, in a socket, or by a thread that has descriptors of its own. */
static bool may_hide_files(const struct meter *meter, pid_t process, pid_t thread)
{
    struct error ignored;
    SCOPED_BUFFER struct buffer mappings = {0};
    SCOPED_FD int file = open_in(meter, thread, "maps");
    if (file < 0 || !file_read_from(file, "maps", 16 * MEGABYTE, -1, &mappings, &ignored) ||
        strstr(buffer_text(&mappings), " (deleted)"))
        return true;
    SCOPED_LISTING DIR *threads = list_in(meter, process, "task");
    for (pid_t other = 0; (other = listing_next_number(threads));)
        if (other != thread && syscall(SYS_kcmp, thread, other, KCMP_FILES, 0, 0) != 0)
            return true;
    return has_descriptors_in_flight(meter, thread);
}

struct unnamed_files meter_unnamed_files(const struct meter *meter)
{
    struct stat scratch = {0};
    uint64_t held = 0;
    uint64_t written = 0;
    bool is_spawning = clock_now() < meter->spawning_until;
    bool is_partial = false;
    bool may_hide = has_descriptors_in_flight(meter, getpid());
    fstat(meter->scratch, &scratch);
    SCOPED_LISTING DIR *processes = list_processes(meter);
    for (pid_t process = meter->is_alone ? meter->guest : listing_next_number(processes); process;
         process = listing_next_number(processes)) {
        struct page counts;
        pid_t thread = process == meter->helper ? 0 : read_status(meter, process, &counts);
        uint64_t own = thread > 1 ? unnamed_files_of(meter, thread, scratch.st_dev) : 0;
        if (own == UINT64_MAX && is_spawning) {
            is_partial = true;
            continue;
        }
        held = add_saturating(held, own);
        may_hide = may_hide || (thread > 1 && may_hide_files(meter, process, thread));
        read_of(meter, process, "io", &counts);
        written += beyond(value(&counts, "\nwrite_bytes: "), value(&counts, "\ncancelled_write_bytes: "));
    }
    return (struct unnamed_files){held, may_hide ? written : written / UNSEEN_SHARE, is_partial};
}

uint64_t meter_note_peak(struct meter *meter)
{
    struct page status;
    read_page(meter->status, &status);
    uint64_t most = value(&status, "\nVmHWM:") * KILOBYTE;
    uint64_t not_its_own = (value(&status, "\nRssFile:") + value(&status, "\nRssShmem:")) * KILOBYTE + meter->anonymous;
    meter->peak = larger(meter->peak, most - smaller(most, not_its_own));
    return larger(meter->latest, beyond(value(&status, "\nRssAnon:") * KILOBYTE, meter->anonymous));
}

void meter_follow(struct meter *meter, pid_t guest)
{
    close_fd(&meter->status);
    meter->guest = guest;
    meter->status = open_in(meter, guest, "status");
    clock_getcpuclockid(guest, &meter->clock);
}

bool meter_open(struct meter *meter)
{
    struct page status;
    meter->status = open_in(meter, meter->guest, "status");
    if (!read_page(meter->status, &status) || (errno = clock_getcpuclockid(meter->guest, &meter->clock)) != 0)
        return false;
    meter->threads = value(&status, "\nThreads:");
    meter->anonymous = value(&status, "\nRssAnon:") * KILOBYTE;
    if (meter->order->cgroup_version) {
        meter->charged = memory_by_cgroup(meter);
        meter->kills = count_kills(meter);
    }
    meter_watch(meter, meter->guest);
    return true;
}

bool meter_bound(const struct meter *meter, uint64_t bytes)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64, bytes ? bytes + meter->charged + ALLOWANCE : (uint64_t)INT64_MAX);
    return !meter->order->cgroup_version || file_write_all(meter->order->cgroup[CGROUP_LIMIT], slice_of(text));
}
