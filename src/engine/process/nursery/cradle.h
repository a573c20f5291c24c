/* A cradle is all that a holder has made ready for its guest. It is sent to the template, which forks into it. */
#pragma once

#include "base/scope.h"

#define TEMPLATE_FD 3

enum cradle_fd {
    CRADLE_STDIN,
    CRADLE_STDOUT,
    CRADLE_STDERR,
    CRADLE_CHANNEL,
    CRADLE_HOLDER,
    CRADLE_RULESET,
    CRADLE_CGROUP,
    CRADLE_CPU_CGROUP,
    /* The user namespace is first, since it gives the right to enter the rest. */
    CRADLE_USER,
    CRADLE_MOUNT,
    CRADLE_IPC,
    CRADLE_UTS,
    CRADLE_NETWORK,
    CRADLE_PID,
    CRADLE_ROOT, /* in place of the mount namespace */
    /* In place of namespaces: the working folder, and a pipe for the guest's exit status. */
    CRADLE_FOLDER,
    CRADLE_STATUS,
    CRADLE_FD_COUNT,
};

struct cradle {
    int fds[CRADLE_FD_COUNT]; /* -1 for those that it lacks */
    unsigned filters;         /* enum guest_filter, on top of the template's */
};

struct cradle cradle_make(void);
void cradle_close(struct cradle *cradle);
MUST_CHECK bool cradle_send(int template, const struct cradle *cradle);

/* The template's whole life: says on TEMPLATE_FD that it is warm, then forks into each cradle that comes there.
 * It returns only in a guest, which is then fully confined. */
void cradle_serve(void);
