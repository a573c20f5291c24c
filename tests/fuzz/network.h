/* A stand-in for the network, which every target is linked with. libcurl still parses URLs, but a transfer is answered
 * from a script, and a sleep ends at once. */
#pragma once

#include "broker/broker.h"
#include "broker/curl.h"

struct sent {
    const char *url;
    const struct curl_slist *headers;
    struct slice body;
};

/* `responses` are separated by form feeds. Each is lines of a head, an empty line, and a body, which arrives in pieces
 * that end at vertical tabs. Once they are used up, nothing can be reached. `watch` sees each request. */
void network_open(struct slice responses, void (*watch)(const struct sent *sent));

/* Makes a guest's call, whose fields are a head and a body, and appends the reply. False if the call fails. */
bool network_call(const struct policy *policy, struct slice fields, struct buffer *reply);
