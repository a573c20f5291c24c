#include "wire/dns.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>

#define TIME_TO_LIVE 60
#define AT_FLAGS 2
#define AT_COUNTS 4
/* Of the flags. */
#define IS_RESPONSE 0x8000U
#define OPERATION 0x7800U
#define WANTS_RECURSION 0x0100U
#define HAS_RECURSION 0x0080U
#define POINTER 0xC000U

static unsigned number_at(struct slice bytes, size_t at)
{
    return (unsigned)(uint8_t)bytes.data[at] << 8U | (uint8_t)bytes.data[at + 1];
}

bool dns_read_query(struct slice packet, struct dns_query *query)
{
    if (packet.length < NS_HFIXEDSZ || number_at(packet, AT_FLAGS) & (IS_RESPONSE | OPERATION) ||
        number_at(packet, AT_COUNTS) != 1)
        return false;
    struct slice rest = slice_after(packet, NS_HFIXEDSZ);
    size_t length = 0;
    while (rest.length && rest.data[0]) {
        size_t size = (uint8_t)rest.data[0];
        struct slice label = slice_first(slice_after(rest, 1), size);
        if (size > NS_MAXLABEL || label.length < size || length + (length > 0) + size > DNS_MAX_NAME ||
            slice_has(label, '.') || slice_has(label, '\0'))
            return false;
        if (length)
            query->name[length++] = '.';
        memcpy(query->name + length, label.data, size);
        length += size;
        rest = slice_after(rest, 1 + size);
    }
    if (rest.length < 1 + NS_QFIXEDSZ)
        return false;
    query->name[length] = '\0';
    query->wants_ipv4 = number_at(rest, 1) == ns_t_a;
    query->wants_address = query->wants_ipv4 || number_at(rest, 1) == ns_t_aaaa;
    query->message = slice_first(packet, packet.length - rest.length + 1 + NS_QFIXEDSZ);
    return true;
}

static void put_numbers(struct buffer *out, const unsigned *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_append(out, (struct slice){(char *)&(uint16_t){htons((uint16_t)numbers[i])}, sizeof(uint16_t)});
}

void dns_write_answer(struct buffer *out, const struct dns_query *query, uint32_t address)
{
    bool has_answer = address && query->wants_ipv4;
    unsigned flags = IS_RESPONSE | HAS_RECURSION | (number_at(query->message, AT_FLAGS) & WANTS_RECURSION);
    const unsigned header[] = {
        number_at(query->message, 0), flags | (address ? 0 : ns_r_nxdomain), 1, has_answer, 0, 0};
    const unsigned answer[] = {POINTER | NS_HFIXEDSZ, ns_t_a,      ns_c_in,        0,
                               TIME_TO_LIVE,          NS_INADDRSZ, address >> 16U, address};
    put_numbers(out, header, COUNT_OF(header));
    buffer_append(out, slice_after(query->message, NS_HFIXEDSZ));
    put_numbers(out, answer, has_answer ? COUNT_OF(answer) : 0);
}
