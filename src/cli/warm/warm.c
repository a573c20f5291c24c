#include "cli/warm/warm.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/warm/serving.h"
#include "confine/context.h"
#include "ledger/home.h"
#include "model/units.h"

#define MAX_SOCKET_TABLE (256 * MEGABYTE)
#define MAX_LISTED 1024
#define IDLE_TIME (SECOND * 60 * 10)

static const char usage[] =
    "Usage: cloche warm [--stop | --serve [--idle TIME]]\n\n"
    "Prints the process id of each resident that keeps interpreters warm for cloche run --warm. A resident starts on\n"
    "demand, and ends when it is idle or Cloche is upgraded.\n";

static const char examples[] = "  cloche warm\n"
                               "  cloche warm --stop\n"
                               "  cloche warm --serve --idle 8h &\n";

/* There is one supervisor in a command, and this must outlast its verb. */
static struct resident *find_resident(const struct supervisor *supervisor)
{
    static struct buffer home;
    static struct resident resident;
    if (!home_find(&home))
        buffer_clear(&home);
    resident.home = buffer_text(&home);
    resident.folder = supervisor->folder;
    return &resident;
}

bool warm_heed(struct supervisor *supervisor, bool has_flag, bool *is_warm, struct error *error)
{
    struct slice setting = slice_of(secure_getenv("CLOCHE_WARM"));
    if (setting.length && !slice_is(setting, "0") && !slice_is(setting, "1")) {
        fail(error, ERROR_INVALID_REQUEST, "CLOCHE_WARM must be 1 or 0");
        return with_hint(error, "set CLOCHE_WARM=1 to keep interpreters warm between runs, or unset it");
    }
    *is_warm = has_flag || slice_is(setting, "1");
    if (*is_warm)
        supervisor_use_resident(supervisor, find_resident(supervisor));
    return true;
}

struct found {
    struct {
        pid_t pid;
        int pidfd;
    } items[MAX_LISTED];
    size_t count;
};

static void found_free(struct found *found)
{
    for (size_t i = 0; i < found->count; i++)
        close_fd(&found->items[i].pidfd);
}

/* Anyone can take such a name, so only the kernel's word on who listens counts. */
static void add_listener(struct found *found, struct slice text)
{
    struct resident_name name;
    snprintf(name.text, sizeof name.text, "%.*s", SHOWN(text));
    SCOPED_FD int link = resident_dial(&name);
    pid_t pid = link >= 0 ? context_find_peer(link) : 0;
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i].pid == pid)
            return;
    int pidfd = pid && found->count < MAX_LISTED ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    if (pidfd >= 0) {
        found->items[found->count].pid = pid;
        found->items[found->count++].pidfd = pidfd;
    }
}

static bool find_all(const struct resident *resident, int cancel, struct found *found, struct error *error)
{
    SCOPED_BUFFER struct buffer table = {0};
    struct resident_name prefix = resident_name_prefix(resident->home);
    if (!file_read("/proc/self/net/unix", MAX_SOCKET_TABLE, cancel, &table, error))
        return false;
    for (struct slice rest = buffer_slice(&table); rest.length;) {
        struct slice name = slice_after_last(slice_split(&rest, '\n'), '@');
        if (slice_starts(name, prefix.text))
            add_listener(found, name);
    }
    return true;
}

static bool stop_all(const struct found *found, int cancel, struct error *error)
{
    for (size_t i = 0; i < found->count; i++)
        if (syscall(SYS_pidfd_send_signal, found->items[i].pidfd, SIGTERM, NULL, 0) != 0 && errno != ESRCH)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot stop the resident %d", found->items[i].pid);
    for (size_t i = 0; i < found->count; i++)
        if (wait_for(found->items[i].pidfd, POLLIN, (struct wait){NEVER, cancel}) != WAIT_READY)
            return fail(error, ERROR_CANCELLED, "cancelled; the resident %d still ends after its runs do",
                        found->items[i].pid);
    return true;
}

static bool list_or_stop(const struct resident *resident, bool stops, int cancel, struct error *error)
{
    __attribute__((cleanup(found_free))) struct found found = {0};
    SCOPED_BUFFER struct buffer out = {0};
    if (!find_all(resident, cancel, &found, error))
        return false;
    for (size_t i = 0; i < found.count; i++)
        buffer_format(&out, "%d\n", found.items[i].pid);
    return stops ? stop_all(&found, cancel, error) : terminal_print(&out, error);
}

struct flags {
    const char *stop;
    const char *serve;
    const char *idle;
};

static bool act(struct supervisor *supervisor, const struct command_line *line, const struct flags *flags,
                struct error *error)
{
    uint64_t idle = IDLE_TIME;
    if (line->operand) {
        fail(error, ERROR_INVALID_REQUEST, "warm takes only flags, not %s", line->operand);
        return with_hint(error, "to run code, write cloche run --warm; to end the residents, cloche warm --stop");
    }
    if (flags->stop && flags->serve)
        return fail(error, ERROR_INVALID_REQUEST, "both --stop and --serve are given: give one");
    if (flags->idle && !flags->serve)
        return fail(error, ERROR_INVALID_REQUEST, "--idle is only for --serve");
    if (flags->idle && !units_parse_duration(slice_of(flags->idle), &idle))
        return fail(error, ERROR_INVALID_REQUEST, "--idle must be a time with its unit, such as 1h, not %s",
                    flags->idle);
    const struct resident *resident = find_resident(supervisor);
    return flags->serve ? resident_serve(supervisor, resident, idle, line->cancel, error)
                        : list_or_stop(resident, flags->stop, line->cancel, error);
}

int warm_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct flags flags = {0};
    const struct option options[] = {
        {"--stop", NULL, "end them, once the runs that are under way have finished", &flags.stop},
        {"--serve", NULL, "be the resident, in the foreground", &flags.serve},
        {"--idle", "TIME", "with --serve: how long to stay without a run (10m)", &flags.idle},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"warm", options, cancel, true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    return parsed && act(supervisor, &line, &flags, &error) ? 0 : terminal_fail(&error);
}
