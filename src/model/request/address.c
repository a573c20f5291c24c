#include "model/request/address.h"

#include <arpa/inet.h>
#include <stddef.h>
#include <stdio.h>

struct range {
    uint8_t start[16];
    unsigned bits;
};

static const struct range special_ipv4[] = {
    {{0}, 8},
    {{10}, 8},
    {{100, 64}, 10},
    {{127}, 8},
    {{168, 63, 129, 16}, 32}, /* Azure's platform services */
    {{169, 254}, 16},
    {{172, 16}, 12},
    {{192, 0, 0}, 24},
    {{192, 0, 2}, 24},
    {{192, 88, 99}, 24},
    {{192, 168}, 16},
    {{198, 18}, 15},
    {{198, 51, 100}, 24},
    {{203, 0, 113}, 24},
    {{224}, 3},
};

/* Within global unicast: protocol assignments (Teredo too), documentation, and 6to4. */
static const struct range special_ipv6[] = {
    {{0x20, 0x01}, 23}, {{0x20, 0x01, 0x0d, 0xb8}, 32}, {{0x3f, 0xff}, 20}, {{0x20, 0x02}, 16}};
static const struct range global_unicast = {{0x20}, 3};
static const struct range mapped = {{[10] = 0xff, 0xff}, 96};
static const struct range nat64 = {{0, 0x64, 0xff, 0x9b}, 96};

static bool is_in(const uint8_t *bytes, const struct range *ranges, size_t count)
{
    for (const struct range *range = ranges; range < ranges + count; range++) {
        unsigned whole = range->bits / 8;
        unsigned rest = range->bits % 8;
        if (memcmp(bytes, range->start, whole) == 0 &&
            (rest == 0 || (bytes[whole] ^ range->start[whole]) >> (8 - rest) == 0))
            return true;
    }
    return false;
}

static void map_ipv4(const void *ipv4, struct in6_addr *address)
{
    memcpy(address->s6_addr, mapped.start, 12);
    memcpy(address->s6_addr + 12, ipv4, 4);
}

bool address_parse(const char *host, struct in6_addr *address)
{
    struct in_addr ipv4;
    if (inet_pton(AF_INET, host, &ipv4) == 1) {
        map_ipv4(&ipv4, address);
        return true;
    }
    char inner[INET6_ADDRSTRLEN];
    size_t length = strlen(host);
    if (length < 2 || length - 2 >= sizeof inner || host[0] != '[' || host[length - 1] != ']')
        return false;
    snprintf(inner, sizeof inner, "%.*s", (int)length - 2, host + 1);
    return inet_pton(AF_INET6, inner, address) == 1;
}

bool address_of_socket(const struct sockaddr *socket, struct in6_addr *address)
{
    const char *bytes = (const char *)socket;
    if (socket->sa_family == AF_INET)
        map_ipv4(bytes + offsetof(struct sockaddr_in, sin_addr), address);
    else if (socket->sa_family == AF_INET6)
        memcpy(address, bytes + offsetof(struct sockaddr_in6, sin6_addr), sizeof *address);
    return socket->sa_family == AF_INET || socket->sa_family == AF_INET6;
}

struct address_text address_show(const struct in6_addr *address)
{
    struct address_text shown = {""};
    char inner[INET6_ADDRSTRLEN] = "";
    if (is_in(address->s6_addr, &mapped, 1))
        inet_ntop(AF_INET, address->s6_addr + 12, shown.text, sizeof shown.text);
    else if (inet_ntop(AF_INET6, address, inner, sizeof inner))
        snprintf(shown.text, sizeof shown.text, "[%s]", inner);
    return shown;
}

bool address_is_public(const struct in6_addr *address)
{
    const uint8_t *bytes = address->s6_addr;
    if (is_in(bytes, &mapped, 1) || is_in(bytes, &nat64, 1))
        return !is_in(bytes + 12, special_ipv4, COUNT_OF(special_ipv4));
    return is_in(bytes, &global_unicast, 1) && !is_in(bytes, special_ipv6, COUNT_OF(special_ipv6));
}

bool address_is_loopback(const struct in6_addr *address)
{
    return is_in(address->s6_addr, &mapped, 1) ? address->s6_addr[12] == 127 : IN6_IS_ADDR_LOOPBACK(address);
}
