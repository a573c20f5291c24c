#include "cli/exec/publishing.h"

#include <sys/eventfd.h>

#include "base/thread.h"
#include "cli/terminal.h"
#include "model/request/ports.h"
#include "supervisor/sandbox/ports.h"

bool publishing_read(struct publishing *publishing, yyjson_val *ports, struct error *error)
{
    if (yyjson_arr_size(ports) > MAX_PUBLISHED_PORTS)
        return fail(error, ERROR_INVALID_REQUEST, "--port can be given up to %d times", MAX_PUBLISHED_PORTS);
    yyjson_arr_iter items = yyjson_arr_iter_with(ports);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        uint16_t number = 0;
        if (!port_parse(json_text(item), &number)) {
            fail(error, ERROR_INVALID_REQUEST, "--port must be one port, from 1 to 65535, not \"%.*s\"",
                 SHOWN(json_text(item)));
            return with_hint(error, "name the port that the command listens on; the host's is chosen and printed");
        }
        publishing->ports[publishing->count++] = (struct published_port){publishing, number};
    }
    return true;
}

static void *publish(void *context)
{
    const struct published_port *port = context;
    const struct publishing *publishing = port->publishing;
    struct exposed_port exposed;
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    sandbox_expose(publishing->sandbox, &(struct port_order){port->number, NEVER, true}, publishing->stop, &exposed,
                   &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (!failure->type)
        terminal_say("cloche: port %u is at %s%s", port->number, exposed.url, publishing->line_end);
    else if (failure->type != ERROR_CANCELLED)
        terminal_say("cloche: warning: port %u is not published: %s%s", port->number, buffer_text(&failure->message),
                     publishing->line_end);
    return NULL;
}

bool publishing_start(struct publishing *publishing, struct sandbox *sandbox, bool is_raw, struct error *error)
{
    publishing->sandbox = sandbox;
    publishing->line_end = is_raw ? "\r" : "";
    publishing->stop = eventfd(0, EFD_CLOEXEC);
    for (; publishing->started < publishing->count; publishing->started++) {
        struct published_port *port = &publishing->ports[publishing->started];
        if (publishing->stop < 0 || !thread_start(&port->thread, publish, port))
            return fail(error, ERROR_UNAVAILABLE, "cannot start a thread to publish port %u", port->number);
    }
    return true;
}

void publishing_stop(struct publishing *publishing)
{
    eventfd_write(publishing->stop, 1);
    while (publishing->started)
        pthread_join(publishing->ports[--publishing->started].thread, NULL);
    close_fd(&publishing->stop);
}
