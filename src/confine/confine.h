/* What a helper or a native guest does to itself before it reads anything hostile. Each step is irreversible, and a
 * caller stops at the first that fails. None needs privilege or a namespace. */
#pragma once

#include "base/error.h"

/* Has the kernel kill this process when the other end of the pipe `lifeline` closes. Unlike the parent-death
 * signal, this outlasts the thread that started the process. */
MUST_CHECK bool confine_tie_to(int lifeline, struct error *error);

/* Drops every capability, and forbids gaining any and dumping core. */
MUST_CHECK bool confine_privileges(struct error *error);

/* Denies, by Landlock, every path but running `program` (which may be NULL), and whatever else the kernel's
 * Landlock can deny: TCP, UDP, signals and others' Unix sockets. `*applied` is false on a kernel without Landlock. */
MUST_CHECK bool confine_paths(const char *program, bool *applied, struct error *error);

/* A Landlock rule set that denies all that confine_paths() does, to which exceptions are added. */
struct path_rules {
    int ruleset; /* -1 on a kernel without Landlock, where adding does nothing */
    uint64_t handled;
};

enum path_access {
    PATH_READ,   /* and run */
    PATH_DEVICE, /* and write and control what is there */
    PATH_PLAIN,  /* and make, move and remove regular files and folders */
    PATH_ANY,    /* and links, pipes and sockets */
};

/* A sandbox that `is_apart`, in namespaces of its own, may use its network, and its processes may reach each other by
 * signals and abstract sockets. Landlock would allow that only among the descendants of each that applies the rules. */
MUST_CHECK bool path_rules_open(struct path_rules *rules, bool is_apart, struct error *error);

/* For `path` from the folder `at`, or for `at` itself if that is NULL. A path that is not there is skipped. */
MUST_CHECK bool path_rules_allow(const struct path_rules *rules, int at, const char *path, enum path_access access,
                                 struct error *error);
MUST_CHECK bool path_rules_apply(int ruleset, struct error *error);

enum confine_profile {
    CONFINE_INTERPRETER, /* a wasm worker whose machine code is all loaded */
    CONFINE_MODULE,      /* a wasm worker that compiles the user's module */
    CONFINE_SCANNER,     /* the scanner of source */
    CONFINE_RELAY,       /* the process between the supervisor and esbuild */
    CONFINE_GATEWAY,     /* the reader of a server's HTTP */
    CONFINE_ESBUILD,
    CONFINE_QUERY,   /* SQLite, on a database that is already open */
    CONFINE_PASSKEY, /* libfido2 and OpenSSL, already loaded */
};

/* Installs the profile's seccomp filter. `page_map` is a descriptor of /proc/self/pagemap, or -1. */
MUST_CHECK bool confine_system_calls(enum confine_profile profile, int page_map, struct error *error);

/* The egress helper's filter: threads, TCP and UDP, and reading the files that Landlock leaves it. */
MUST_CHECK bool confine_egress_calls(struct error *error);

/* Has each connect() and listen(), and with `watches_names` each rename and symlink, wait for the holder of the
 * descriptor that this returns; or returns -1. */
MUST_CHECK int confine_notify(bool watches_names, struct error *error);

/* The filters for a native guest. They add up, and refuse with an error, so that a library can do without. */
enum guest_filter {
    FILTER_GENERAL = 1 << 0,   /* what ordinary programs need, inside namespaces */
    FILTER_UNCOUNTED = 1 << 1, /* and no memory that only a cgroup could count */
    FILTER_MOUNTS = 1 << 2,    /* and nothing that reaches further than a mounted folder's files */
    FILTER_SHARED = 1 << 3,    /* and nothing that only a namespace would keep from the host */
    FILTER_ALONE = 1 << 4,     /* and no other process, whether started or signalled */
    FILTER_MONITOR = 1 << 5,   /* the same, but it is still to become QEMU */
    FILTER_KVM = 1 << 6,       /* this one adds: the calls on /dev/kvm */
    FILTER_NAMES = 1 << 7,     /* the init is to make its links and renames: see confine_notify() */
};

MUST_CHECK bool confine_guest_calls(unsigned filters, struct error *error);
