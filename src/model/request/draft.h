/* A request that is put together from values, for a front end that speaks something else and for Cloche's own code. It
 * is checked as any other is, when it is read. Each function copies what it is given. */
#pragma once

#include "model/json.h"

/* A zeroed one is empty. A failure is reported at the end. */
struct draft {
    yyjson_mut_doc *document;
    yyjson_mut_val *list; /* the latest */
    bool has_failed;
    bool is_too_deep;
};

#define SCOPED_DRAFT __attribute__((cleanup(draft_free)))

/* Each sets a field, or with NULL for its name adds to the latest list. A value that is NULL is left out. */
void draft_value(struct draft *draft, const char *field, yyjson_val *value);
void draft_text(struct draft *draft, const char *field, struct slice text);
void draft_switch(struct draft *draft, const char *field, bool is_on);
void draft_list(struct draft *draft, const char *field);

/* A whole number, such as 5 with the unit "s". Without a unit it is a JSON number. */
void draft_amount(struct draft *draft, const char *field, uint64_t number, const char *unit);

/* The request, which is the caller's to free; or NULL. */
MUST_CHECK yyjson_doc *draft_finish(struct draft *draft, struct error *error);
void draft_free(struct draft *draft);
