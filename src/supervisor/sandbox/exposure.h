/* What the parts of ports.h share. ports.c makes and ends exposures, port_dial.c asks the init for connections, and
 * port_forwarder.c is the one thread that serves a sandbox's listeners. */
#pragma once

#include "supervisor/sandbox/operation.h"
#include "supervisor/sandbox/ports.h"
#include "wire/port.h"

#define MAX_EXPOSURES 64

struct exposure {
    atomic_size_t references; /* the sandbox's list, and each connection */
    struct operation operation;
    uint16_t port;
    struct exposed_port shown;
    int listener; /* on the host's loopback, or -1 */
    int ended;    /* an eventfd */
    atomic_bool has_ended;
    LIST_ENTRY(exposure) link;
};

/* With a reference for the caller, or NULL. */
MUST_CHECK struct exposure *exposure_find(struct sandbox *sandbox, uint16_t port);
void exposure_release(struct exposure *exposure);

/* With the table's lock held: ends all that are on its list. */
void exposures_end(struct port_table *table);
void exposure_note_traffic(const struct exposure *exposure);

/* One question to the init, whose answer may come in pieces. */
struct port_dial {
    int stream;
    int socket; /* that came with the answer, or -1 */
    struct port_question question;
    uint64_t deadline;
    char bytes[PORT_ANSWER_SIZE];
    size_t length;
    struct port_answer answer;
};

#define SCOPED_PORT_DIAL __attribute__((cleanup(port_dial_close)))

/* Close the dial either way. */
MUST_CHECK bool port_dial_begin(struct port_dial *dial, const struct exposure *exposure, bool is_probe,
                                struct error *error);

/* Reads what `stream` has, without waiting. On WAIT_READY there is an answer, and if that is a connection's success,
 * `socket` is that connection. WAIT_WOKEN means that there is more to come. */
MUST_CHECK enum wait_result port_dial_advance(struct port_dial *dial);

/* Waits for the answer. `ended` is a descriptor that gives up the wait, or 0. */
MUST_CHECK bool port_dial_await(struct port_dial *dial, int cancel, int ended, struct error *error);
void port_dial_close(struct port_dial *dial);

/* With the lock held: sees that the thread is running, and has it look at the list again. It ends by itself, with
 * every exposure, once the list is empty or the sandbox is dead or idle. */
MUST_CHECK bool port_forwarder_start(const struct operation *operation, struct error *error);
void port_forwarder_wake(struct port_forwarder *forwarder);

/* Waits for a thread that has been told to end, and frees it. */
void port_forwarder_free(struct port_forwarder *forwarder);
