#include "egress/rules.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "base/thread.h"
#include "egress/waiting.h"
#include "model/request/purity.h"
#include "model/units.h"
#include "wire/parcel.h"

#define MOST_APPROVED 1000

static bool is_allowed(struct connection *connection)
{
    SCOPED_LOCK(&connection->session->lock);
    return session_allows(connection->session, connection->grant, &connection->attempt.target);
}

static void note_approval(struct session *session, const struct target *target)
{
    SCOPED_LOCK(&session->lock);
    struct host_rules *approved = &session->approved;
    struct host_rule *items =
        approved->count < MOST_APPROVED ? reallocarray(approved->items, approved->count + 1, sizeof *items) : NULL;
    if (!items)
        return;
    approved->items = items;
    items[approved->count] = (struct host_rule){.port = target->port};
    memcpy(items[approved->count++].host, target->host, sizeof target->host);
}

/* One question at a time. Those that waited for the same host find it answered. */
static bool ask(struct connection *connection, struct error *error)
{
    struct session *session = connection->session;
    const struct target *target = &connection->attempt.target;
    SCOPED_BUFFER struct buffer question = {0};
    SCOPED_PARCEL struct parcel answer = {0};
    SCOPED_LOCK(&session->asking);
    if (is_allowed(connection))
        return true;
    destination_write(&question, FRAME_EGRESS_QUESTION,
                      &(struct destination){connection->owner, target->port, slice_of(target->host)});
    if (connection->is_cut || !parcel_send(session->questions, &question, NULL, 0) ||
        !parcel_receive(session->questions, &answer))
        return fail(error, ERROR_DENIED, "the request to %s was refused: nobody could be asked", target->host);
    egress_error_take(&answer.frame, error);
    if (!frame_is_spent(&answer.frame) || error->type)
        return error->type ? false : fail(error, ERROR_DENIED, "the request to %s was refused", target->host);
    note_approval(session, target);
    return is_allowed(connection) || fail(error, ERROR_DENIED, "a sandbox may have %d hosts approved", MOST_APPROVED);
}

bool rules_allow_target(struct connection *connection, bool was_redirected, struct error *error)
{
    const struct attempt *attempt = &connection->attempt;
    const struct target *target = &attempt->target;
    const struct grant *grant = connection->grant;
    if (is_allowed(connection))
        return true;
    char what[400];
    snprintf(what, sizeof what, "%s%s%s%s", was_redirected ? "the redirect to " : "", target->method,
             target->method[0] ? " " : "", buffer_text(&attempt->shown));
    if (grant->flags & GRANT_PURE) {
        fail(error, ERROR_DENIED, "pure code cannot use the network: %s", what);
        return with_hint(error, PURE_HINT);
    }
    if (grant->flags & GRANT_ASKS && host_may_be_public(target->host) &&
        host_rules_route(&grant->hosts, target->host, target->port) == ROUTE_NONE)
        return ask(connection, error);
    return host_refuse(what, target->host, target->port, grant->flags & GRANT_TASK, error);
}

bool rules_allow_address(const struct connection *connection, const struct in6_addr *address, bool has_bare_secret,
                         struct error *error)
{
    const struct target *target = &connection->attempt.target;
    const struct grant *grant = connection->grant;
    if (!(grant->flags & GRANT_OPERATOR) && !host_rules_allow_address(&grant->hosts, target, address)) {
        fail(error, ERROR_DENIED, "the request to %s:%u was refused: that is a loopback or private address",
             target->host, target->port);
        return with_hint(error, "allow the address itself, as --allow-host %sADDRESS:%u",
                         target->scheme == SCHEME_TCP ? "tcp://" : "", target->port);
    }
    return !has_bare_secret || address_is_loopback(address) ||
           fail(error, ERROR_DENIED, "the request to %s was refused: a secret is sent only over HTTPS", target->host);
}

static bool has_placeholder(const struct buffer *text, const struct secret *secret)
{
    return text->length && memmem(text->data, text->length, secret->placeholder.data, secret->placeholder.length);
}

