/* Credentials do not follow a redirect to another origin. Most clients follow redirects themselves, and some forward
 * every header, so the session remembers where each redirect led, and which credentials are not to go there. */
#pragma once

#include "egress/headers.h"
#include "egress/session.h"
#include "egress/url.h"

#define MOST_STALE 16

/* What the redirects before a request have left behind. Zeroed, there were none. */
struct trail {
    bool was_redirected;
    size_t stale_count;
    uint64_t stale[MOST_STALE]; /* hashes of headers */
};

struct redirects {
    size_t count;
    struct {
        uint64_t place; /* the hash of an origin and a path; 0 once it has been used */
        struct trail trail;
    } items[EGRESS_MAX_CONNECTIONS];
};

/* Adds the credentials of a request that has been redirected. A client that follows redirects itself may have a
 * cookie jar. */
void trail_extend(struct trail *trail, struct slice headers, const struct url *from, const struct url *to,
                  bool may_have_jar);
bool trail_forbids(const struct trail *trail, struct header header);

/* The next request for that URL gets the trail, once. */
void redirects_expect(struct session *session, const struct url *url, const struct trail *trail);
void redirects_recall(struct session *session, const struct url *url, struct trail *trail);
