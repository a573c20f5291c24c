/* Where a sandbox has a writable mount, seccomp holds up each call that makes a link or renames, and the init makes it.
 *
 * In a host's own folder Landlock lets the guest make no link, and the init makes only those that stay within bounds,
 * and moves nothing so that one would not. In a view, it moves the folders that an overlay cannot. */
#pragma once

#include "base/slice.h"

struct init;
struct seccomp_notif;

/* Each returns an errno, or 0. The caller has laid its capabilities aside. */
int naming_make_link(const struct init *init, int folder, const char *name, struct slice target);
int naming_rename(struct init *init, int from, const char *name, int to, const char *new_name, unsigned flags);

/* Before the guest has run any code: finds whether the kernel lets the init read its calls. */
void naming_try(struct init *init);

/* Returns an errno, 0, or LEFT_TO_KERNEL. */
int naming_serve(struct init *init, int listener, const struct seccomp_notif *call);
