/* An MCP server over Streamable HTTP: a POST for each message, answered by JSON or by a stream of events. The URL is
 * the operator's, so it needs no grant; a redirect is never followed, so it is the only one that is reached. */
#include "base/text.h"
#include "broker/mcp/link.h"
#include "broker/network/fetch.h"
#include "confine/folder.h"
#include "model/units.h"

#define MAX_RESPONSE_SIZE (4 * MCP_MAX_MESSAGE)
#define MAX_ID_LENGTH 1024
#define MAX_SERVER_REQUESTS 100
#define MAX_MIRROR_DEPTH 16
#define PARTING_TIME SECOND
#define LEAST_RETRY_TIME (50 * MILLISECOND)

/* A link has an egress helper of its own, which no guest's connection reaches. */
struct mcp_network {
    struct egress egress;
    struct broker_session budgets;
    struct network network;
    char *folder;
};

/* A request's response, and those that resume it. */
struct response {
    struct mcp_link *link;
    struct mcp_request *request;
    const char *verb;
    bool is_stream;
    uint64_t received;
    struct buffer line;
    struct buffer message;
    struct buffer event_id;      /* of the event that is being read */
    struct buffer last_event_id; /* of the last whole one */
    uint64_t retry_time;
    struct buffer replies; /* owed to the server, each ended by a NUL */
    unsigned reply_count;
    const char *fault;
    struct error failure;
    bool may_have_acted;
};

static void response_free(struct response *response)
{
    buffer_free(&response->line);
    buffer_free(&response->message);
    buffer_free(&response->event_id);
    buffer_free(&response->last_event_id);
    buffer_free(&response->replies);
}

static bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if ((uint8_t)text.data[i] < ' ' || (uint8_t)text.data[i] > '~')
            return false;
    return true;
}

/* It goes back in a header. */
static void keep_id(struct response *response, struct buffer *id, struct slice text)
{
    buffer_clear(id);
    if (is_printable(text) && text.length <= MAX_ID_LENGTH)
        buffer_append(id, text);
    else
        response->fault = "gave an id that cannot go in a header";
}

static void take_message(struct response *response)
{
    struct mcp_request *request = response->request;
    struct error ignored;
    struct slice text = slice_trim(buffer_slice(&response->message));
    if (!text.length || !request->id)
        return;
    SCOPED_JSON yyjson_doc *message = json_parse(text, "a message", &ignored);
    yyjson_val *root = yyjson_doc_get_root(message);
    size_t owed = response->replies.length;
    uint64_t id = mcp_sort_message(root, &response->replies);
    if (response->replies.length > owed)
        buffer_append_byte(&response->replies, '\0');
    if (response->replies.length > owed && ++response->reply_count > MAX_SERVER_REQUESTS) {
        response->fault = "kept asking, and did not answer";
    } else if (id == request->id || (!id && yyjson_is_obj(yyjson_obj_get(root, "error")))) {
        request->answer = message;
        message = NULL;
    } else if (!message && request->status < 300) {
        response->fault = "sent a message that is not valid JSON";
    }
}

static void take_event_line(struct response *response)
{
    struct slice value = buffer_slice(&response->line);
    struct slice field = slice_split(&value, ':');
    uint64_t milliseconds = 0;
    value = slice_after(value, slice_starts(value, " "));
    if (response->line.length == 0) {
        keep_id(response, &response->last_event_id, buffer_slice(&response->event_id));
        take_message(response);
        buffer_clear(&response->message);
    } else if (slice_is(field, "data")) {
        buffer_append(&response->message, value);
        buffer_append_byte(&response->message, '\n');
    } else if (slice_is(field, "id")) {
        keep_id(response, &response->event_id, value);
    } else if (slice_is(field, "retry") && units_parse_count(value, &milliseconds)) {
        response->retry_time = smaller(milliseconds, UINT32_MAX) * MILLISECOND;
    }
    buffer_clear(&response->line);
}

static void take_body(struct response *response, struct slice chunk)
{
    response->received += chunk.length;
    if (!response->is_stream)
        buffer_append(&response->message, chunk);
    while (response->is_stream && chunk.length && !response->request->answer && !response->fault)
        if (mcp_take_line(&response->line, &chunk))
            take_event_line(response);
    if (response->line.length + response->message.length > MCP_MAX_MESSAGE || response->received > MAX_RESPONSE_SIZE ||
        response->line.failed || response->message.failed)
        response->fault = "gave more than the limit of 16 MB";
}

static void take_head(struct response *response, const struct fetch_response *head)
{
    struct slice type = headers_find(head->headers, "content-type");
    struct slice session = headers_find(head->headers, "mcp-session-id");
    response->request->status = (long)head->status;
    response->is_stream = slice_is_any_case(slice_trim(slice_split(&type, ';')), "text/event-stream");
    if (session.data && slice_is(slice_of(response->request->method), "initialize"))
        keep_id(response, &response->link->session, session);
}

