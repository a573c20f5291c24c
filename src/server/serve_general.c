/* The routes for tokens, and those that describe the server. */
#include "authority/run_entry.h"
#include "server/routes.h"

__asm__(".pushsection .rodata\n"
        "openapi_json: .incbin \"" OPENAPI_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char openapi_json[] __attribute__((visibility("hidden")));

bool serve_health(struct exchange *exchange, struct error *error)
{
    return ledger_check_health(exchange->server->supervisor->ledger, error) &&
           exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of("{\"status\":\"ok\"}"));
}

bool serve_openapi(struct exchange *exchange, struct error *error)
{
    (void)error;
    return exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of(openapi_json));
}

bool serve_metrics(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    metrics_write(&exchange->server->metrics, &exchange->server->admission, &text);
    if (text.failed)
        return fail_no_memory(error);
    return exchange_answer(exchange, HTTP_STATUS_OK, "text/plain; version=0.0.4; charset=utf-8", buffer_slice(&text));
}

bool serve_key(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    return run_entry_write_key(exchange->server->supervisor->ledger, &json, error) &&
           exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool serve_mint(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    struct slice body = exchange->body.length ? exchange->body : slice_of("{}");
    return token_mint(exchange->server->supervisor->ledger, &exchange->tenant->token, body, &json, error) &&
           exchange_answer_json(exchange, HTTP_STATUS_CREATED, &json);
}

bool routes_read_token_id(const struct exchange *exchange, char *id, struct error *error)
{
    struct slice given = exchange->parameters[0];
    /* It is not shown, since it may be a token given in place of its id. */
    if (given.length != TOKEN_ID_LENGTH)
        return fail(error, ERROR_NOT_FOUND, "there is no such token: a token_id has %d digits", TOKEN_ID_LENGTH);
    memcpy(id, given.data, TOKEN_ID_LENGTH);
    id[TOKEN_ID_LENGTH] = 0;
    return true;
}

bool serve_revoke(struct exchange *exchange, struct error *error)
{
    struct server *server = exchange->server;
    char id[TOKEN_ID_LENGTH + 1];
    uint64_t count = 0;
    if (!routes_read_token_id(exchange, id, error) ||
        !token_revoke(server->supervisor->ledger, tenant_token(exchange->tenant), id, &count, error))
        return false;
    tenants_check(&server->tenants);
    registry_sweep(&server->registry, false);
    SCOPED_BUFFER struct buffer json = {0};
    buffer_format(&json, "{\"revoked\":%zu}", (size_t)count);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}
