/* cloche-nursery [clone-mounts | mount-views]: see zygote.h. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/tree.h"
#include "confine/confine.h"
#include "confine/helper.h"
#include "engine/process/zygote/identity.h"
#include "engine/process/zygote/init/meter.h"
#include "engine/process/zygote/zygote.h"

static bool read_blueprint(struct zygote *zygote, struct parcel *parcel, struct error *error)
{
    if (!parcel_receive(HELPER_CHANNEL_FD, parcel) || !blueprint_read(&parcel->frame, &zygote->blueprint))
        return fail(error, ERROR_UNAVAILABLE, "the zygote is from another version of Cloche");
    size_t size = zygote->blueprint.folders.length + sizeof(int);
    zygote->arguments = frame_strings(zygote->blueprint.arguments);
    zygote->folders = frame_strings(zygote->blueprint.folders);
    zygote->trees = malloc(size);
    if (!zygote->arguments || !zygote->folders || !zygote->trees)
        return fail_no_memory(error);
    memset(zygote->trees, -1, size);
    return true;
}

/* What every sandbox inherits, in place of the caller's own settings. */
static void set_defaults(void)
{
    struct rlimit files;
    umask(022);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

/* The kernel lets the host's root start any number of processes, under whatever name a namespace gives it. */
static bool check_process_limit(struct error *error)
{
    pid_t child = fork();
    if (child == 0)
        _exit(!confine_privileges(error) || setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}) != 0 || fork() >= 0);
    int status = 1;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the number of a sandbox's processes cannot be limited for this user");
    return with_hint(error, "run as an ordinary user, or as a root that can become the user %d", NOBODY);
}

static bool check_layers(struct zygote *zygote, struct error *error)
{
    struct path_rules rules;
    if (!path_rules_open(&rules, false, error))
        return false;
    SCOPED_FD int ruleset = rules.ruleset;
    zygote->isolation |= ISOLATION_SECCOMP | (ruleset >= 0 ? ISOLATION_LANDLOCK : 0U);
    if (has_namespaces(zygote))
        return check_process_limit(error);
    if (ruleset >= 0)
        return true;
    fail(error, ERROR_UNAVAILABLE, "this machine has neither namespaces nor Landlock, so nothing would hide its files");
    return with_hint(error, "use --engine wasm, or Linux 5.13 or later with landlock in its lsm= list");
}

static void serve_orders(const struct zygote *zygote)
{
    for (;;) {
        SCOPED_PARCEL struct parcel parcel;
        struct order order;
        if (!parcel_receive(HELPER_CHANNEL_FD, &parcel) || !order_read(&parcel, &order))
            return;
        /* The init makes the other namespaces itself, so that orders do not wait on each other. */
        pid_t init = fork_into(has_namespaces(zygote) ? CLONE_NEWUSER | CLONE_NEWPID : 0);
        if (init == 0) {
            close(HELPER_CHANNEL_FD);
            init_serve(zygote, &order);
        }
        if (init < 0) {
            struct error error;
            struct channel link = channel_make(take_fd(&order.link), 0);
            fail_errno(&error, ERROR_UNAVAILABLE, "cannot start a sandbox");
            error_set_hint(&error, "run fewer at once, or raise the limits on processes and namespaces");
            (void)helper_announce(&link, 0, &error);
            channel_close(&link);
        }
        order_close(&order);
    }
}

/* A sandbox's init is a fork of this, and its guest can read the command line. */
static void hide_folder(char *program)
{
    size_t length = strlen(program);
    struct slice name = slice_after_last(slice_of(program), '/');
    memmove(program, name.data, name.length);
    memset(program + name.length, 0, length - name.length);
    /* With its last NUL gone, the kernel shows it only up to the first. */
    program[length] = length > name.length ? ' ' : '\0';
}

int main(int argc, char **argv)
{
    static struct zygote zygote;
    static struct parcel blueprint;
    struct channel channel = channel_make(HELPER_CHANNEL_FD, 0);
    struct error error = {0};
    if (!confine_tie_to(HELPER_LIFELINE_FD, &error))
        return 1;
    if (argc == 2 && strcmp(argv[1], "clone-mounts") == 0)
        return !mount_cloner_serve(&error) && !helper_announce(&channel, 0, &error);
    if (argc == 2 && strcmp(argv[1], "mount-views") == 0)
        return !view_mounter_serve(&error) && !helper_announce(&channel, 0, &error);
    hide_folder(argv[0]);
    set_defaults();
    if (read_blueprint(&zygote, &blueprint, &error) && zygote_enter(&zygote, &error) && check_layers(&zygote, &error)) {
        zygote.user = geteuid();
        zygote.group = getegid();
        close(HELPER_LIFELINE_FD);
        signal(SIGCHLD, SIG_IGN);
        /* If the host runs short of memory, sandboxes are to go first. */
        (void)file_set(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
        if (zygote_start_template(&zygote, &error) && confine_privileges(&error) && !zygote.blueprint.has_cgroups)
            meter_keep_counters_ready();
    }
    if (helper_announce(&channel, zygote.isolation, &error))
        serve_orders(&zygote);
    if (zygote.scratch.length)
        tree_remove(AT_FDCWD, zygote.scratch.data);
    return 0;
}
