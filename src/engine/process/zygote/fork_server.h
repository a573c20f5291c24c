/* A fork request is all that an init has made ready for its guest. It is sent to the template, which forks into it. */
#pragma once

#include "base/scope.h"

#define TEMPLATE_FD 3

enum fork_fd {
    FORK_STDIN,
    FORK_STDOUT,
    FORK_STDERR,
    FORK_CHANNEL,
    FORK_INIT,
    FORK_RULESET,
    FORK_CGROUP,
    FORK_CPU_CGROUP,
    FORK_LISTENERS, /* on which the init is sent the listener for the guest's connections */
    /* The user namespace is first, since it gives the right to enter the rest. */
    FORK_USER,
    FORK_MOUNT,
    FORK_IPC,
    FORK_UTS,
    FORK_NETWORK,
    FORK_TIME,
    FORK_PID,
    FORK_ROOT, /* in place of the mount namespace */
    /* In place of namespaces: the working folder, and a pipe for the guest's exit status. */
    FORK_FOLDER,
    FORK_STATUS,
    FORK_FD_COUNT,
};

struct fork_request {
    int fds[FORK_FD_COUNT]; /* -1 for those that it lacks */
    unsigned filters;       /* enum guest_filter, on top of the template's */
    bool is_spare;
};

struct fork_request fork_request_make(void);
void fork_request_close(struct fork_request *request);
MUST_CHECK bool fork_request_send(int template, const struct fork_request *request);

/* The template's whole life: says on TEMPLATE_FD that it is warm, then forks into each fork request that comes there.
 * It returns only in a guest, which is then fully confined. */
void fork_server_run(void);

/* The same, but the template calls `before_fork` for each request. This returns at once wherever that returns true. */
void fork_server_run_with(bool (*before_fork)(const struct fork_request *request));
