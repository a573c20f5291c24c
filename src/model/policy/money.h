/* Amounts of money: exact decimals, held as whole hundred-millionths. */
#pragma once

#include "model/json.h"

#define MONEY_UNIT UINT64_C(100000000)
#define MAX_MONEY (UINT64_C(10000000000) * MONEY_UNIT)
#define NO_CAP ((uint64_t)INT64_MAX)

/* Reads "5", "4.99" or "1e-05". Returns what is wrong with it, to follow the amount in a message, or NULL. */
MUST_CHECK const char *money_parse(struct slice text, uint64_t *amount);

struct money_text {
    char text[32];
};

/* With two decimals, or as many more as it takes. */
struct money_text money_show(uint64_t amount);

/* Writes the member `key`: a string, or null for NO_CAP. */
void money_write(struct buffer *out, const char *key, uint64_t amount);
