/* A gap is something that a wasm guest cannot do as the plain interpreter does. Its runner reports one as the code
 * meets it. Like any claim it can be forged, which gains the code nothing that an import would not. */
#pragma once

#include "model/envelope.h"

struct gap {
    char message[200];  /* empty for none */
    bool is_optional;   /* the code only asked whether the thing is there, and was told the truth */
    bool is_for_speed;  /* it is no claim of a runner's, and wasm is only slow */
    bool needs_library; /* which only the user's own Python may have */
};

/* Reads the payload of a FRAME_GAP. False if it is malformed. */
MUST_CHECK bool gap_read(struct slice payload, struct gap *gap);

/* The code went on past this gap, so what it then did may be wrong: its outcome cannot be a success. */
void gap_fail(const struct gap *gap, const char *fix, struct outcome *outcome);
