/* What a model is told of a policy: all that its code may use, and nothing else of the host. */
#pragma once

#include "model/policy/policy.h"

/* Appends Markdown. `policy` is a ceiling that has been completed. */
void description_write(const struct policy *policy, int cancel, struct buffer *out);

bool description_offers_shell(const struct policy *policy);
bool description_offers_rust(const struct policy *policy);
