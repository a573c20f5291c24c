/* The rows that seccomp filters are written in. */
#pragma once

#include <seccomp.h>

#include "base/error.h"

struct rule {
    unsigned profiles;
    int call;
    struct scmp_arg_cmp conditions[3]; /* those with an `op` of 0 are unused */
};

/* clang-format off */
#define IS(argument, value) {(argument), SCMP_CMP_EQ, (scmp_datum_t)(value), 0}
#define BELOW(argument, value) {(argument), SCMP_CMP_LT, (value), 0}
#define MASKED_IS(argument, mask, value) {(argument), SCMP_CMP_MASKED_EQ, (mask), (value)}
#define HAS(argument, bits) MASKED_IS(argument, bits, bits)
#define LACKS(argument, bits) MASKED_IS(argument, bits, 0)
/* The kernel ignores the high half of an int, so a refusal must too. */
#define INT_IS(argument, value) MASKED_IS(argument, UINT32_MAX, value)
#define ANY {{0}}
/* clang-format on */

/* Adds those of the rules that are for any of `profiles`. Returns minus an errno, or 0. */
MUST_CHECK int rules_add(scmp_filter_ctx filter, uint32_t action, const struct rule *rules, size_t count,
                         unsigned profiles);

/* Installs the filter unless `status` says that making it failed, and releases it. */
MUST_CHECK bool rules_load(scmp_filter_ctx filter, int status, struct error *error);
