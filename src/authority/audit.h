/* Checks receipts, one after another, with nothing but the supervisor's public key. */
#pragma once

#include "authority/receipt.h"

/* Where a receipt stands in its chain. */
struct link {
    char chain[17];
    uint64_t sequence;
    struct digest digest;
    struct digest previous;
};

/* Set the key, and zero the rest. */
struct audit {
    struct public_key key;
    struct buffer links;
    yyjson_doc *statement; /* of the receipt last taken */
};

/* Any fault in a receipt is `conflict`. One with a passkey's approval is `unavailable` without libfido2. */
MUST_CHECK bool audit_take(struct audit *audit, yyjson_val *receipt, struct error *error);

/* Whether the last receipt binds these bytes as its "envelope" or its "result". */
bool audit_binds(const struct audit *audit, const char *name, struct slice bytes);

/* Whether no receipt is missing between `archived`, which may be none, and this one. */
bool audit_link_follows(const struct link *link, const struct chain_link *archived);

/* Sorts the links, and checks that those of each chain follow one another. */
MUST_CHECK bool audit_chains(struct audit *audit, struct error *error);
void audit_free(struct audit *audit);

static inline size_t audit_count(const struct audit *audit)
{
    return audit->links.length / sizeof(struct link);
}

static inline const struct link *audit_links(const struct audit *audit)
{
    return (const struct link *)audit->links.data;
}

static inline yyjson_val *audit_predicate(const struct audit *audit)
{
    return yyjson_obj_get(yyjson_doc_get_root(audit->statement), "predicate");
}
