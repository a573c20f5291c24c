/* A guest's DNS queries, through the init's resolver. The C library reads the answers. */
#include <arpa/nameser.h>
#include <resolv.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/text.h"
#include "engine/process/zygote/init/init.h"
#include "fuzzing.h"

#define MOST_NAMES_KEPT 2048

static struct init state;
static int guest = -1;

bool network_knows_name(const struct init *init, const char *name)
{
    (void)init;
    return slice_ends(slice_of(name), ".open.test");
}

uint64_t network_find_owner(struct init *init, pid_t process)
{
    (void)init, (void)process;
    return 0;
}

void network_refuse(struct init *init, uint64_t owner, enum refusal_kind kind, const char *host, uint16_t port)
{
    (void)owner, (void)port;
    CHECK(kind == REFUSAL_UNLISTED && !network_knows_name(init, host) && text_is_made_of(slice_of(host), "-_.:[]"));
}

/* Returns the address that it is given, or the unspecified one. An address leads back to the name that was asked. */
static struct in6_addr ask(struct slice packet)
{
    struct in6_addr address = {0};
    uint8_t answer[NS_PACKETSZ];
    ns_msg message;
    ns_rr question;
    ns_rr record;
    CHECK(send(guest, packet.data, packet.length, 0) >= 0);
    resolver_answer(&state);
    ssize_t count = recv(guest, answer, sizeof answer, MSG_TRUNC);
    if (count < 0)
        return address;
    CHECK(count <= NS_PACKETSZ && memcmp(answer, packet.data, sizeof(uint16_t)) == 0);
    CHECK(ns_initparse(answer, (int)count, &message) == 0 && ns_msg_getflag(message, ns_f_qr));
    CHECK(ns_msg_count(message, ns_s_an) <= 1 && ns_parserr(&message, ns_s_qd, 0, &question) == 0);
    if (!ns_msg_count(message, ns_s_an))
        return address;
    CHECK(ns_parserr(&message, ns_s_an, 0, &record) == 0 && record.type == ns_t_a && question.type == ns_t_a);
    CHECK(record.rdlength == NS_INADDRSZ && strcmp(record.name, question.name) == 0);
    address.s6_addr16[5] = UINT16_MAX;
    memcpy(&address.s6_addr32[3], record.rdata, NS_INADDRSZ);
    const char *name = resolver_name_of(&state.ways, &address);
    CHECK(!address_is_public(&address));
    CHECK(address_is_loopback(&address) ? slice_is_any_case(slice_after_last(slice_of(record.name), '.'), "localhost")
                                        : name && strcasecmp(name, record.name) == 0 && network_knows_name(NULL, name));
    return address;
}

static void start(void)
{
    int ends[2];
    buffer_free(&state.ways.names);
    state.ways.names_given = 0;
    if (guest >= 0)
        return;
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    state.ways.resolver = ends[0];
    guest = ends[1];
}

/* Packets are separated by form feeds. */
static bool take_packets(struct slice input)
{
    bool has_address = false;
    for (start(); input.length;)
        has_address |= ask(slice_split(&input, '\f')).s6_addr32[3] != 0;
    return has_address;
}

/* Once the table is full, an old address leads to no name, and never to another's. There is only one such input. */
static bool take_many(struct slice input)
{
    struct in6_addr first = {0};
    if (!slice_is(input, "names"))
        return false;
    start();
    for (int i = 0; i <= MOST_NAMES_KEPT; i++) {
        char packet[] = "id\0\0\0\1\0\0\0\0\0\0\4....\4open\4test\0\0\1\0\1";
        char digits[8];
        snprintf(digits, sizeof digits, "%04d", i);
        memcpy(packet + NS_HFIXEDSZ + 1, digits, 4);
        struct in6_addr address = ask((struct slice){packet, sizeof packet - 1});
        first = i ? first : address;
        CHECK(address.s6_addr32[3] && !resolver_name_of(&state.ways, &first) == (i == MOST_NAMES_KEPT));
    }
    return true;
}

const struct part parts[] = {{"many", take_many}, {"packets", take_packets}, {0}};
