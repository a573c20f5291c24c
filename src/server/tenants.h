/* A tenant is a token in use: its policy, and a supervisor whose workers and templates serve no other token. Safe to
 * use from many threads. */
#pragma once

#include <stdatomic.h>

#include "server/admission.h"
#include "supervisor/supervisor.h"

#define MAX_TENANTS 1024

/* A request's tie to a tenant or to a sandbox, by which either can stop it. */
struct cancel_link {
    struct cancellation *cancellation;
    LIST_ENTRY(cancel_link) link;
};

LIST_HEAD(cancel_links, cancel_link);

struct cancellation {
    int signal; /* an eventfd */
    _Atomic enum error_type reason;
};

void cancellation_request(struct cancellation *cancellation, enum error_type reason);

/* For the connection's next request, once no cancel link leads to it. */
void cancellation_reset(struct cancellation *cancellation);

void cancel_links_cancel(struct cancel_links *cancel_links, enum error_type reason);

struct tenant {
    struct token token;
    struct supervisor supervisor;
    struct party party;
    atomic_bool is_revoked;

    struct tenants *tenants;
    struct digest secret;
    struct cancel_links requests;
    size_t references; /* requests and sandboxes */
    uint64_t last_used;
    uint64_t last_checked;
    TAILQ_ENTRY(tenant) link;
};

struct tenants {
    pthread_mutex_t lock; /* taken after the sandboxes', and before admission's */
    struct supervisor *parent;
    struct admission *admission;
    TAILQ_HEAD(, tenant) all; /* the latest used first */
};

static inline const struct limits *tenant_ceiling(const struct tenant *tenant)
{
    return &tenant->token.policy.granted.limits;
}

/* NULL for the operator's own tenant, which has only an empty policy as its ceiling. */
static inline const struct token *tenant_token(const struct tenant *tenant)
{
    return tenant->token.id[0] ? &tenant->token : NULL;
}

void tenants_init(struct tenants *tenants, struct supervisor *parent, struct admission *admission);

/* Finds the tenant whose token is `secret`, and ties a request to it. With `is_checked_later`, a check of the last
 * moments stands for asking the ledger now. */
MUST_CHECK struct tenant *tenants_enter(struct tenants *tenants, struct slice secret, bool is_checked_later,
                                        struct cancel_link *cancel_link, struct error *error);

/* For one who has signed in to the console: the tenant of the token with that id, or with NULL the operator's own. */
MUST_CHECK struct tenant *tenants_enter_as_operator(struct tenants *tenants, const char *id,
                                                    struct cancel_link *cancel_link, struct error *error);
void tenant_leave(struct tenant *tenant, struct cancel_link *cancel_link);

/* Keeps a tenant that the caller already holds. */
void tenant_hold(struct tenant *tenant);
void tenant_tie(struct tenant *tenant,
                struct cancel_link *cancel_link); /* and ties a request to it, until tenant_leave() */
void tenant_release(struct tenant *tenant);

/* Asks the ledger about each token that is in use, and stops the requests of those that are no longer good. */
void tenants_check(struct tenants *tenants);

/* Closes those that nothing holds and that are not worth keeping warm, or with `is_final` all of them. */
void tenants_reap(struct tenants *tenants, bool is_final);
