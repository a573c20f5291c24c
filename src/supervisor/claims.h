/* What the runner says of the code: its result, its error, its rich output. The code can forge any of it, so
 * it is checked for form and size, and believed only about the code itself. */
#pragma once

#include "supervisor/choice/gap.h"
#include "wire/frame.h"

struct claims {
    bool entry_due; /* exiting now would leave a function without its return */
    bool answered;  /* the result or the error is in the outcome */
    struct gap gap; /* the first that the code could not do without */
};

/* False, with the error that ends the attempt, for a frame that breaks the protocol or a limit. */
MUST_CHECK bool claims_take(struct claims *claims, struct frame *frame, struct outcome *outcome, struct error *error);

void claims_note_gap(struct claims *claims, const struct gap *gap);

/* Sets the error for a frame that breaks the protocol, and returns false. */
bool claims_refuse(struct error *error);

/* Adds `bytes` from the runner to `reader`, and gives each whole frame to `take`, until that returns false. */
MUST_CHECK bool claims_read(struct frame_reader *reader, struct slice bytes, bool (*take)(void *, struct frame *),
                            void *context, struct error *error);