static void put_header(struct buffer *headers, const char *prefix, const char *name, struct slice value)
{
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_format(&whole, "%s%s", prefix, name);
    frame_put_bytes(headers, buffer_slice(&whole));
    frame_put_bytes(headers, value);
    headers->failed |= whole.failed;
}

static void mirror_value(struct buffer *headers, const char *prefix, const char *name, struct slice value)
{
    SCOPED_BUFFER struct buffer encoded = {0};
    if (!is_printable(value) || slice_trim(value).length != value.length || slice_starts(value, "=?base64?")) {
        buffer_append_text(&encoded, "=?base64?");
        base64_encode(&encoded, value);
        buffer_append_text(&encoded, "?=");
    }
    put_header(headers, prefix, name, encoded.length ? buffer_slice(&encoded) : value);
    headers->failed |= encoded.failed;
}

static void mirror_members(struct buffer *headers, yyjson_val *schema, yyjson_val *object, int depth)
{
    yyjson_obj_iter properties = yyjson_obj_iter_with(yyjson_obj_get(schema, "properties"));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&properties)) && headers->length <= MEGABYTE;) {
        yyjson_val *value = yyjson_obj_getn(object, yyjson_get_str(key), yyjson_get_len(key));
        struct slice name = json_member(yyjson_obj_iter_get_val(key), "x-mcp-header");
        if (yyjson_is_obj(value) && depth < MAX_MIRROR_DEPTH)
            mirror_members(headers, yyjson_obj_iter_get_val(key), value, depth + 1);
        else if (value && !yyjson_is_ctn(value) && !yyjson_is_null(value) && text_is_made_of(name, "!#$%&'*+-.^_`|~"))
            mirror_value(headers, "Mcp-Param-", name.data,
                         yyjson_is_bool(value) ? slice_of(yyjson_is_true(value) ? "true" : "false") : json_word(value));
    }
}

void mcp_http_mirror(struct buffer *headers, struct slice name, yyjson_val *schema, yyjson_val *arguments)
{
    mirror_value(headers, "", "Mcp-Name", name);
    mirror_members(headers, schema, arguments, 1);
}

static void list_headers(const struct response *response, struct buffer *headers)
{
    const struct mcp_link *link = response->link;
    put_header(headers, "", "Content-Type", slice_of("application/json"));
    put_header(headers, "", "Accept", slice_of("application/json, text/event-stream"));
    if (link->revision)
        put_header(headers, "", "MCP-Protocol-Version", slice_of(link->revision));
    if (link->is_stateless && response->request->method)
        put_header(headers, "", "Mcp-Method", slice_of(response->request->method));
    if (link->session.length)
        put_header(headers, "", "Mcp-Session-Id", buffer_slice(&link->session));
    if (response->last_event_id.length)
        put_header(headers, "", "Last-Event-ID", buffer_slice(&response->last_event_id));
    if (link->server->secret_number) {
        const struct secret *secret = &link->policy->secrets[link->server->secret_number - 1];
        SCOPED_BUFFER struct buffer value = {0};
        bool is_bare =
            slice_is_any_case(secret->header, "authorization") && !slice_has(buffer_slice(&secret->value), ' ');
        buffer_format(&value, "%s%s", is_bare ? "Bearer " : "", buffer_text(&secret->value));
        put_header(headers, "", secret->header.data, buffer_slice(&value));
    }
    buffer_append(headers, response->request->headers);
}

static void perform(struct response *response);

/* A message that needs no answer, and whose failure changes nothing. */
static void tell(struct mcp_link *link, const char *verb, struct slice text, struct wait wait)
{
    SCOPED_MCP_REQUEST request = {.wait = wait};
    __attribute__((cleanup(response_free))) struct response response = {link, &request, verb};
    buffer_append(&request.text, text);
    if (!request.text.failed)
        perform(&response);
}

/* A server need not end its stream after the answer. */
static void follow(struct response *response, struct fetch *fetch)
{
    struct mcp_request *request = response->request;
    while (!request->answer && !response->fault) {
        enum fetch_event event = fetch_next(fetch, request->wait, &response->failure);
        request->waited = event == FETCH_WAITED ? fetch->waited : WAIT_READY;
        if (event == FETCH_HEAD)
            take_head(response, &fetch->response);
        else if (event == FETCH_DATA)
            take_body(response, fetch->data);
        else if (event == FETCH_END && !response->is_stream)
            take_message(response);
        for (struct slice rest = buffer_slice(&response->replies); rest.length && !response->fault;)
            tell(response->link, "POST", slice_split(&rest, '\0'), request->wait);
        buffer_clear(&response->replies);
        if (event != FETCH_HEAD && event != FETCH_DATA)
            return;
    }
}

