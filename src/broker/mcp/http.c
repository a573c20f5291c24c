/* An MCP server over Streamable HTTP: a POST for each message, answered by JSON or by a stream of events. The URL is
 * the operator's, so it needs no grant; a redirect is never followed, so it is the only one that is reached. */
#include "base/text.h"
#include "broker/curl.h"
#include "broker/mcp/link.h"
#include "model/units.h"

#define MAX_RESPONSE_SIZE (4 * MCP_MAX_MESSAGE)
#define MAX_ID_LENGTH 1024
#define MAX_SERVER_REQUESTS 100
#define MAX_MIRROR_DEPTH 16
#define PARTING_TIME SECOND
#define LEAST_RETRY_TIME (50 * MILLISECOND)

/* A request's response, and those that resume it. */
struct response {
    struct mcp_link *link;
    struct mcp_request *request;
    const struct curl *curl;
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
    CURLcode outcome;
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

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    struct response *response = context;
    struct slice chunk = {bytes, size * count};
    response->received += chunk.length;
    if (!response->is_stream)
        buffer_append(&response->message, chunk);
    while (response->is_stream && chunk.length && !response->request->answer && !response->fault)
        if (mcp_take_line(&response->line, &chunk))
            take_event_line(response);
    if (response->line.length + response->message.length > MCP_MAX_MESSAGE || response->received > MAX_RESPONSE_SIZE ||
        response->line.failed || response->message.failed)
        response->fault = "gave more than the limit of 16 MB";
    return response->fault ? 0 : size * count;
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *context)
{
    struct response *response = context;
    struct slice value = {bytes, size * count};
    uint64_t status = 0;
    if (slice_starts(value, "HTTP/")) {
        slice_split(&value, ' ');
        response->request->status = units_parse_count(slice_first(value, 3), &status) ? (long)status : 0;
    }
    struct slice name = slice_split(&value, ':');
    if (slice_is_any_case(name, "content-type"))
        response->is_stream = slice_is_any_case(slice_trim(slice_split(&value, ';')), "text/event-stream");
    else if (slice_is_any_case(name, "mcp-session-id") && slice_is(slice_of(response->request->method), "initialize"))
        keep_id(response, &response->link->session, slice_trim(value));
    response->received += size * count;
    return response->fault || response->received > MAX_RESPONSE_SIZE ? 0 : size * count;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *peer)
{
    (void)purpose;
    struct response *response = context;
    const struct mcp_server *server = response->link->server;
    struct in6_addr address;
    if (!server->secret_number || slice_starts(server->url, "https://") ||
        (address_of_socket(&peer->addr, &address) && address_is_loopback(&address)))
        return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    response->fault = "was not reached: a secret is sent only over HTTPS, or to loopback";
    return CURL_SOCKET_BAD;
}

static void put_header(struct buffer *headers, const char *prefix, const char *name, struct slice value)
{
    /* libcurl's way to send an empty one. */
    buffer_format(headers, value.length ? "%s%s: " : "%s%s;", prefix, name);
    buffer_append(headers, value);
    buffer_append_byte(headers, '\0');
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

static bool list_headers(const struct response *response, struct curl_slist **lines)
{
    const struct mcp_link *link = response->link;
    SCOPED_BUFFER struct buffer headers = {0};
    buffer_append(&headers, (struct slice){"Expect:", sizeof "Expect:"});
    put_header(&headers, "", "Content-Type", slice_of("application/json"));
    put_header(&headers, "", "Accept", slice_of("application/json, text/event-stream"));
    if (link->revision)
        put_header(&headers, "", "MCP-Protocol-Version", slice_of(link->revision));
    if (link->is_stateless && response->request->method)
        put_header(&headers, "", "Mcp-Method", slice_of(response->request->method));
    if (link->session.length)
        put_header(&headers, "", "Mcp-Session-Id", buffer_slice(&link->session));
    if (response->last_event_id.length)
        put_header(&headers, "", "Last-Event-ID", buffer_slice(&response->last_event_id));
    if (link->server->secret_number) {
        const struct secret *secret = &link->policy->secrets[link->server->secret_number - 1];
        bool is_bare =
            slice_is_any_case(secret->header, "authorization") && !slice_has(buffer_slice(&secret->value), ' ');
        buffer_format(&headers, "%s: %s%s", secret->header.data, is_bare ? "Bearer " : "", buffer_text(&secret->value));
        buffer_append_byte(&headers, '\0');
    }
    buffer_append(&headers, response->request->headers);
    for (struct slice rest = buffer_slice(&headers); rest.length && !headers.failed;) {
        struct curl_slist *longer = response->curl->slist_append(*lines, slice_split(&rest, '\0').data);
        if (!longer)
            return false;
        *lines = longer;
    }
    return !headers.failed;
}

static bool configure(struct response *response, CURL *easy, struct curl_slist *lines)
{
    const struct mcp_request *request = response->request;
#define SET(option, value) (response->curl->easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)
    return curl_configure(response->curl, easy) && SET(URL, response->link->server->url.data) &&
           SET(OPENSOCKETFUNCTION, open_socket) && SET(OPENSOCKETDATA, response) && SET(WRITEFUNCTION, on_body) &&
           SET(WRITEDATA, response) && SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, response) &&
           SET(HTTPHEADER, lines) &&
           /* libcurl sends a request again if a kept connection dies under it, though the server may have acted. */
           SET(FRESH_CONNECT, (long)request->has_effect) &&
           (strcmp(response->verb, "POST") != 0 ||
            (SET(POSTFIELDSIZE, (long)request->text.length) && SET(POSTFIELDS, request->text.data))) &&
           SET(CUSTOMREQUEST, response->verb);
#undef SET
}

