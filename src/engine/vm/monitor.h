/* One QEMU process. cloche-monitor confines itself, and then becomes it. */
#pragma once

#include "confine/helper.h"
#include "engine/vm/image.h"

/* The descriptors that QEMU has, besides its control socket and its lifeline. */
enum {
    MONITOR_PORT_FD = 5,
    MONITOR_STREAMS_FD,
    MONITOR_CONSOLE_FD,
    MONITOR_MEMORY_FD,
    MONITOR_FILE_FD, /* the first of the disks, the kernel and the initrd, whose paths may be closed to it */
};

#define MAX_MONITOR_FILES 4

struct hardware {
    const struct image *image;
    bool is_emulated;
    uint64_t memory;
    const char *packages; /* a disk, or NULL */
};

struct monitor {
    struct helper *qemu; /* its channel is QMP */
    struct channel port; /* to the init, whose every frame may be hostile */
    int streams;         /* its second port, which only a live machine uses */
    int console;         /* which has only the kernel's last words, and is read once QEMU has ended */
    int complaints;
    bool was_restored;
};

#define MONITOR_NONE ((struct monitor){.port.socket = -1, .streams = -1, .console = -1, .complaints = -1})

/* Whether the processor can run virtual machines, and this user may. It opens nothing. */
bool monitor_may_use_kvm(struct error *why_not);

/* Each starts QEMU, and does not wait for it. A boot writes to `memory`; a restore only maps it, privately. */
MUST_CHECK bool monitor_boot(struct monitor *monitor, const struct hardware *hardware, int memory, struct error *error);
MUST_CHECK bool monitor_restore(struct monitor *monitor, const struct hardware *hardware, int memory, int state,
                                struct error *error);

/* Waits for the init's FRAME_READY, and refuses a QEMU without Landlock unless `allow_weaker`. */
MUST_CHECK bool monitor_await(struct monitor *monitor, bool allow_weaker, struct wait wait, struct error *error);

/* Stops the machine, and writes `most` bytes at most to `state`: all of it, but for the memory of one that was booted.
 */
MUST_CHECK bool monitor_save(struct monitor *monitor, int state, uint64_t most, struct wait wait, struct error *error);

/* Starts a QEMU for a state that has its memory too, and returns the socket that it is then fed on, or -1. */
MUST_CHECK int monitor_receive(struct monitor *monitor, const struct hardware *hardware, int memory,
                               struct error *error);
MUST_CHECK bool monitor_feed(struct monitor *monitor, int socket, int state, struct wait wait, struct error *error);

/* Stops a restored machine's processor. One that is saved so comes back stopped, until monitor_continue(). */
MUST_CHECK bool monitor_stop(struct monitor *monitor, struct error *error);
MUST_CHECK bool monitor_continue(struct monitor *monitor, struct wait wait, struct error *error);

/* Queues fresh entropy, and the time. */
MUST_CHECK bool monitor_wake(struct monitor *monitor, struct error *error);

/* After the port has failed: sets the error, and returns false. */
bool monitor_explain(struct monitor *monitor, struct error *error);

/* Kills QEMU. True once its pidfd shows it gone. */
bool monitor_close(struct monitor *monitor);
