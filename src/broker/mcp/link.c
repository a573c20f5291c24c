/* MCP's messages and its two kinds of handshake, the same on either transport. */
#include "broker/mcp/link.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "model/secrets/scrub.h"
#include "model/units.h"

#define STATELESS_REVISION "2026-07-28"
#define CLIENT_INFO "{\"name\":\"cloche\",\"version\":\"" CLOCHE_VERSION "\"}"

/* Some older servers ignore a method that they do not know. */
#define PROBE_TIME (3 * SECOND)
#define MAX_LISTING_SIZE (4 * MEGABYTE)
#define MAX_LISTING_PAGES 256

/* Those that begin with `initialize`, the newest first. They list and call tools alike. */
static const char *const session_revisions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

void mcp_request_free(struct mcp_request *request)
{
    buffer_free(&request->text);
    buffer_free(&request->errors);
    json_free(&request->answer);
}

struct mcp_excerpt mcp_excerpt(const struct policy *policy, struct slice words)
{
    struct mcp_excerpt excerpt;
    SCOPED_BUFFER struct buffer clean = {0};
    buffer_append(&clean, slice_trim(words));
    scrub_bytes(policy, &clean);
    struct slice start = utf8_trim_end(slice_first(slice_of(clean.failed ? "" : buffer_text(&clean)), 300));
    snprintf(excerpt.text, sizeof excerpt.text, "%.*s", (int)start.length, start.data);
    return excerpt;
}

bool mcp_take_line(struct buffer *line, struct slice *chunk)
{
    size_t length = chunk->length;
    struct slice part = slice_split(chunk, '\n');
    buffer_append(line, part);
    if (part.length < length && slice_ends(buffer_slice(line), "\r"))
        buffer_truncate(line, line->length - 1);
    return part.length < length;
}

uint64_t mcp_sort_message(yyjson_val *message, struct buffer *reply)
{
    yyjson_val *id = yyjson_obj_get(message, "id");
    yyjson_val *method = yyjson_obj_get(message, "method");
    uint64_t number = 0;
    if (!method)
        return units_parse_count(json_word(id), &number) ? number : 0;
    if (json_word(id).length == 0 || json_word(id).length > 256)
        return 0;
    buffer_append_text(reply, "{\"jsonrpc\":\"2.0\",\"id\":");
    json_write_value(reply, id);
    buffer_append_text(reply, slice_is(json_text(method), "ping")
                                  ? ",\"result\":{}}"
                                  : ",\"error\":{\"code\":-32601,\"message\":\"Cloche only calls tools\"}}");
    return 0;
}

void mcp_write_cancellation(struct buffer *out, uint64_t id)
{
    buffer_format(
        out, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":%" PRIu64 "}}", id);
}

static bool exchange(struct mcp_link *link, struct mcp_request *request, struct slice members, struct error *error)
{
    struct buffer *text = &request->text;
    buffer_format(text, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\"", request->method);
    if (!request->is_notification)
        buffer_format(text, ",\"id\":%" PRIu64, request->id = ++link->last_id);
    buffer_append_text(text, ",\"params\":{");
    buffer_append(text, members);
    if (link->is_stateless) {
        json_next(text, "_meta");
        buffer_append_text(text, "{\"io.modelcontextprotocol/protocolVersion\":\"" STATELESS_REVISION "\","
                                 "\"io.modelcontextprotocol/clientInfo\":" CLIENT_INFO ","
                                 "\"io.modelcontextprotocol/clientCapabilities\":{}}");
    }
    buffer_append_text(text, "}}");
    if (text->failed)
        return fail_no_memory(error);
    if ((link->server->url.length ? mcp_http_exchange : mcp_stdio_exchange)(link, request, error))
        return true;
    if (request->waited == WAIT_READY)
        return false;
    mcp_fail(link, error, "had not answered %s when %s", request->method,
             request->waited == WAIT_DEADLINE ? "the time was up" : "its caller ended");
    return request->waited == WAIT_DEADLINE && with_hint(error, "if it is only slow, raise its timeout in the policy");
}

yyjson_val *mcp_ask(struct mcp_link *link, struct mcp_request *request, struct slice members, struct error *error)
{
    if (!exchange(link, request, members, error))
        return NULL;
    yyjson_val *result = yyjson_obj_get(yyjson_doc_get_root(request->answer), "result");
    yyjson_val *refusal = yyjson_obj_get(yyjson_doc_get_root(request->answer), "error");
    if (yyjson_is_obj(refusal))
        mcp_fail(link, error, "refused %s: %s", request->method,
                 mcp_excerpt(link->policy, json_member(refusal, "message")).text);
    else if (!yyjson_is_obj(result))
        mcp_fail(link, error, "answered %s with neither a result nor an error", request->method);
    else
        return result;
    return NULL;
}

enum greeting {
    GREETING_AGREED,
    GREETING_DECLINED, /* the other handshake may do */
    GREETING_FAILED,
};

static enum greeting discover(struct mcp_link *link, struct wait wait, struct error *error)
{
    SCOPED_MCP_REQUEST request = {"server/discover", wait};
    link->revision = STATELESS_REVISION;
    link->is_stateless = true;
    yyjson_val *result = mcp_ask(link, &request, (struct slice){0}, error);
    if (json_has_text(yyjson_obj_get(result, "supportedVersions"), slice_of(STATELESS_REVISION)))
        return GREETING_AGREED;
    link->revision = NULL;
    link->is_stateless = false;
    bool is_unreached = link->server->url.length && (!request.status || request.status == 401);
    return is_unreached || request.waited == WAIT_CANCELLED ? GREETING_FAILED : GREETING_DECLINED;
}

