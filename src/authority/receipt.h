/* A receipt's payload: an in-toto statement about one run. docs/formats.md has its members. */
#pragma once

#include "authority/signature.h"
#include "model/envelope.h"

#define RECEIPT_TYPE "application/vnd.in-toto+json"
#define STATEMENT_TYPE "https://in-toto.io/Statement/v1"
#define PREDICATE_TYPE "urn:cloche:receipt:v1"

struct receipt {
    struct slice run_id;
    struct buffer statement;
};

/* Writes all that needs no ledger, and leaves the predicate open. `envelope` has been written out, and must outlast
 * the receipt. */
void receipt_start(struct receipt *receipt, struct slice opening, const struct envelope *envelope,
                   bool was_interrupted);

/* `previous` is the digest of the chain's last statement, or empty. */
void receipt_finish(struct receipt *receipt, const char *key_id, struct slice chain, uint64_t sequence,
                    struct slice previous);
void receipt_free(struct receipt *receipt);
