/* No query goes further than this. A name's address is its place in a table, counted from the start of 198.18.0.0/15,
 * which is set aside for benchmarks and so is nobody's. */
#include <sys/socket.h>

#include "engine/process/zygote/init/init.h"
#include "wire/dns.h"

#define FIRST_ADDRESS 0xC6120001U
/* Then the oldest place is given to the next name, which has an address that the old one has not had. */
#define MOST_NAMES 2048U
#define MOST_ADDRESSES (32UL * MOST_NAMES)
#define NAME_SIZE (MAX_HOST_LENGTH + 1)
#define MAX_QUERY 512

static char *name_at(const struct guest_ways *ways, size_t number)
{
    return ways->names.data + number % MOST_NAMES * NAME_SIZE;
}

/* 0 without memory. */
static uint32_t address_for(struct guest_ways *ways, const char *name)
{
    size_t number = ways->names_given - smaller(ways->names_given, MOST_NAMES);
    while (number < ways->names_given && strcmp(name_at(ways, number), name) != 0)
        number++;
    if (number == ways->names_given && number < MOST_NAMES)
        buffer_append(&ways->names, (struct slice){(char[NAME_SIZE]){0}, NAME_SIZE});
    if (ways->names.failed)
        return 0;
    if (number == ways->names_given)
        memcpy(name_at(ways, ways->names_given++), name, NAME_SIZE);
    return FIRST_ADDRESS + (uint32_t)(number % MOST_ADDRESSES);
}

const char *resolver_name_of(const struct guest_ways *ways, const struct in6_addr *address)
{
    uint32_t offset = ntohl(address->s6_addr32[3]) - FIRST_ADDRESS;
    if (!IN6_IS_ADDR_V4MAPPED(address) || offset >= MOST_ADDRESSES || !ways->names_given)
        return NULL;
    size_t age = (ways->names_given - 1 - offset) % MOST_ADDRESSES;
    return age < smaller(ways->names_given, MOST_NAMES) ? name_at(ways, offset) : NULL;
}

static uint32_t resolve(struct init *init, const struct dns_query *query)
{
    char name[NAME_SIZE] = "";
    if (!host_copy(slice_of(query->name), name))
        return 0;
    if (strcmp(name, "localhost") == 0 || slice_ends(slice_of(name), ".localhost"))
        return INADDR_LOOPBACK;
    if (network_knows_name(init, name))
        return query->wants_address ? address_for(&init->ways, name) : !slice_ends(slice_of(name), ".arpa");
    if (query->wants_address)
        network_refuse(init, network_find_owner(init, init->ways.last_asker), REFUSAL_UNLISTED, name, 0);
    return 0;
}

void resolver_answer(struct init *init)
{
    char packet[MAX_QUERY];
    struct sockaddr_storage asker;
    socklen_t size = sizeof asker;
    struct dns_query query;
    SCOPED_BUFFER struct buffer answer = {0};
    ssize_t count = recvfrom(init->ways.resolver, packet, sizeof packet, 0, (struct sockaddr *)&asker, &size);
    if (count < 0 || !dns_read_query((struct slice){packet, (size_t)count}, &query))
        return;
    dns_write_answer(&answer, &query, resolve(init, &query));
    if (!answer.failed)
        sendto(init->ways.resolver, answer.data, answer.length, 0, (struct sockaddr *)&asker, size);
}
