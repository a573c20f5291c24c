/* One policy, and what it allows, by the bytes that a host is sent and with none of the code that decides. */
#pragma once

#include "hosts.h"
#include "model/policy/policy.h"

#define PROXY_CREDENTIALS "dXNlcjpwQHNz"

const struct policy *oracle_policy(bool has_proxy);

/* These are watchers for hosts_open(). */
void oracle_check(const struct sent *sent);
void oracle_check_proxied(const struct sent *sent);

/* A guest does not know the secret, however it might spell it. */
bool oracle_could_be_guests(struct slice text);
