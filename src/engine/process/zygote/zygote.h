/* A zygote keeps one template, and makes an init for each sandbox that the supervisor orders.
 *
 *     launcher                 tied to the supervisor; it only waits
 *       zygote                process 1 of namespaces of its own, whose root shows only the system and the program
 *         template             no capabilities, and the general filter: it is forked into each sandbox
 *         spawner's template   the same before it starts its program, so it is small: see spawner.h
 *         init               process 1 of a sandbox's namespaces: it keeps the limits and carries the frames
 *           guest
 *
 * Without namespaces the same processes run on the host's own, and a guest is one process under the strict filters. */
#pragma once

#include "base/error.h"
#include "wire/zygote.h"

struct zygote {
    struct blueprint blueprint;
    char **arguments;
    char **folders;
    int *trees; /* for each folder, a detached mount to show in its place, or -1 */
    unsigned isolation;
    uid_t user; /* its own, which an init can no longer see */
    gid_t group;
    int template;          /* the socket on which it takes fork requests */
    int spawner_template;  /* the same */
    struct buffer scratch; /* without namespaces: the folder that has one for each sandbox */
};

static inline bool has_namespaces(const struct zygote *zygote)
{
    return zygote->isolation & ISOLATION_NAMESPACES;
}

/* Returns true in the zygote, and false in the launcher if there is none. Otherwise the launcher exits with it. */
MUST_CHECK bool zygote_enter(struct zygote *zygote, struct error *error);

/* Starts the template, and waits until it is warm. */
MUST_CHECK bool zygote_start_template(struct zygote *zygote, struct error *error);

/* A sandbox's whole life, in a new process. */
_Noreturn void init_serve(const struct zygote *zygote, struct order *order);

/* The other uses of this program: it turns the host's folders into detached mounts, and mounts a workspace's views. */
MUST_CHECK bool mount_cloner_serve(struct error *error);
MUST_CHECK bool view_mounter_serve(struct error *error);
