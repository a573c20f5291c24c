/* Network addresses. An IPv4 address is held in its IPv6-mapped form. */
#pragma once

#include <netinet/in.h>

#include "base/slice.h"

/* Reads "10.0.0.1" or "[::1]". False for a name. */
MUST_CHECK bool address_parse(const char *host, struct in6_addr *address);

MUST_CHECK bool address_of_socket(const struct sockaddr *socket, struct in6_addr *address);

/* As address_parse() reads it. */
struct address_text {
    char text[INET6_ADDRSTRLEN + 2];
};
struct address_text address_show(const struct in6_addr *address);

/* False for whatever is not on the open internet: loopback, private, link-local, multicast, reserved, and the
 * IPv6 forms that carry such an IPv4 address. */
bool address_is_public(const struct in6_addr *address);
bool address_is_loopback(const struct in6_addr *address);
