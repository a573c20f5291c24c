/* The C library asks for the list of network interfaces over netlink, which a guest may not use. Development servers
 * ask as they start, so they are told of the only one there is. The C library's own functions free these. */
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "engine/process/zygote/preload/export.h"

#define LOOPBACK "lo"

static int list_addresses(struct ifaddrs **first)
{
    struct {
        struct ifaddrs entry;
        struct sockaddr_in address, mask;
        char name[sizeof LOOPBACK];
    } *only = malloc(sizeof *only);
    if (!only)
        return -1;
    only->address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    only->mask = (struct sockaddr_in){AF_INET, 0, {htonl(IN_CLASSA_NET)}};
    only->entry = (struct ifaddrs){.ifa_name = memcpy(only->name, LOOPBACK, sizeof LOOPBACK),
                                   .ifa_flags = IFF_UP | IFF_RUNNING | IFF_LOOPBACK,
                                   .ifa_addr = (struct sockaddr *)&only->address,
                                   .ifa_netmask = (struct sockaddr *)&only->mask};
    *first = &only->entry;
    return 0;
}
EXPORT(list_addresses, getifaddrs);

static struct if_nameindex *list_names(void)
{
    struct if_nameindex *names = calloc(2, sizeof *names);
    if (names && (names->if_name = strdup(LOOPBACK))) {
        names->if_index = 1;
        return names;
    }
    free(names);
    return NULL;
}
EXPORT(list_names, if_nameindex);
