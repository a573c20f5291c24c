/* A hint names what its reader can change. Hints are written with the command line's flags, and reworded here for
 * those who have no command line. */
#pragma once

#include "model/envelope.h"

enum audience {
    AUDIENCE_COMMAND,
    AUDIENCE_PROGRAM, /* it reads the request's fields, which are the SDKs' keywords */
    AUDIENCE_TOKEN,   /* and is told which of them its token's policy bounds */
};

/* How a hint ends that names such a key. */
#define HINT_FOR_TOKEN " (the token's policy must allow that)"

/* Rewording twice changes nothing more. */
void hint_reword(struct buffer *hint, enum audience audience);
void hint_reword_error(struct error *error, enum audience audience);
