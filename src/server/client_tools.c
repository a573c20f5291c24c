#include "server/client_tools.h"

#include <sodium.h>

#include "base/thread.h"
#include "server/routes.h"

/* The run gives up on a call at its timeout, but it stays here until it is answered. */
#define MAX_UNANSWERED 1024

struct client_call {
    char id[33];
    cloche_call *call;
    LIST_ENTRY(client_call) link;
};

static bool add_call(struct client_tools *tools, struct stream *stream, struct client_call *open)
{
    struct server *server = stream->exchange->server;
    size_t count = 0;
    SCOPED_LOCK(&server->client_tools_lock);
    for (struct client_call *other = LIST_FIRST(&tools->calls); other; other = LIST_NEXT(other, link))
        count++;
    if (count == MAX_UNANSWERED)
        return false;
    if (!tools->stream) {
        tools->stream = stream;
        tools->token = &stream->exchange->tenant->token;
        LIST_INSERT_HEAD(&server->client_tools, tools, link);
    }
    LIST_INSERT_HEAD(&tools->calls, open, link);
    return true;
}

void client_tools_call(struct client_tools *tools, struct stream *stream, struct slice name, cloche_call *call,
                       struct slice arguments)
{
    uint8_t bytes[16];
    SCOPED_BUFFER struct buffer json = {0};
    struct client_call *open = calloc(1, sizeof *open);
    if (open) {
        randombytes_buf(bytes, sizeof bytes);
        sodium_bin2hex(open->id, sizeof open->id, bytes, sizeof bytes);
        open->call = call;
        buffer_format(&json, "{\"call_id\":\"%s\"", open->id);
        json_put_text(&json, "name", name);
        json_next(&json, "arguments");
        buffer_append(&json, arguments);
        buffer_append_byte(&json, '}');
    }
    if (open && !json.failed && add_call(tools, stream, open)) {
        stream_send(stream, "tool", buffer_slice(&json));
        return;
    }
    cloche_call_fail(call, open && !json.failed ? "the client has left too many calls unanswered"
                                                : "the host ran out of memory");
    free(open);
}

void client_tools_close(struct client_tools *tools)
{
    if (!tools->stream)
        return;
    SCOPED_LOCK(&tools->stream->exchange->server->client_tools_lock);
    LIST_REMOVE(tools, link);
    for (struct client_call *open = LIST_FIRST(&tools->calls), *next = NULL; open; open = next) {
        next = LIST_NEXT(open, link);
        cloche_call_fail(open->call, "the call that it was made in is over");
        free(open);
    }
    *tools = (struct client_tools){0};
}

/* Only the token that was sent a call may answer it. */
static cloche_call *take_call(struct exchange *exchange)
{
    struct server *server = exchange->server;
    SCOPED_LOCK(&server->client_tools_lock);
    for (struct client_tools *tools = LIST_FIRST(&server->client_tools); tools; tools = LIST_NEXT(tools, link)) {
        if (strcmp(tools->token->id, exchange->tenant->token.id) != 0)
            continue;
        for (struct client_call *open = LIST_FIRST(&tools->calls); open; open = LIST_NEXT(open, link)) {
            if (!slice_is(exchange->parameters[0], open->id))
                continue;
            cloche_call *call = open->call;
            LIST_REMOVE(open, link);
            free(open);
            return call;
        }
    }
    return NULL;
}

bool serve_tool_answer(struct exchange *exchange, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = json_parse(exchange->body, "the answer", error);
    yyjson_val *root = yyjson_doc_get_root(document);
    yyjson_val *result = yyjson_obj_get(root, "result");
    const char *message = yyjson_get_str(yyjson_obj_get(root, "error"));
    SCOPED_BUFFER struct buffer json = {0};
    if (!document)
        return false;
    if (yyjson_obj_size(root) != 1 || (!result && !message))
        return fail(error, ERROR_INVALID_REQUEST, "the answer must be {\"result\": VALUE} or {\"error\": \"TEXT\"}");
    json_write_value(&json, result);
    if (json.failed)
        return fail_no_memory(error);
    cloche_call *call = take_call(exchange);
    if (!call)
        return fail(error, ERROR_NOT_FOUND, "this token has no such call open: it was answered, or its run is over");
    if (message)
        cloche_call_fail(call, message);
    else
        cloche_call_return(call, json.data, json.length);
    return exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of("{}"));
}
