#include "base/file.h"
#include "init.h"

bool port_flush(void *context)
{
    struct port *port = context;
    bool is_sent = !port->out.failed && file_write_all(port->fd, buffer_slice(&port->out));
    buffer_clear(&port->out);
    return is_sent;
}

int main(void)
{
    struct port port = {boot(), .in.limit = MAX_FRAME_FROM_SUPERVISOR};
    if (port.fd < 0)
        return 1;
    serve(&port);
}
