#include <stdio.h>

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
    struct port port = {boot() ? boot_open_port(1) : -1, .in.limit = MAX_FRAME_FROM_SUPERVISOR};
    int streams = port.fd >= 0 ? boot_open_port(2) : -1;
    if (streams < 0) {
        perror("the init cannot boot");
        return 1;
    }
    serve(&port, streams);
}
