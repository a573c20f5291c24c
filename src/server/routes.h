/* The table of routes, and the handlers that it names. */
#pragma once

#include "server/exchange.h"

/* Answers the request whose head has been parsed. True if it had a good token. */
bool routes_serve(struct server *server, struct peer *peer);

/* What another table of routes is served with. The second takes a tenant that is tied to the exchange, or NULL; the
 * third enters the sandbox that the first parameter names. */
bool route_matches(const char *route, struct slice path, struct slice *parameters);
MUST_CHECK bool routes_admit(struct exchange *exchange, struct tenant *tenant, struct error *error);
MUST_CHECK bool routes_enter_sandbox(struct exchange *exchange, struct error *error);

/* What follows "Bearer" in Authorization; empty without that. */
struct slice routes_bearer(const struct exchange *exchange);

/* Copies the first parameter to `id`, which has room for TOKEN_ID_LENGTH and a NUL. */
MUST_CHECK bool routes_read_token_id(const struct exchange *exchange, char *id, struct error *error);

/* It has the token and the body. It answers, or returns false to refuse with the error. */
typedef bool handler(struct exchange *exchange, struct error *error);

handler serve_health, serve_openapi, serve_metrics, serve_key, serve_mint, serve_revoke;
handler serve_run, serve_compile, serve_envelope, serve_receipt, serve_freeze, serve_plan, serve_attempt;
handler serve_open, serve_sandboxes, serve_sandbox, serve_restart, serve_close;
handler serve_call, serve_exec, serve_snapshot, serve_forget, serve_restore, serve_fork;
handler serve_read, serve_write, serve_make_folder, serve_move, serve_remove, serve_watch;
handler serve_spawn, serve_processes, serve_process, serve_process_input, serve_process_input_end;
handler serve_process_output, serve_process_resize, serve_process_kill, serve_process_wait;
handler serve_changes, serve_diff, serve_apply, serve_discard, serve_pause, serve_attach;
handler serve_mcp, serve_tool_answer;