static enum secret_use put_into(const struct connection *connection, struct slice name, struct buffer *text,
                                struct error *error)
{
    const struct policy *policy = &connection->session->policy;
    const struct target *target = &connection->attempt.target;
    enum secret_use use = SECRET_NONE;
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (name.length != secret->header.length || strncasecmp(name.data, secret->header.data, name.length) != 0 ||
            !has_placeholder(text, secret))
            continue;
        if (!(connection->grant->secrets >> i & 1) || !host_rules_allow(&secret->hosts, target)) {
            fail(error, ERROR_DENIED, "the secret %.*s may not be sent to %s from here", SHOWN(secret->name),
                 target->host);
            error_set_hint(error,
                           "the policy must list the host for the secret, and a task must ask for it in env_variables");
            return SECRET_REFUSED;
        }
        text_replace(text, buffer_slice(&secret->placeholder), buffer_slice(&secret->value));
        use = SECRET_PUT;
    }
    return use;
}

enum secret_use rules_put_secrets(const struct connection *connection, struct slice name, struct buffer *value,
                                  struct error *error)
{
    __attribute__((cleanup(buffer_wipe))) struct buffer credentials = {0};
    struct slice encoded = buffer_slice(value);
    if (!connection->session->policy.secret_count)
        return SECRET_NONE;
    enum secret_use use = put_into(connection, name, value, error);
    if (use != SECRET_NONE || !slice_is_any_case(slice_split(&encoded, ' '), "Basic") ||
        !base64_decode(&credentials, slice_trim(encoded)))
        return use;
    use = put_into(connection, name, &credentials, error);
    if (use == SECRET_PUT) {
        buffer_truncate(value, strlen("Basic "));
        base64_encode(value, buffer_slice(&credentials));
        value->failed |= credentials.failed;
    }
    return use;
}

bool rules_host_knows_secret(const struct connection *connection)
{
    const struct policy *policy = &connection->session->policy;
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++)
        if (secret->is_withheld || host_rules_name(&secret->hosts, connection->attempt.target.host))
            return true;
    return false;
}

static const char *spender(const struct connection *connection)
{
    return connection->session->is_live ? "the sandbox, over all its calls," : "the run";
}

static bool spend(atomic_uint_fast64_t *spent, uint64_t amount, uint64_t limit)
{
    uint64_t seen = *spent;
    do {
        if (amount > limit - smaller(limit, seen))
            return false;
    } while (!atomic_compare_exchange_weak(spent, &seen, seen + amount));
    return true;
}

bool rules_count_sent(struct connection *connection, uint64_t size, struct error *error)
{
    uint64_t limit = connection->grant->max_sent;
    if (!spend(&connection->session->traffic->sent, size, limit)) {
        fail(error, ERROR_DENIED, "%s was refused: %s would pass its limit of %s sent",
             buffer_text(&connection->attempt.shown), spender(connection), units_show_size(limit).text);
        return with_hint(error, "raise the limit with --max-sent");
    }
    connection->attempt.sent += size;
    return true;
}

bool rules_count_received(struct connection *connection, uint64_t size, struct error *error)
{
    uint64_t limit = connection->grant->max_received;
    if (atomic_fetch_add(&connection->session->traffic->received, size) + size > limit) {
        fail(error, ERROR_DENIED, "the response from %s was refused: %s has received its limit of %s",
             connection->attempt.target.host, spender(connection), units_show_size(limit).text);
        return with_hint(error, "raise the limit with --max-received");
    }
    connection->attempt.received += size;
    return true;
}

/* Requests are spaced evenly, but for a tenth of a second's worth at once. */
bool rules_take_turn(struct connection *connection, uint64_t size, struct error *error)
{
    const struct grant *grant = connection->grant;
    struct traffic *traffic = connection->session->traffic;
    const char *shown = buffer_text(&connection->attempt.shown);
    if (!spend(&traffic->requests, 1, grant->max_requests)) {
        fail(error, ERROR_DENIED, "%s was refused: %s has made its limit of %" PRIu64 " requests", shown,
             spender(connection), grant->max_requests);
        return with_hint(error, "raise the limit with --max-requests");
    }
    if (!rules_count_sent(connection, size, error))
        return false;
    uint64_t spacing = SECOND / grant->requests_per_second;
    uint64_t burst = larger(100 * MILLISECOND, spacing) - spacing;
    uint64_t seen = traffic->next_request_time;
    uint64_t turn = 0;
    do
        turn = larger(seen, clock_now() - burst);
    while (!atomic_compare_exchange_weak(&traffic->next_request_time, &seen, turn + spacing));
    while (clock_now() < turn)
        if (!connection_poll(connection, NULL, 0, turn))
            return fail(error, ERROR_TASK, "%s was stopped while it waited for its turn", shown);
    return true;
}
