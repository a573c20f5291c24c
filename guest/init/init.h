/* Process 1 of a virtual machine. It has the only ports to the supervisor.
 *
 * Inside, it runs the process engine: the code is one more sandbox of a zygote, with no privilege, and that sandbox's
 * init keeps the limits. This process carries that init's frames and streams, seals the last frame of each call, and
 * keeps the copies of the mounts. Whatever goes wrong, it exits, and the kernel's panic ends the machine. */
#pragma once

#include <sys/eventfd.h>

#include "engine/engine.h"
#include "wire/machine.h"
#include "wire/zygote.h"

struct port {
    int fd;
    struct frame_reader in;
    struct buffer out;
};

/* Loads the drivers, and enters the image. */
MUST_CHECK bool boot(void);

/* The first is 1. Returns -1 on failure. */
MUST_CHECK int boot_open_port(int number);
MUST_CHECK bool boot_show_packages(void);

/* Waits until all of `out` is written. `port` is a struct port. */
MUST_CHECK bool port_flush(void *port);

_Noreturn void serve(struct port *port, int streams);

/* Starts the thread that joins the streams on `port` to the sandbox's listener `to`. `cpu_spent` is an eventfd, which
 * it sets when the supervisor says so. */
MUST_CHECK bool streams_carry(int port, int to, int cpu_spent);

/* Waits for that thread, which ends, with the port and every stream, when the supervisor closes its end. */
void streams_await_end(void);

/* Takes a FRAME_COPY. */
MUST_CHECK bool mounts_take(struct frame *frame, struct error *error);

/* Opens the copy of a mount, and for a writable one notes what it holds. */
MUST_CHECK bool mounts_open(size_t number, struct mount *mount, struct error *error);

/* Answers a FRAME_COLLECT with what has changed in the writable ones since the supervisor last had them. Any thread may
 * call it. */
void mounts_send_changes(struct port *port, struct frame *request);
