#include "server/e2b/routes.h"

#include "server/e2b/refusal.h"
#include "server/e2b/session.h"
#include "server/guard.h"
#include "wire/protocol.h"

#define NO_BODY 0
/* Its handler reads it, unless that is to be refused. */
#define STREAMED MAX_FILES_SIZE
#define SMALL (64 * KILOBYTE)
#define LARGE (16 * MEGABYTE)

enum access {
    ACCESS_KEY,     /* a token, as the API key */
    ACCESS_SANDBOX, /* a token that sees the sandbox that the first parameter names */
    ACCESS_INSIDE,  /* the sandbox's own secret */
};

static const struct route {
    const char *method;
    const char *path;
    uint64_t most_body;
    handler *serve;
    enum access access;
} routes[] = {
    {"POST", "/v2/sandboxes", SMALL, e2b_create},
    {"POST", "/sandboxes", SMALL, e2b_create},
    {"GET", "/v2/sandboxes", NO_BODY, e2b_list},
    {"GET", "/sandboxes/{id}", NO_BODY, e2b_describe, ACCESS_SANDBOX},
    {"DELETE", "/sandboxes/{id}", NO_BODY, e2b_kill, ACCESS_SANDBOX},
    {"POST", "/sandboxes/{id}/timeout", SMALL, e2b_set_timeout, ACCESS_SANDBOX},
    {"POST", "/v2/sandboxes/{id}/connect", SMALL, e2b_connect, ACCESS_SANDBOX},
    {"POST", "/sandboxes/{id}/connect", SMALL, e2b_connect, ACCESS_SANDBOX},
    {"GET", "/health", NO_BODY, e2b_health, ACCESS_INSIDE},
    {"POST", "/execute", LARGE, e2b_execute, ACCESS_INSIDE},
    {"POST", "/contexts", SMALL, e2b_create_context, ACCESS_INSIDE},
    {"GET", "/contexts", NO_BODY, e2b_list_contexts, ACCESS_INSIDE},
    {"POST", "/contexts/{id}/restart", NO_BODY, e2b_restart_context, ACCESS_INSIDE},
    {"DELETE", "/contexts/{id}", NO_BODY, e2b_remove_context, ACCESS_INSIDE},
    {"GET", "/files", NO_BODY, e2b_read_file, ACCESS_INSIDE},
    {"POST", "/files", STREAMED, e2b_write_files, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/Stat", SMALL, e2b_stat, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/ListDir", SMALL, e2b_list_folder, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/MakeDir", SMALL, e2b_make_folder, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/Move", SMALL, e2b_move, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/Remove", SMALL, e2b_remove, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/WatchDir", SMALL, e2b_watch, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/CreateWatcher", SMALL, e2b_create_watcher, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/GetWatcherEvents", SMALL, e2b_read_watcher, ACCESS_INSIDE},
    {"POST", "/filesystem.Filesystem/RemoveWatcher", SMALL, e2b_remove_watcher, ACCESS_INSIDE},
    {"POST", "/process.Process/Start", MEGABYTE, e2b_start_command, ACCESS_INSIDE},
    {"POST", "/process.Process/Connect", SMALL, e2b_connect_command, ACCESS_INSIDE},
    {"POST", "/process.Process/List", SMALL, e2b_list_commands, ACCESS_INSIDE},
    {"POST", "/process.Process/SendSignal", SMALL, e2b_signal_command, ACCESS_INSIDE},
    {"POST", "/process.Process/SendInput", LARGE, e2b_send_input, ACCESS_INSIDE},
    {"POST", "/process.Process/CloseStdin", SMALL, e2b_close_input, ACCESS_INSIDE},
    {"POST", "/process.Process/Update", SMALL, e2b_resize_command, ACCESS_INSIDE},
};

static const char *const credentials[] = {"X-API-Key", "E2b-Sandbox-Id", "X-Access-Token", "E2B-Traffic-Access-Token"};

static const struct route *find_route(struct exchange *exchange)
{
    const char *method = exchange->peer->message.method;
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (strcmp(route->method, method) == 0 && route_matches(route->path, exchange->path, exchange->parameters))
            return route;
    return NULL;
}

