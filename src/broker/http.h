/* HTTP for a guest. Every request and every redirect is authorised on its own, by its parsed URL and again by
 * the address that is about to be connected. */
#pragma once

#include "broker/broker.h"
#include "broker/curl.h"
#include "broker/range.h"

/* Headers are fields: a name and a value for each. */
struct exchange {
    struct host_call *call;
    const struct curl *curl;
    struct wait wait;
    char method[32];
    CURLU *url;
    struct buffer headers;
    struct slice body;
    bool follows_redirects;

    /* The present hop. */
    struct target target;
    struct buffer path;
    struct buffer address; /* the whole URL */
    bool must_be_loopback; /* it carries a secret without TLS */
    bool has_effect;       /* its method is neither GET nor HEAD */
    bool was_sent;
    struct range range;

    long status;
    struct buffer reason;
    struct buffer response_headers;
    struct buffer response;
    bool was_redirected;
};

/* Answers a call of the kind "http". */
void http_serve(struct host_call *call);

/* Sends the request that the first group of members describes to `url`. Free the exchange either way. */
MUST_CHECK bool http_exchange(struct exchange *exchange, struct slice url);
void exchange_free(struct exchange *exchange);

/* Whether the sandbox could GET `url`. It needs an exchange that has been made, for its libcurl. */
bool http_would_allow(const struct exchange *exchange, struct slice url);

/* The value of the first header with this name; no data if there is none. */
struct slice http_header(const struct buffer *headers, const char *name);

/* `names` are separated by spaces. */
void http_drop_headers(struct buffer *headers, const char *names);

/* One hop, with `lines` as its headers. It sets the response's members, or the call's error. */
MUST_CHECK bool transfer_perform(struct exchange *exchange, struct curl_slist *lines);

void http_close(struct broker_session *session);
