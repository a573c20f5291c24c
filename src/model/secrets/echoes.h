/* Finds echoes of secrets in any bytes: as they are, escaped, in UTF-16 or UTF-32, in base64, or in one of those inside
 * another. Only a whole secret is an echo: were a part, a guest could test its guesses a character at a time.
 *
 * The time is linear in the text. Each encoding is decoded into a view that is searched in turn, to a fixed depth. */
#pragma once

#include "model/secrets/needles.h"

struct echo {
    size_t start;
    size_t end;
    size_t stand_in; /* where the placeholder is in `stand_ins`, in the echo's own encoding */
    size_t stand_in_length;
};

struct echoes {
    struct buffer list; /* of struct echo: in order, and none overlaps another */
    struct buffer stand_ins;
};

#define SCOPED_ECHOES __attribute__((cleanup(echoes_free)))

#define EACH_ECHO(echoes)                                                                                              \
    for (const struct echo *echo = (const struct echo *)(echoes)->list.data;                                           \
         echo && (const char *)echo < (echoes)->list.data + (echoes)->list.length; echo++)

/* `echoes` starts zeroed. False if memory ran out. */
MUST_CHECK bool echoes_find(struct echoes *echoes, const struct needles *needles, struct slice text);
void echoes_free(struct echoes *echoes);

static inline struct slice echo_stand_in(const struct echoes *echoes, const struct echo *echo)
{
    return slice_first(slice_after(buffer_slice(&echoes->stand_ins), echo->stand_in), echo->stand_in_length);
}
