/* The little of DNS that a sandbox's resolver needs: one question, and at most one IPv4 address for an answer. */
#pragma once

#include "base/buffer.h"

#define DNS_MAX_NAME 253

struct dns_query {
    struct slice message; /* its header and question */
    char name[DNS_MAX_NAME + 1];
    bool wants_ipv4;
    bool wants_address; /* of either family */
};

/* False for what is no query, and is not to be answered. The name has no NUL, and no dot but between labels. */
MUST_CHECK bool dns_read_query(struct slice packet, struct dns_query *query);

/* `address` is in host order, or 0 if there is no such name. */
void dns_write_answer(struct buffer *out, const struct dns_query *query, uint32_t address);
