/* A command's first process and all its descendants, which are known by their tag or their session. One that sheds both
 * on purpose is then only the sandbox's, and its limits still hold it. */
#pragma once

#include <sys/resource.h>

#include "engine/process/zygote/init/meter.h"

/* It starts zeroed, with no members. */
struct family {
    pid_t leader; /* it stays the session's number while that has a member */
    uint64_t tag;
    uint64_t reaped; /* the CPU time of those that the init has waited for, and of what nobody has */
    uint64_t living;
    uint64_t peak; /* the memory of the largest that has ended */
};

bool family_has(const struct family *family, const struct meter *meter, pid_t process);

/* Kills them all, and returns how many are still there, dead or alive. */
size_t family_kill(const struct family *family, const struct meter *meter);

void family_note_reaped(struct family *family, const struct rusage *usage);

/* Their CPU time so far. */
uint64_t family_cpu(struct family *family, const struct meter *meter);
