/* Replaces the echoes of a policy's secrets, as echoes.h finds them, by their placeholders. */
#pragma once

#include "model/envelope.h"
#include "model/policy/policy.h"

/* Any bytes. */
void scrub_bytes(const struct policy *policy, struct buffer *bytes);

/* The same, but each byte of an echo becomes an x, so that nothing moves. */
void scrub_in_place(const struct policy *policy, struct buffer *bytes);

/* Only inside the strings of JSON text, so that it stays JSON. */
void scrub_json(const struct policy *policy, struct buffer *json);

void scrub_envelope(const struct policy *policy, struct envelope *envelope);

/* True too if memory ran out. */
bool scrub_would_change(const struct policy *policy, struct slice bytes);
