/* The steps that the routes for live sandboxes are made of, for routes that answer in another shape. Where there are
 * settings or a request, they are the exchange's body. */
#pragma once

#include "server/work.h"

#define SCOPED_ENVELOPE __attribute__((cleanup(envelope_free)))

/* Opens one under the exchange's token. The caller is tied to it, until box_leave(). */
MUST_CHECK bool exchange_open_box(struct exchange *exchange, struct box **box, struct cancel_link *cancel_link,
                                  struct error *error);

/* Closes and leaves the exchange's own. */
void exchange_close_box(struct exchange *exchange, struct envelope *envelope);

/* As sandbox_visit(), on the exchange's own. False, with the envelope untouched, if it was not let in. */
MUST_CHECK bool exchange_visit_box(struct exchange *exchange, enum control_kind kind, const char *path,
                                   struct slice written, struct buffer *data, struct envelope *envelope,
                                   struct error *error);

/* Waits for a call to be let in, and makes it. The work is then the caller's to end. */
MUST_CHECK bool work_begin_call(struct work *work, struct exchange *exchange, struct box *box, struct error *error);
void work_call(struct work *work, struct box *box, bool is_exec, struct envelope *envelope);

/* Leaves what has just been made and answers with `json`, which gives its id. If the client hangs up without reading
 * that, it is abandoned. Returns true. */
bool exchange_answer_made(struct exchange *exchange, struct box *box, struct cancel_link *cancel_link,
                          const struct buffer *json);
