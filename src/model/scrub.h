/* Replaces literal echoes of a policy's secrets by their placeholders. */
#pragma once

#include "model/envelope.h"
#include "model/policy.h"

/* Any bytes: the secret as it is, and as JSON would escape it. */
void scrub_bytes(const struct policy *policy, struct buffer *bytes);

/* Only inside the strings of JSON text, so that it stays JSON. */
void scrub_json(const struct policy *policy, struct buffer *json);

void scrub_envelope(const struct policy *policy, struct envelope *envelope);
