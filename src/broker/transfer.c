/* One HTTP request on libcurl: no proxy, no protocol but HTTP, no redirect, and every byte counted here. */

#include "broker/http.h"
#include "model/secrets/scrub.h"
#include "model/units.h"

#define MAX_HEADER_SIZE (256 * KILOBYTE)

static bool check_address(struct exchange *exchange, const struct in6_addr *address)
{
    struct host_call *call = exchange->call;
    const struct target *target = &exchange->target;
    if (!host_rules_allow_address(call->grants->hosts, target, address)) {
        fail(&call->error, ERROR_DENIED, "the request to %s:%u was refused: that is a loopback or private address",
             target->host, target->port);
        return with_hint(&call->error, "allow the address itself, as --allow-host ADDRESS:%u", target->port);
    }
    return !exchange->must_be_loopback || address_is_loopback(address) ||
           fail(&call->error, ERROR_DENIED, "the request to %s was refused: a secret is sent only over HTTPS",
                target->host);
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *peer)
{
    (void)purpose;
    struct exchange *exchange = context;
    struct host_call *call = exchange->call;
    struct in6_addr address;
    if (!address_of_socket(&peer->addr, &address) || !check_address(exchange, &address))
        return CURL_SOCKET_BAD;
    /* A name may have several addresses, and this one is allowed. */
    call->error = (struct error){0};
    return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

/* libcurl sends a request again if a kept connection dies under it, whatever its method. */
static int before_sending(void *context, const char *peer, const char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    struct exchange *exchange = context;
    if (exchange->was_sent && exchange->has_effect) {
        fail(&exchange->call->error, ERROR_TASK,
             "the request to %s failed: the connection closed with no answer, and the host may have acted on it",
             exchange->target.host);
        return CURL_PREREQFUNC_ABORT;
    }
    exchange->was_sent = true;
    return CURL_PREREQFUNC_OK;
}

static bool count_received(struct exchange *exchange, size_t count)
{
    struct broker *broker = exchange->call->broker;
    struct error *error = &exchange->call->error;
    uint64_t limit = broker->request->limits.max_received;
    if (atomic_fetch_add(&broker->session->received, count) + count > limit) {
        fail(error, ERROR_DENIED, "the response from %s was refused: %s has received its limit of %s",
             exchange->target.host, broker_spender(broker->session), units_show_size(limit).text);
        return with_hint(error, "raise the limit with --max-received");
    }
    uint64_t most = MAX_VALUE_SIZE + (exchange->range.is_widened ? 2 * exchange->range.margin : 0);
    if (exchange->response.length + count > most || exchange->response_headers.length > MAX_HEADER_SIZE) {
        fail(error, ERROR_DENIED, "the response from %s was refused: it is larger than the limit of 16 MB",
             exchange->target.host);
        return with_hint(error, "ask for it in parts, with a Range header");
    }
    return true;
}

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    if (!count_received(exchange, size * count))
        return 0;
    buffer_append(&exchange->response, (struct slice){bytes, size * count});
    return exchange->response.failed ? 0 : size * count;
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    /* At once, before anything cuts or encodes it, and so that no redirect can put a secret in a URL. */
    SCOPED_BUFFER struct buffer scrubbed = {0};
    buffer_append(&scrubbed, (struct slice){bytes, size * count});
    scrub_bytes(exchange->call->broker->policy, &scrubbed);
    if (scrubbed.failed)
        return 0;
    struct slice line = slice_trim(buffer_slice(&scrubbed));
    if (slice_starts(line, "HTTP/")) {
        slice_split(&line, ' ');
        slice_split(&line, ' ');
        buffer_clear(&exchange->reason);
        buffer_append(&exchange->reason, line);
        buffer_clear(&exchange->response_headers);
    } else if (slice_has(line, ':')) {
        frame_put_bytes(&exchange->response_headers, slice_split(&line, ':'));
        frame_put_bytes(&exchange->response_headers, slice_trim(line));
    }
    return count_received(exchange, size * count) ? size * count : 0;
}

