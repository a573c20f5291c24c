/* The exposed ports of include/cloche.h. */
#include "api_types.h"
#include "supervisor/sandbox/ports.h"
#include "supervisor/sandbox/state.h"

cloche_envelope *cloche_sandbox_expose(cloche_sandbox *sandbox, const char *request, size_t length,
                                       const cloche_control *control)
{
    struct envelope envelope;
    struct error error = {0};
    struct port_order order;
    struct exposed_port exposed = {0};
    bool is_read = port_order_read((struct slice){request, length}, &order, &error);
    order.listens = true;
    if (is_read)
        sandbox_expose((struct sandbox *)sandbox, &order, api_options(control)->cancel, &exposed, &envelope);
    else
        sandbox_answer((struct sandbox *)sandbox, &error, &envelope);
    cloche_envelope *answer = api_answer(&envelope);
    if (answer && answer->success)
        buffer_append_text(&answer->data, exposed.url);
    return answer;
}

cloche_envelope *cloche_sandbox_unexpose(cloche_sandbox *sandbox, const char *request, size_t length)
{
    struct envelope envelope;
    struct error error = {0};
    struct port_order order;
    if (port_order_read((struct slice){request, length}, &order, &error))
        sandbox_unexpose((struct sandbox *)sandbox, order.port);
    sandbox_answer((struct sandbox *)sandbox, &error, &envelope);
    return api_answer(&envelope);
}
