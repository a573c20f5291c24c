#include "egress/upstream.h"

#include <stdio.h>

#include "base/text.h"
#include "base/thread.h"
#include "egress/lookup.h"
#include "egress/rules.h"
#include "egress/tls.h"
#include "egress/url.h"

#define CONNECT_TIME (15 * SECOND)
#define IDLE_TIME (30 * SECOND)
#define MOST_IDLE 16
#define MAX_RESPONSE_HEAD (256 * KILOBYTE)

bool upstream_fail(const struct connection *connection, const char *why, struct error *error)
{
    char cause[sizeof error->message];
    const struct attempt *attempt = &connection->attempt;
    snprintf(cause, sizeof cause, "%s", connection->is_cut ? "it was stopped" : why);
    return fail(error, ERROR_TASK, "the %s to %s failed: %s", attempt->method[0] ? "request" : "connection",
                attempt->target.host, cause);
}

void upstream_drop(struct upstream **held)
{
    if (!*held)
        return;
    transport_free(&(*held)->transport);
    message_free(&(*held)->response);
    free(*held);
    *held = NULL;
}

void upstreams_free(struct upstream *first)
{
    for (struct upstream *each = NULL; (each = first); upstream_drop(&each))
        first = each->next;
}

void upstream_give_back(struct session *session, struct upstream **held)
{
    struct upstream *last = *held;
    if (!last)
        return;
    message_free(&last->response);
    buffer_free(&last->transport.out);
    SCOPED_LOCK(&session->lock);
    last->next = session->idle;
    session->idle = last;
    *held = NULL;
    for (size_t count = 1; last && count < MOST_IDLE; count++)
        last = last->next;
    if (last)
        upstream_drop(&last->next);
}

void upstream_reset_response(struct upstream *upstream)
{
    message_reset_for_response(&upstream->response);
    upstream->response.most_head = MAX_RESPONSE_HEAD;
    /* Real servers are careless, and each head is written afresh before a guest reads it. */
    llhttp_set_lenient_optional_cr_before_lf(&upstream->response.parser, 1);
    llhttp_set_lenient_spaces_after_chunk_size(&upstream->response.parser, 1);
    llhttp_set_lenient_data_after_close(&upstream->response.parser, 1);
}

static bool leads_to(const struct upstream *upstream, const struct target *target)
{
    return upstream->scheme == target->scheme && upstream->port == target->port &&
           strcmp(upstream->host, target->host) == 0;
}

static struct upstream *take_idle(struct session *session, const struct target *target)
{
    SCOPED_LOCK(&session->lock);
    struct upstream **link = &session->idle;
    while (*link && !leads_to(*link, target))
        link = &(*link)->next;
    struct upstream *found = *link;
    if (found)
        *link = found->next;
    return found;
}

/* A host that has said anything unasked has most likely closed. */
static bool is_still_open(struct upstream *upstream, bool may_be_stale)
{
    struct transport *transport = &upstream->transport;
    transport->is_readable |= may_be_stale && poll(&(struct pollfd){transport->socket, POLLIN}, 1, 0) != 0;
    transport_read(transport, &upstream->response.input);
    return !transport->has_ended && !upstream->response.input.length && clock_now() - upstream->idle_since < IDLE_TIME;
}

static bool may_reuse(const struct connection *connection, const struct upstream *upstream, struct upstream_wish wish)
{
    struct error ignored;
    return !wish.is_fresh && leads_to(upstream, &connection->attempt.target) &&
           (upstream->has_address ? rules_allow_address(connection, &upstream->address, wish.has_bare_secret, &ignored)
                                  : !wish.has_bare_secret);
}

/* Leaves the addresses that are allowed. A proxy chooses for itself, so for one they must all be. */
static bool keep_allowed(const struct connection *connection, struct addresses *addresses, bool has_bare_secret,
                         struct error *error)
{
    struct error refusal = {0};
    size_t kept = 0;
    for (size_t i = 0; i < addresses->count; i++)
        if (rules_allow_address(connection, &addresses->items[i], has_bare_secret, &refusal))
            addresses->items[kept++] = addresses->items[i];
    addresses->count = kept;
    if (kept && !(refusal.type && connection->session->policy.proxy.port))
        return true;
    *error = refusal;
    return false;
}

void upstream_write_proxy_credentials(struct buffer *out, const struct upstream_proxy *proxy)
{
    SCOPED_BUFFER struct buffer decoded = {0};
    if (!proxy->credentials.length)
        return;
    url_decode(&decoded, proxy->credentials);
    buffer_append_text(out, "Proxy-Authorization: Basic ");
    base64_encode(out, buffer_slice(&decoded));
    buffer_append_text(out, "\r\n");
}