static bool configure(struct exchange *exchange, CURL *easy, struct curl_slist *lines, char *problem)
{
    bool is_head = strcmp(exchange->method, "HEAD") == 0;
    bool has_body = !is_head && (exchange->body.length || exchange->method[0] == 'P');
#define SET(option, value) (exchange->curl->easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)
    return SET(CURLU, exchange->url) && curl_configure(exchange->curl, easy) && SET(OPENSOCKETFUNCTION, open_socket) &&
           SET(OPENSOCKETDATA, exchange) && SET(PREREQFUNCTION, before_sending) && SET(PREREQDATA, exchange) &&
           SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, exchange) && SET(HEADERFUNCTION, on_header) &&
           SET(HEADERDATA, exchange) && SET(HTTPHEADER, lines) && SET(ERRORBUFFER, problem) &&
           (!is_head || SET(NOBODY, 1L)) &&
           (!has_body || (SET(POSTFIELDSIZE, (long)exchange->body.length) &&
                          SET(POSTFIELDS, exchange->body.length ? exchange->body.data : ""))) &&
           SET(CUSTOMREQUEST, exchange->method);
#undef SET
}

static enum wait_result drive(const struct exchange *exchange, CURLM *multi, CURLcode *outcome)
{
    const struct curl *curl = exchange->curl;
    for (int running = 1; curl->multi_perform(multi, &running) == CURLM_OK;) {
        const CURLMsg *message = running ? NULL : curl->multi_info_read(multi, &running);
        if (message) {
            *outcome = message->data.result;
            return WAIT_READY;
        }
        enum wait_result result = curl_await(curl, multi, exchange->wait);
        if (result != WAIT_READY)
            return result;
    }
    return WAIT_FAILED;
}

/* A kept connection does not pass open_socket() again. So one is kept only where nothing is left for that to decide:
 * to an address, which is checked for each request, or to a name when no entry allows a private address. */
static bool may_keep_connection(const struct exchange *exchange, bool is_address)
{
    const struct host_rules *hosts = exchange->call->grants->hosts;
    bool is_public = !exchange->must_be_loopback;
    for (size_t i = 0; i < hosts->count; i++)
        is_public &= host_rule_is_public(&hosts->items[i]);
    return is_address || is_public;
}

bool transfer_perform(struct exchange *exchange, struct curl_slist *lines)
{
    const struct curl *curl = exchange->curl;
    struct host_call *call = exchange->call;
    char problem[CURL_ERROR_SIZE] = "";
    struct in6_addr address;
    bool is_address = address_parse(exchange->target.host, &address);
    if (is_address && !check_address(exchange, &address))
        return false;
    bool keeps = may_keep_connection(exchange, is_address);
    CURLM *multi = keeps ? atomic_exchange(&call->broker->session->connections, NULL) : NULL;
    multi = multi ? multi : curl->multi_init();
    CURL *easy = curl->easy_init();
    CURLcode outcome = CURLE_FAILED_INIT;
    enum wait_result result = WAIT_READY;
    if (multi && easy && configure(exchange, easy, lines, problem) && curl->multi_add_handle(multi, easy) == CURLM_OK) {
        result = drive(exchange, multi, &outcome);
        curl->easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &exchange->status);
        curl->multi_remove_handle(multi, easy);
    }
    curl->easy_cleanup(easy);
    curl->multi_cleanup(keeps ? atomic_exchange(&call->broker->session->connections, multi) : multi);

    if (result == WAIT_READY && outcome == CURLE_OK) {
        call->error = (struct error){0};
        return true;
    }
    if (call->error.type)
        return false;
    call->error_kind = result == WAIT_DEADLINE ? "timeout" : "network";
    const char *cause = result == WAIT_DEADLINE ? "timed out"
                        : result != WAIT_READY  ? "it was stopped"
                        : *problem              ? problem
                                                : curl->easy_strerror(outcome);
    return fail(&call->error, ERROR_TASK, "the request to %s failed: %s", exchange->target.host, cause);
}

void http_close(struct broker_session *session)
{
    struct error error;
    CURLM *multi = atomic_exchange(&session->connections, NULL);
    const struct curl *curl = multi ? curl_load(&error) : NULL;
    if (curl)
        curl->multi_cleanup(multi);
}