static enum greeting initialize(struct mcp_link *link, struct wait wait, struct buffer *errors, struct error *error)
{
    SCOPED_MCP_REQUEST request = {"initialize", wait};
    SCOPED_MCP_REQUEST notice = {"notifications/initialized", wait, .is_notification = true};
    SCOPED_BUFFER struct buffer members = {0};
    buffer_format(&members, "\"protocolVersion\":\"%s\",\"capabilities\":{},\"clientInfo\":" CLIENT_INFO,
                  session_revisions[0]);
    yyjson_val *result = mcp_ask(link, &request, buffer_slice(&members), error);
    buffer_append(errors, buffer_slice(&request.errors));
    if (!result)
        return request.answer ? GREETING_DECLINED : GREETING_FAILED;
    struct slice revision = json_member(result, "protocolVersion");
    for (size_t i = 0; i < COUNT_OF(session_revisions); i++)
        if (slice_is(revision, session_revisions[i]))
            link->revision = session_revisions[i];
    if (!link->revision)
        mcp_fail(link, error, "speaks the revision \"%.40s\", which Cloche does not",
                 mcp_excerpt(link->policy, revision).text);
    return link->revision && exchange(link, &notice, (struct slice){0}, error) ? GREETING_AGREED : GREETING_FAILED;
}

static bool greet(struct mcp_link *link, struct wait wait, struct buffer *errors, struct error *error)
{
    struct wait probe = wait;
    if (link->process)
        probe.deadline = smaller(wait.deadline, clock_now() + PROBE_TIME);
    enum greeting greeting = discover(link, probe, error);
    if (greeting != GREETING_DECLINED)
        return greeting == GREETING_AGREED;
    /* Others exit on anything that comes before `initialize`. */
    if (link->process && link->is_spent) {
        mcp_stdio_close(link);
        link->is_spent = false;
        if (!mcp_stdio_open(link, error))
            return false;
    }
    link->is_spent &= link->process != NULL;
    greeting = initialize(link, wait, errors, error);
    /* One that was only slow to start has read the probe by now, and holds to its revision. */
    struct error ignored;
    return greeting == GREETING_AGREED ||
           (greeting == GREETING_DECLINED && link->process && discover(link, wait, &ignored) == GREETING_AGREED);
}

struct mcp_link *mcp_link_open(const struct policy *policy, const struct mcp_server *server, bool allow_weaker,
                               struct wait wait, struct buffer *errors, struct error *error)
{
    struct mcp_link *link = malloc(sizeof *link);
    if (!link) {
        fail_no_memory(error);
        return NULL;
    }
    *link = (struct mcp_link){policy, server, 1};
    struct error cause = {0};
    if ((server->url.length ? mcp_http_open(link, allow_weaker, &cause) : mcp_stdio_open(link, &cause)) &&
        greet(link, wait, errors, &cause))
        return link;
    *error = cause;
    link->is_spent = true;
    mcp_link_release(&link);
    return NULL;
}

void mcp_link_release(struct mcp_link **held)
{
    struct mcp_link *link = *held;
    *held = NULL;
    if (!link || --link->references > 0)
        return;
    (link->server->url.length ? mcp_http_close : mcp_stdio_close)(link);
    buffer_free(&link->session);
    json_free(&link->tools);
    free(link);
}

/* Appends one page's tools, and leaves in `members` what asks for the next, if there is one. */
static bool list_page(struct mcp_link *link, struct wait wait, struct buffer *members, struct buffer *all,
                      struct error *error)
{
    SCOPED_MCP_REQUEST request = {"tools/list", wait};
    yyjson_val *result = mcp_ask(link, &request, buffer_slice(members), error);
    yyjson_val *tools = yyjson_obj_get(result, "tools");
    if (!yyjson_is_arr(tools))
        return result && mcp_fail(link, error, "answered tools/list without a list of tools");
    yyjson_arr_iter items = yyjson_arr_iter_with(tools);
    for (yyjson_val *tool = NULL; (tool = yyjson_arr_iter_next(&items));) {
        if (mcp_is_tool_name(json_member(tool, "name"))) {
            json_next(all, NULL);
            json_write_value(all, tool);
        }
    }
    buffer_clear(members);
    /* A cursor is opaque, so even an empty one asks for more. */
    if (yyjson_is_str(yyjson_obj_get(result, "nextCursor"))) {
        json_next(members, "cursor");
        json_write_string(members, json_member(result, "nextCursor"));
    }
    return true;
}

bool mcp_link_list(struct mcp_link *link, struct wait wait, struct error *error)
{
    SCOPED_BUFFER struct buffer members = {0};
    SCOPED_BUFFER struct buffer all = {0};
    buffer_append_byte(&all, '[');
    for (int page = 1; page == 1 || members.length; page++) {
        if (!list_page(link, wait, &members, &all, error))
            return false;
        if (all.length > MAX_LISTING_SIZE || (members.length && page == MAX_LISTING_PAGES))
            return mcp_fail(link, error, "lists more tools than the limit of 4 MB or %d pages", MAX_LISTING_PAGES);
    }
    buffer_append_byte(&all, ']');
    yyjson_doc *tools = all.failed || members.failed ? NULL : json_parse(buffer_slice(&all), "the tools", error);
    if (!tools)
        return fail_no_memory(error);
    json_free(&link->tools);
    link->tools = tools;
    link->listed_at = clock_now();
    return true;
}