bool e2b_is_meant(struct exchange *exchange)
{
    for (size_t i = 0; i < COUNT_OF(credentials); i++)
        if (incoming_header(&exchange->peer->message, credentials[i]).data)
            return !slice_starts(exchange->path, "/v1/");
    return find_route(exchange);
}

static bool enter_by_key(struct exchange *exchange, struct error *error)
{
    struct slice key = incoming_header(&exchange->peer->message, "X-API-Key");
    if (!key.length) {
        fail(error, ERROR_UNAUTHORIZED, "the request has no X-API-Key");
        return with_hint(error, "set E2B_API_KEY to a token from cloche token create");
    }
    return routes_admit(exchange, tenants_enter(&exchange->server->tenants, key, false, &exchange->cancel_link, error),
                        error);
}

/* The clients send the first of the secret's headers for files and commands, and only the second for contexts. */
static bool enter_by_secret(struct exchange *exchange, struct error *error)
{
    const struct incoming *message = &exchange->peer->message;
    struct server *server = exchange->server;
    struct slice id = incoming_header(message, "E2b-Sandbox-Id");
    struct slice secret = incoming_header(message, "X-Access-Token");
    secret = secret.length ? secret : incoming_header(message, "E2B-Traffic-Access-Token");
    if (!id.length || !secret.length) {
        fail(error, ERROR_UNAUTHORIZED, "the request lacks E2b-Sandbox-Id or X-Access-Token");
        return with_hint(error, "send the sandboxID and envdAccessToken that creating the sandbox gave");
    }
    struct tenant *owner = session_tie_owner(&server->registry, id, secret, &exchange->cancel_link);
    if (!owner)
        return fail(error, ERROR_SANDBOX_GONE, "it has ended, or the access token is not its own");
    if (!routes_admit(exchange, owner, error) || !token_check(server->supervisor->ledger, owner->token.id, error))
        return false;
    exchange->entry = registry_enter(&server->registry, &owner->token, id, false, &exchange->entry_user, error);
    return exchange->entry;
}

static bool enter_sandbox(struct exchange *exchange, struct error *error)
{
    return routes_enter_sandbox(exchange, error) &&
           (session_of(exchange->entry) ||
            fail(error, ERROR_NOT_FOUND, "the sandbox %.*s was not created through E2B's routes",
                 SHOWN(exchange->parameters[0])));
}

static bool serve(struct exchange *exchange, const struct route *route, enum access access, struct error *error)
{
    const struct incoming *message = &exchange->peer->message;
    for (size_t i = 0; i < COUNT_OF(credentials); i++)
        if (incoming_count_headers(message, credentials[i]) > 1)
            return fail(error, ERROR_INVALID_REQUEST, "the header %s is given twice", credentials[i]);
    if (!guard_check(exchange, error) || !(access == ACCESS_INSIDE ? enter_by_secret : enter_by_key)(exchange, error))
        return false;
    struct slice encoding = incoming_header(message, "Content-Encoding");
    if (!route)
        return fail_unserved(exchange, error, "%s %.*s", message->method, SHOWN(exchange->path));
    bool is_compressed = encoding.length && !slice_is_any_case(encoding, "identity");
    /* The body is taken first: a client that is still sending it may not read a refusal. */
    if ((route->most_body != STREAMED || is_compressed) &&
        !exchange_read_body(exchange, smaller(route->most_body, exchange->server->settings.max_body), error))
        return false;
    if (is_compressed)
        return fail_unserved(exchange, error, "a body compressed with %.*s", SHOWN(encoding));
    return (access != ACCESS_SANDBOX || enter_sandbox(exchange, error)) && route->serve(exchange, error);
}

void e2b_serve(struct exchange *exchange)
{
    struct error error = {0};
    const struct route *route = find_route(exchange);
    bool names_sandbox = incoming_header(&exchange->peer->message, "E2b-Sandbox-Id").data;
    enum access access = route ? route->access : names_sandbox ? ACCESS_INSIDE : ACCESS_KEY;
    if (serve(exchange, route, access, &error))
        return;
    exchange_explain(exchange, &error);
    refusal_send(exchange, &error, access == ACCESS_INSIDE);
}
