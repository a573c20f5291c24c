/* What a helper process does to itself before it reads anything hostile. Each step is irreversible, and a
 * caller stops at the first that fails. None needs privilege or a namespace. */
#pragma once

#include "base/error.h"

/* Has the kernel kill this process when the other end of the pipe `lifeline` closes. Unlike the parent-death
 * signal, this outlasts the thread that started the process. */
MUST_CHECK bool confine_tie_to(int lifeline, struct error *error);

/* Drops every capability, and forbids gaining any and dumping core. */
MUST_CHECK bool confine_privileges(struct error *error);

/* Denies, by Landlock, every path but running `program` (which may be NULL), and whatever else the kernel's
 * Landlock can deny: TCP, signals and abstract sockets. `*applied` is false on a kernel without Landlock. */
MUST_CHECK bool confine_paths(const char *program, bool *applied, struct error *error);

enum confine_profile {
    CONFINE_INTERPRETER, /* a wasm worker whose machine code is all loaded */
    CONFINE_MODULE,      /* a wasm worker that compiles the user's module */
    CONFINE_RELAY,       /* the process between the supervisor and esbuild */
    CONFINE_ESBUILD,
    CONFINE_QUERY, /* SQLite, on a database that is already open */
};

/* Installs the profile's seccomp filter. `page_map` is a descriptor of /proc/self/pagemap, or -1. */
MUST_CHECK bool confine_system_calls(enum confine_profile profile, int page_map, struct error *error);
