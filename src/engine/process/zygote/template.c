/* Starting a template. It may load packages, so it is confined much as a guest is, before its program starts. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "engine/process/zygote/fork_server.h"
#include "engine/process/zygote/identity.h"
#include "engine/process/zygote/root.h"
#include "engine/process/zygote/spawner.h"
#include "engine/process/zygote/stall.h"
#include "shell/runner.h"

#define SPAWNER_TEMPLATE_FD (TEMPLATE_FD + 1)
#define MAX_SOURCES_SIZE (4 * MEGABYTE)

/* It gets a /tmp that its guests do not see, and a /proc by which it can change nothing. */
static bool keep_apart(const struct zygote *zygote, struct error *error)
{
    bool is_apart = unshare(CLONE_NEWNS) == 0 && root_mount_proc("/proc", false);
    SCOPED_FD int covered = open("/tmp", O_PATH | O_CLOEXEC);
    return (is_apart && mount("tmp", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV, "size=64m") == 0 &&
            root_uncover(zygote, "/tmp", covered)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot mount the template's folders");
}

static bool keep_to_paths(const struct zygote *zygote, struct error *error)
{
    struct path_rules rules;
    const char *scratch = zygote->scratch.data;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || chdir(scratch) != 0 || mkdir("template", 0700) != 0 ||
        chdir("template") != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder in %s", scratch);
    return path_rules_open(&rules, false, error) && root_allow(zygote, &rules, error) &&
           path_rules_allow(&rules, AT_FDCWD, scratch, PATH_PLAIN, error) && path_rules_apply(rules.ruleset, error);
}

static bool confine(const struct zygote *zygote, struct error *error)
{
    unsigned filters = FILTER_GENERAL | (zygote->blueprint.has_cgroups ? 0 : FILTER_UNCOUNTED);
    if (has_namespaces(zygote))
        return keep_apart(zygote, error) && confine_privileges(error) && confine_guest_calls(filters, error);
    return confine_privileges(error) && keep_to_paths(zygote, error) &&
           confine_guest_calls(filters | FILTER_SHARED, error);
}

/* It has the template's confinement, but is the zygote's child, so that the template's program does not meet it. */
static bool start_spawner_template(struct error *error)
{
    pid_t child = fork_into(CLONE_PARENT);
    if (child != 0)
        return child > 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot start a template");
    if (dup2(SPAWNER_TEMPLATE_FD, TEMPLATE_FD) < 0 || close(SPAWNER_TEMPLATE_FD) != 0 || prctl(PR_SET_DUMPABLE, 0) != 0)
        _exit(1);
    fork_server_run();
    spawner_serve();
}

/* Deno notes its folder as it starts, copies each standard stream, and takes whichever descriptors are free. */
static bool resemble_guest(struct error *error)
{
    SCOPED_FD int output = open("/dev/null", O_WRONLY | O_CLOEXEC);
    return (output >= 0 && chdir("/sandbox") == 0 && dup2(output, STDOUT_FILENO) >= 0 &&
            dup2(output, RUNNER_CHANNEL_FD) >= 0 && dup2(output, RUNNER_INIT_FD) >= 0) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot prepare for it");
}

static void become_template(const struct zygote *zygote, struct error *error)
{
    char **environment = frame_strings(zygote->blueprint.environment);
    if (!environment || !confine(zygote, error) || close_range(SPAWNER_TEMPLATE_FD + 1, ~0U, 0) != 0 ||
        (has_namespaces(zygote) && !start_spawner_template(error)) || close(SPAWNER_TEMPLATE_FD) != 0)
        return;
    environ = environment;
    if (!has_namespaces(zygote)) {
        SCOPED_FREE char *folder = get_current_dir_name();
        if (!folder || setenv("HOME", folder, 1) != 0 || setenv("TMPDIR", folder, 1) != 0)
            return;
    }
    if (zygote->blueprint.kind == TEMPLATE_SHELL) {
        fork_server_run();
        shell_runner_serve(zygote->arguments[0]);
    }
    if (zygote->blueprint.kind == TEMPLATE_DENO && !resemble_guest(error))
        return;
    execv(zygote->arguments[0], zygote->arguments);
    fail_errno(error, ERROR_UNAVAILABLE, "cannot run it in the sandbox");
}

static bool explain(const struct zygote *zygote, int complaints, struct error *error)
{
    char text[400];
    off_t size = lseek(complaints, 0, SEEK_END);
    ssize_t count = pread(complaints, text, sizeof text, size > (off_t)sizeof text ? size - (off_t)sizeof text : 0);
    struct slice said = slice_after_last((struct slice){text, count > 0 ? (size_t)count : 0}, '\0');
    struct slice last = slice_after_last(slice_trim(said), '\n');
    fail(error, ERROR_UNAVAILABLE, "%s did not start: %.*s", zygote->arguments[0], (int)utf8_valid_length(last),
         last.data);
    return zygote->blueprint.kind == TEMPLATE_FORKING &&
           with_hint(error, "name a CPython of 3.10 or later, with ctypes and built for glibc, by --python");
}

/* A Python lists them on its stderr, after a NUL. */
static bool pass_on_sources(int complaints)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer frame = {0};
    struct error ignored;
    if (lseek(complaints, 0, SEEK_SET) != 0 ||
        !file_read_from(complaints, "stderr", MAX_SOURCES_SIZE, -1, &text, &ignored))
        return true;
    struct slice sources = buffer_slice(&text);
    slice_split(&sources, '\0');
    frame_put_raw(&frame, FRAME_SOURCES, sources);
    return !sources.length || parcel_send(HELPER_CHANNEL_FD, &frame, NULL, 0);
}

bool zygote_start_template(struct zygote *zygote, struct error *error)
{
    int ends[2];
    int spawner_ends[2];
    SCOPED_FD int complaints = memfd_create("stderr", MFD_CLOEXEC);
    pid_t child = complaints >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
                          socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, spawner_ends) == 0
                      ? fork()
                      : -1;
    if (child < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start a template");
    if (child == 0) {
        signal(SIGCHLD, SIG_DFL);
        if (dup2(complaints, STDERR_FILENO) >= 0 && dup2(ends[1], TEMPLATE_FD) >= 0 &&
            dup2(spawner_ends[1], SPAWNER_TEMPLATE_FD) >= 0)
            become_template(zygote, error);
        dprintf(STDERR_FILENO, "%s\n", error->message);
        _exit(1);
    }
    close(ends[1]);
    close(spawner_ends[1]);
    zygote->template = ends[0];
    zygote->spawner_template = spawner_ends[0];
    char word = 0;
    return (stall_watch(child, zygote->template) && read(zygote->template, &word, 1) == 1 &&
            pass_on_sources(complaints)) ||
           explain(zygote, complaints, error);
}
