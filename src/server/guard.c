#include "server/guard.h"

#include <arpa/inet.h>

static bool equals_any_case(struct slice a, struct slice b)
{
    return a.length == b.length && a.length && strncasecmp(a.data, b.data, a.length) == 0;
}

static struct slice without_port(struct slice authority)
{
    struct slice port = slice_after_last(authority, ':');
    for (size_t i = 0; i < port.length; i++)
        if (!is_digit(port.data[i]))
            return authority;
    return port.length == authority.length ? authority : slice_first(authority, authority.length - port.length - 1);
}

/* Rebinding needs a name, so any address will do. */
static bool is_address(struct slice host)
{
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr address;
    bool is_bracketed = slice_starts(host, "[") && slice_ends(host, "]");
    if (is_bracketed)
        host = slice_after(slice_first(host, host.length - 1), 1);
    if (host.length == 0 || host.length >= sizeof text)
        return false;
    memcpy(text, host.data, host.length);
    return inet_pton(is_bracketed ? AF_INET6 : AF_INET, text, &address) == 1;
}

static bool is_named(const struct server *server, struct slice host)
{
    for (struct slice rest = slice_of(server->settings.hostnames); rest.length;)
        if (equals_any_case(slice_split(&rest, ','), host))
            return true;
    return false;
}

/* No browser reaches a socket's path, and its clients put anything in Host. */
static bool is_ours(const struct server *server, struct slice host)
{
    return server->listener->is_path || is_address(host) || slice_is_any_case(host, "localhost") ||
           equals_any_case(host, slice_of(server->listener->host)) || is_named(server, host);
}

static bool is_own_origin(const struct server *server, struct slice origin, struct slice authority)
{
    size_t scheme = slice_starts(origin, "http://") ? 7 : slice_starts(origin, "https://") ? 8 : 0;
    origin = slice_after(origin, scheme);
    return scheme && (equals_any_case(origin, authority) || is_named(server, origin));
}

bool guard_check_host(const struct exchange *exchange, struct error *error)
{
    static const char *const single[] = {"Host", "Origin", "Authorization"};
    const struct incoming *message = &exchange->peer->message;
    for (size_t i = 0; i < COUNT_OF(single); i++)
        if (incoming_count_headers(message, single[i]) > 1)
            return fail(error, ERROR_INVALID_REQUEST, "the header %s is given twice", single[i]);
    struct slice host = incoming_header(message, "Host");
    if (!host.data && message->is_http_1_1)
        return fail(error, ERROR_INVALID_REQUEST, "the request has no Host header");
    if (host.data && !is_ours(exchange->server, without_port(host))) {
        fail(error, ERROR_DENIED, "this server does not answer to the name %.*s", SHOWN(host));
        return with_hint(error, "use its address, or name the host with cloche serve's --hostname");
    }
    return true;
}

bool guard_check(const struct exchange *exchange, struct error *error)
{
    const struct incoming *message = &exchange->peer->message;
    struct slice origin = incoming_header(message, "Origin");
    return guard_check_host(exchange, error) &&
           (!origin.data || is_own_origin(exchange->server, origin, incoming_header(message, "Host")) ||
            fail(error, ERROR_DENIED, "a page from %.*s may not use this server", SHOWN(origin)));
}
