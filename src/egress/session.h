/* What the helper has of one sandbox: its grants and secrets, its connections, and its record. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "egress/transport.h"
#include "model/policy/policy.h"
#include "model/request/hints.h"
#include "wire/egress.h"

/* What one operation may reach. It does not change. */
struct grant {
    atomic_int references;
    uint64_t owner;
    uint64_t flags;   /* enum grant_flag */
    uint64_t secrets; /* a bit for each that it may use */
    uint64_t max_requests;
    uint64_t requests_per_second;
    uint64_t max_sent;
    uint64_t max_received;
    struct host_rules hosts;
    struct grant *next;
};

/* The request, or the raw connection, that a connection has under way. */
struct attempt {
    bool is_counted; /* it is in the session's sight, and may have been sent */
    bool is_reported;
    uint64_t reported_sent; /* a later record has only what has been added to these */
    uint64_t reported_received;
    struct target target;
    char method[32];
    struct buffer path;
    struct buffer shown; /* as an entry would name it: no user, password or query, since those may hold secrets */
    uint64_t began;
    atomic_uint_fast64_t status;
    atomic_uint_fast64_t sent;
    atomic_uint_fast64_t received;
};

/* A guest's socket, or the supervisor's for one request. It has a thread. */
struct connection {
    struct session *session;
    uint64_t owner;
    struct transport client;
    struct grant *grant; /* as it was when the attempt began */
    struct attempt attempt;
    bool watches_for_leaving; /* it has nothing more to read, so an end of file means that it has left */
    bool has_left;
    bool outlasts_hang_up; /* what the guest sent before it hung up is still to be read */
    bool has_hung_up;
    bool is_drained;        /* under the lock: all that the guest sent has been passed on */
    bool is_abandoned;      /* under the lock: and the guest has ended its side, so this may make way for another */
    atomic_bool is_sending; /* the host has yet to take some of what the guest sent */
    atomic_bool is_cut;
    LIST_ENTRY(connection) link;
};

struct session {
    atomic_int references;
    bool is_live;
    enum audience audience;
    struct policy policy;   /* only its secrets and its proxy */
    struct buffer settings; /* what those point into */
    struct policy *proxied; /* the same secrets, borrowed, and then the proxy's credentials; NULL if it has none */
    struct slice seed;
    struct traffic *traffic;
    int roots; /* the operator's file of certificate authorities, or -1 for the system's */

    pthread_mutex_t asking; /* guards the next */
    int questions;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t drained;
    bool is_closed;
    struct grant *grants;
    struct host_rules approved;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
    struct buffer records;
    uint64_t unrecorded;
    bool has_unrecorded_effect;
    struct authority *authority;
    struct upstream *idle;
    struct redirects *redirects;
};

/* Reads the fields of FRAME_EGRESS_OPEN. It takes over `traffic`, which is a descriptor. NULL if that fails. */
MUST_CHECK struct session *session_open(struct slice fields, int traffic);
void session_release(struct session *session);

/* Whose secrets are scrubbed from a response. Without TLS the proxy may have written it, and may quote its own header.
 */
static inline const struct policy *session_scrubbed(const struct session *session, enum scheme scheme)
{
    return scheme == SCHEME_HTTP && session->proxied ? session->proxied : &session->policy;
}

/* Reads the fields of FRAME_EGRESS_GRANT. The grant replaces any that the owner has. */
MUST_CHECK bool session_add_grant(struct session *session, struct frame *fields);

/* Cuts what only that grant allowed. */
void session_drop_grant(struct session *session, uint64_t owner);

/* Cuts every connection, and takes no more. */
void session_close(struct session *session, bool drains);

/* With the lock held: whether the owner's operation is under way, and whether a target is allowed. */
bool session_has_grant(const struct session *session, uint64_t owner);
bool session_allows(const struct session *session, const struct grant *grant, const struct target *target);

/* A connection for `socket`, which it takes over either way. NULL if the session has no room, or has closed. */
MUST_CHECK struct connection *connection_open(struct session *session, int socket);
void connection_close(struct connection *connection);

/* Gives it its owner's present grant or, once that operation is over, the sandbox's own. */
void connection_take_grant(struct connection *connection);

/* Starts a detached thread. */
MUST_CHECK bool egress_start_thread(void *(*body)(void *), void *context);
