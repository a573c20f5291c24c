/* The egress helper: the only process that connects to a host for a guest, and the only one besides the supervisor that
 * holds its secrets. It has a thread for each sandbox's session, and one for each connection. */
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "confine/confine.h"
#include "confine/helper.h"
#include "egress/control.h"
#include "egress/lookup.h"
#include "egress/tls.h"

/* The filter lets no descriptor below this be closed. */
#define FIRST_CLOSABLE_FD 8

static const char *const resolver_files[] = {"/etc/gai.conf", "/etc/host.conf", "/etc/hosts", "/etc/nsswitch.conf",
                                             "/etc/resolv.conf"};

static bool confine_files(bool *has_landlock, struct error *error)
{
    struct path_rules rules;
    if (!path_rules_open(&rules, true, error))
        return false;
    SCOPED_FD int ruleset = rules.ruleset;
    for (size_t i = 0; i < COUNT_OF(resolver_files); i++)
        if (!path_rules_allow(&rules, AT_FDCWD, resolver_files[i], PATH_READ, error))
            return false;
    *has_landlock = ruleset >= 0;
    return ruleset < 0 || path_rules_apply(ruleset, error);
}

static bool set_up(unsigned *isolation, struct error *error)
{
    struct rlimit files;
    bool has_landlock = false;
    if (!confine_tie_to(HELPER_LIFELINE_FD, error))
        return false;
    /* No other process of its user's may read its secrets, and no crash reporter is given them. */
    if (prctl(PR_SET_DUMPABLE, 0) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot close the egress helper's memory");
    for (int fd = HELPER_LIFELINE_FD + 1; fd < FIRST_CLOSABLE_FD; fd++)
        dup2(STDIN_FILENO, fd);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Buffers of a connection's size are reused, and not mapped afresh. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 2 * MEGABYTE);
    mallopt(M_TRIM_THRESHOLD, 8 * MEGABYTE);
    lookup_note_settings(resolver_files, COUNT_OF(resolver_files));
    if (!tls_set_up(error) || !confine_privileges(error) || !confine_files(&has_landlock, error) ||
        !confine_egress_calls(error))
        return false;
    *isolation = ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    return true;
}

/* Its one argument, if any, is the supervisor's RES_OPTIONS. */
int main(int count, char **words)
{
    if (count > 1 && setenv("RES_OPTIONS", words[1], true) != 0)
        _exit(1);
    struct channel channel = channel_make(HELPER_CHANNEL_FD, 0);
    struct error error = {0};
    unsigned isolation = 0;
    (void)set_up(&isolation, &error);
    if (!helper_announce(&channel, isolation, &error))
        _exit(1);
    for (;;) {
        SCOPED_PARCEL struct parcel parcel;
        if (!parcel_receive(HELPER_CHANNEL_FD, &parcel))
            _exit(0);
        control_start(&parcel);
    }
}
