/* Process 1 of a virtual machine. It has the only port to the supervisor.
 *
 * Inside, it runs the process engine: the code is one more sandbox of a zygote, with no privilege, and that sandbox's
 * init keeps the limits. The init carries the init's frames, seals the last of each call, and keeps the copies of
 * the mounts. Whatever goes wrong, it exits, and the kernel's panic ends the machine. */
#pragma once

#include "engine/engine.h"
#include "wire/machine.h"
#include "wire/zygote.h"

struct port {
    int fd;
    struct frame_reader in;
    struct buffer out;
};

/* Loads the drivers, enters the image, and returns the port, or -1. */
MUST_CHECK int boot(void);
MUST_CHECK bool boot_show_packages(void);

/* Waits until all of `out` is written. `port` is a struct port. */
MUST_CHECK bool port_flush(void *port);

_Noreturn void serve(struct port *port);

/* Takes a FRAME_COPY. */
MUST_CHECK bool mounts_take(struct frame *frame, struct error *error);

/* Opens the copy of a mount, and for a writable one notes what it holds. */
MUST_CHECK bool mounts_open(size_t number, struct mount *mount, struct error *error);

/* Sends what has changed in the writable ones since they were opened, or since the last call of this. */
MUST_CHECK bool mounts_send_changes(struct port *port, struct error *error);