static void perform(struct response *response)
{
    const struct mcp_server *server = response->link->server;
    SCOPED_BUFFER struct buffer headers = {0};
    struct slice body =
        strcmp(response->verb, "POST") == 0 ? buffer_slice(&response->request->text) : (struct slice){0};
    response->failure = (struct error){0};
    response->is_stream = false;
    buffer_clear(&response->line);
    buffer_clear(&response->message);
    list_headers(response, &headers);
    if (headers.failed) {
        fail_no_memory(&response->failure);
        return;
    }
    struct fetch_request request = {slice_of(response->verb),
                                    server->url,
                                    buffer_slice(&headers),
                                    body,
                                    body.length,
                                    .has_secret = server->secret_number,
                                    .needs_fresh_connection = response->request->has_effect};
    SCOPED_FETCH struct fetch fetch;
    if (fetch_start(&fetch, &response->link->network->network, &request, &response->failure))
        follow(response, &fetch);
    response->may_have_acted |= fetch.may_have_acted;
}

/* In a session, a server may end a stream early, and give the rest to a GET that names the last event. */
static void resume(struct response *response)
{
    struct mcp_request *request = response->request;
    while (!request->answer && !response->fault && request->waited == WAIT_READY && response->is_stream &&
           request->status == 200 && response->last_event_id.length && !response->link->is_stateless) {
        uint64_t then = smaller(clock_now() + larger(response->retry_time, LEAST_RETRY_TIME), request->wait.deadline);
        request->waited = wait_for(-1, 0, (struct wait){then, request->wait.cancel});
        if (request->waited != WAIT_DEADLINE || then == request->wait.deadline)
            return;
        request->status = 0;
        response->verb = "GET";
        perform(response);
    }
}

static bool judge(const struct response *response, struct error *error)
{
    struct mcp_link *link = response->link;
    const struct mcp_request *request = response->request;
    long status = request->status;
    if (response->fault && !request->answer)
        return mcp_fail(link, error, "%s", response->fault);
    if (status == 401 || status == 403) {
        mcp_fail(link, error, "refused Cloche, with the status %ld", status);
        return with_hint(error, "give it a secret in the policy, or check the value of the one that it has");
    }
    if (request->answer)
        return true;
    /* Only the cause, since the rest would tell the guest of the URL. */
    const char *cause = strstr(response->failure.message, ": ");
    if (response->failure.type)
        return mcp_fail(link, error, "could not be reached%.200s", cause ? cause : "");
    if (status < 300)
        return request->is_notification || mcp_fail(link, error, "ended its response without an answer");
    mcp_fail(link, error, "answered with the status %ld", status);
    return status < 500 && with_hint(error, "url must be the server's Streamable HTTP endpoint itself, often /mcp; "
                                            "a redirect is not followed");
}

bool mcp_http_exchange(struct mcp_link *link, struct mcp_request *request, struct error *error)
{
    __attribute__((cleanup(response_free))) struct response response = {link, request, "POST"};
    perform(&response);
    bool has_lost_session = request->status == 404 && link->session.length;
    request->was_sent = !has_lost_session && response.may_have_acted;
    resume(&response);
    /* It may have been restarted or replaced, so the next call greets it afresh. */
    if (link->revision && (!request->was_sent || (request->status >= 400 && link->session.length)))
        link->is_spent = true;
    if (request->waited == WAIT_READY)
        return judge(&response, error);
    /* In the stateless revision, hanging up has said it. */
    if (link->revision && !link->is_stateless && request->id) {
        SCOPED_BUFFER struct buffer notice = {0};
        mcp_write_cancellation(&notice, request->id);
        tell(link, "POST", buffer_slice(&notice), (struct wait){clock_now() + PARTING_TIME, -1});
    }
    return false;
}

bool mcp_http_open(struct mcp_link *link, bool allow_weaker, struct error *error)
{
    struct mcp_network *own = link->network = calloc(1, sizeof *own);
    if (!own || !(own->egress.folder = own->folder = helper_find_folder()))
        return fail_no_memory(error);
    own->network = (struct network){
        .egress = &own->egress, link->policy, &own->budgets, .allow_weaker = allow_weaker, .is_operators = true};
    return true;
}

void mcp_http_close(struct mcp_link *link)
{
    if (!link->network)
        return;
    if (link->session.length)
        tell(link, "DELETE", (struct slice){0}, (struct wait){clock_now() + PARTING_TIME, -1});
    network_close(&link->network->network);
    egress_close(&link->network->egress);
    broker_session_close(&link->network->budgets);
    free(link->network->folder);
    free(link->network);
}
