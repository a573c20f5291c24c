/* Plans: a request frozen under one digest, which runs once, and only when a person has approved it. */
#pragma once

#include "supervisor/supervisor.h"

/* Appends {"plan_id", "digest", "expires_at"}. */
MUST_CHECK bool plan_freeze(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                            struct buffer *answer, struct error *error);

/* Appends the envelope of the plan's one attempt, which this makes unless it has been made. False for a refusal:
 * `denied` until it is approved, `not_found`, or `conflict` if the runtime has changed. */
MUST_CHECK bool plan_attempt(struct supervisor *supervisor, struct slice id, const struct run_options *options,
                             struct buffer *envelope, struct error *error);

/* For a local policy with approval = "every-run": freezes the request, waits for a person, and attempts it. */
void plan_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
              struct envelope *envelope);

/* Removes the stored files that no plan still needs. */
void plan_tidy(struct ledger *ledger);