static bool open_tunnel(struct connection *connection, struct upstream *upstream, uint64_t deadline,
                        struct error *error)
{
    struct transport *transport = &upstream->transport;
    struct message *response = &upstream->response;
    buffer_format(&transport->out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n", upstream->host, upstream->port,
                  upstream->host, upstream->port);
    upstream_write_proxy_credentials(&transport->out, &connection->session->policy.proxy);
    buffer_append_text(&transport->out, "\r\n");
    upstream_reset_response(upstream);
    while (!response->has_head) {
        transport_push(transport);
        if (transport->has_ended || clock_now() >= deadline ||
            !connection_wait(connection, transport, READS_UPSTREAM, deadline))
            return fail(error, ERROR_TASK, "the upstream proxy did not answer");
        transport_read(transport, &response->input);
        if (message_parse(response, error))
            return fail(error, ERROR_TASK, "the upstream proxy's answer is not HTTP");
    }
    return response->status / 100 == 2 ||
           fail(error, ERROR_TASK, "the upstream proxy answered with the status %d", response->status);
}

/* Loopback means this machine, so it goes only through a proxy that is here too. The policy's own servers go direct
 * unless they are public. */
static bool is_for_proxy(const struct connection *connection, const struct upstream *upstream,
                         const struct addresses *proxy)
{
    if (!upstream->has_address || address_is_public(&upstream->address))
        return true;
    return !(connection->grant->flags & GRANT_OPERATOR) &&
           (!address_is_loopback(&upstream->address) || (proxy->count && address_is_loopback(&proxy->items[0])));
}

static bool dial(struct connection *connection, struct upstream *upstream, bool has_bare_secret, uint64_t deadline,
                 struct error *error)
{
    const struct upstream_proxy *proxy = &connection->session->policy.proxy;
    struct addresses addresses = {0};
    struct addresses of_proxy = {0};
    struct error unresolved = {0};
    upstream->has_address = lookup_host(upstream->host, &addresses, &unresolved);
    if (!upstream->has_address && (!proxy->port || has_bare_secret || !host_may_be_public(upstream->host)))
        return fail(error, ERROR_TASK, "%s", unresolved.message);
    if (upstream->has_address && !keep_allowed(connection, &addresses, has_bare_secret, error))
        return false;
    upstream->address = addresses.items[0];
    bool has_proxy = proxy->port && lookup_host(proxy->host, &of_proxy, &unresolved);
    upstream->is_proxied = proxy->port && is_for_proxy(connection, upstream, &of_proxy);
    if (upstream->is_proxied && !has_proxy)
        return fail(error, ERROR_TASK, "the upstream proxy cannot be reached: %s", unresolved.message);
    upstream->transport.socket =
        upstream->is_proxied ? lookup_connect(connection, &of_proxy, proxy->port, deadline, &(struct in6_addr){0})
                             : lookup_connect(connection, &addresses, upstream->port, deadline, &upstream->address);
    if (upstream->transport.socket < 0)
        return fail_errno(error, ERROR_TASK, "cannot connect%s", upstream->is_proxied ? " to the upstream proxy" : "");
    return !upstream->is_proxied || upstream->scheme == SCHEME_HTTP ||
           open_tunnel(connection, upstream, deadline, error);
}

static bool open_new(struct connection *connection, bool has_bare_secret, struct upstream **held, struct error *error)
{
    const struct target *target = &connection->attempt.target;
    struct upstream *upstream = *held = malloc(sizeof *upstream);
    if (!upstream)
        return fail_no_memory(error);
    *upstream = (struct upstream){{-1}, .scheme = target->scheme, .port = target->port};
    memcpy(upstream->host, target->host, sizeof upstream->host);
    uint64_t deadline = clock_now() + CONNECT_TIME;
    bool is_open = dial(connection, upstream, has_bare_secret, deadline, error);
    /* What came before the handshake would be taken for the host's. */
    if (is_open && target->scheme == SCHEME_HTTPS)
        is_open = (!upstream->response.input.length || fail(error, ERROR_TASK, "the upstream proxy said too much")) &&
                  tls_connect(connection, &upstream->transport, upstream->host, deadline, error);
    if (is_open)
        return true;
    upstream_drop(held);
    return error->type != ERROR_DENIED && upstream_fail(connection, error->message, error);
}

bool upstream_obtain(struct connection *connection, struct upstream_wish wish, struct upstream **held,
                     struct error *error)
{
    const struct target *target = &connection->attempt.target;
    if (*held && !leads_to(*held, target))
        upstream_give_back(connection->session, held);
    /* The one that it holds has been watched while it waited for this request. */
    for (bool may_be_stale = !*held; *held || (!wish.is_fresh && (*held = take_idle(connection->session, target)));
         may_be_stale = true) {
        if (may_reuse(connection, *held, wish) && is_still_open(*held, may_be_stale))
            return (*held)->was_kept = true;
        upstream_drop(held);
    }
    return open_new(connection, wish.has_bare_secret, held, error);
}