static void perform(struct response *response);

/* A message that needs no answer, and whose failure changes nothing. */
static void tell(struct mcp_link *link, const struct curl *curl, const char *verb, struct slice text, struct wait wait)
{
    SCOPED_MCP_REQUEST request = {.wait = wait};
    __attribute__((cleanup(response_free))) struct response response = {link, &request, curl, verb};
    buffer_append(&request.text, text);
    if (!request.text.failed)
        perform(&response);
}

static enum wait_result drive(struct response *response, CURLM *multi)
{
    const struct curl *curl = response->curl;
    struct wait wait = response->request->wait;
    for (int running = 1; curl->multi_perform(multi, &running) == CURLM_OK;) {
        for (struct slice rest = buffer_slice(&response->replies); rest.length && !response->fault;)
            tell(response->link, curl, "POST", slice_split(&rest, '\0'), wait);
        buffer_clear(&response->replies);
        const CURLMsg *message = running ? NULL : curl->multi_info_read(multi, &running);
        /* A server need not end its stream after the answer. */
        if (message || response->request->answer) {
            response->outcome = message ? message->data.result : CURLE_OK;
            return WAIT_READY;
        }
        enum wait_result result = curl_await(curl, multi, wait);
        if (result != WAIT_READY)
            return result;
    }
    return WAIT_FAILED;
}

static void perform(struct response *response)
{
    const struct curl *curl = response->curl;
    struct curl_slist *lines = NULL;
    CURLM *multi = atomic_exchange(&response->link->connections, NULL);
    multi = multi ? multi : curl->multi_init();
    CURL *easy = curl->easy_init();
    response->outcome = CURLE_FAILED_INIT;
    response->is_stream = false;
    buffer_clear(&response->line);
    buffer_clear(&response->message);
    if (multi && easy && list_headers(response, &lines) && configure(response, easy, lines) &&
        curl->multi_add_handle(multi, easy) == CURLM_OK) {
        response->request->waited = drive(response, multi);
        curl->multi_remove_handle(multi, easy);
    }
    curl->easy_cleanup(easy);
    curl->slist_free_all(lines);
    curl->multi_cleanup(atomic_exchange(&response->link->connections, multi));
    if (!response->is_stream && response->outcome == CURLE_OK)
        take_message(response);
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
    /* Not libcurl's longer message, which would tell the guest of the URL. */
    if (response->outcome != CURLE_OK)
        return mcp_fail(link, error, "could not be reached: %s", response->curl->easy_strerror(response->outcome));
    if (status < 300)
        return request->is_notification || mcp_fail(link, error, "ended its response without an answer");
    mcp_fail(link, error, "answered with the status %ld", status);
    return status < 500 && with_hint(error, "url must be the server's Streamable HTTP endpoint itself, often /mcp; "
                                            "a redirect is not followed");
}

bool mcp_http_exchange(struct mcp_link *link, struct mcp_request *request, struct error *error)
{
    __attribute__((cleanup(response_free))) struct response response = {link, request, curl_load(error), "POST"};
    if (!response.curl)
        return false;
    perform(&response);
    bool has_lost_session = request->status == 404 && link->session.length;
    request->was_sent = !has_lost_session && response.outcome != CURLE_COULDNT_RESOLVE_HOST &&
                        response.outcome != CURLE_COULDNT_CONNECT;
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
        tell(link, response.curl, "POST", buffer_slice(&notice), (struct wait){clock_now() + PARTING_TIME, -1});
    }
    return false;
}

void mcp_http_close(struct mcp_link *link)
{
    struct error ignored;
    const struct curl *curl = curl_load(&ignored);
    if (curl && link->session.length)
        tell(link, curl, "DELETE", (struct slice){0}, (struct wait){clock_now() + PARTING_TIME, -1});
    if (curl)
        curl->multi_cleanup(link->connections);
}
