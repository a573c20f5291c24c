#include "broker/http.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "broker/archive.h"
#include "model/request/purity.h"
#include "model/secrets/scrub.h"
#include "model/units.h"

#define MAX_REDIRECTS 20
#define MAX_URL_LENGTH (64 * KILOBYTE)
#define TOKEN_MARKS "!#$%&'*+-.^_`|~"

/* These are the host's to set. Each could reach another site, or another method, than the one that was checked. */
#define RESERVED_HEADERS                                                                                               \
    "host content-length transfer-encoding connection keep-alive upgrade te trailer expect accept-encoding "           \
    "proxy-authorization proxy-connection x-http-method x-http-method-override x-method-override x-original-url "      \
    "x-rewrite-url"

static bool is_one_of(struct slice name, const char *names)
{
    for (struct slice rest = slice_of(names); rest.length;) {
        struct slice other = slice_split(&rest, ' ');
        if (other.length == name.length && strncasecmp(other.data, name.data, name.length) == 0)
            return true;
    }
    return false;
}

struct slice http_header(const struct buffer *headers, const char *name)
{
    for (struct frame list = {.rest = buffer_slice(headers)}; list.rest.length && !list.broken;) {
        bool is_it = slice_is_any_case(frame_take_bytes(&list), name);
        struct slice value = frame_take_bytes(&list);
        if (is_it)
            return value;
    }
    return (struct slice){0};
}

static bool url_part(const struct exchange *exchange, CURLUPart part, struct buffer *out)
{
    char *text = NULL;
    buffer_clear(out);
    if (exchange->curl->url_get(exchange->url, part, &text, part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0) ==
        CURLUE_OK)
        buffer_append_text(out, text);
    exchange->curl->free(text);
    return out->length && !out->failed;
}

/* Goes to `url`, which may be relative to the last. The one parse serves both the checks and the transfer. */
static bool aim(struct exchange *exchange, struct slice url, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    struct target *target = &exchange->target;
    uint64_t port = 0;
    for (size_t i = 0; i < smaller(url.length, MAX_URL_LENGTH); i++)
        buffer_format(&text, (uint8_t)url.data[i] <= ' ' || (uint8_t)url.data[i] >= 0x7F ? "%%%02X" : "%c",
                      (uint8_t)url.data[i]);
    if (!exchange->url)
        exchange->url = exchange->curl->url();
    exchange->call->error_kind = "network";
    if (!exchange->url || text.failed || url.length == 0 || url.length > MAX_URL_LENGTH ||
        exchange->curl->url_set(exchange->url, CURLUPART_URL, text.data, CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK ||
        !url_part(exchange, CURLUPART_SCHEME, &text))
        return fail(error, ERROR_TASK, "\"%.*s\" is not a URL", SHOWN(url));
    *target =
        (struct target){exchange->method, slice_is_any_case(buffer_slice(&text), "https") ? SCHEME_HTTPS : SCHEME_HTTP};
    if (target->scheme == SCHEME_HTTP && !slice_is_any_case(buffer_slice(&text), "http"))
        return fail(error, ERROR_DENIED, "the request to %.*s was refused: only http and https are served", SHOWN(url));
    if (!url_part(exchange, CURLUPART_HOST, &text) || !host_copy(buffer_slice(&text), target->host) ||
        !url_part(exchange, CURLUPART_PORT, &text) || !units_parse_count(buffer_slice(&text), &port) || port == 0 ||
        !url_part(exchange, CURLUPART_PATH, &exchange->path) || !url_part(exchange, CURLUPART_URL, &exchange->address))
        return fail(error, ERROR_TASK, "\"%.*s\" has no host that can be used", SHOWN(url));
    target->port = (uint16_t)port;
    target->path = exchange->path.data;
    return true;
}

/* As an entry would name it, with no user, password or query, since those may hold secrets. */
static void describe(const struct target *target, bool with_path, struct buffer *out)
{
    if (with_path)
        buffer_append_text(out, target->scheme == SCHEME_HTTPS ? "https://" : "http://");
    buffer_append_text(out, target->host);
    if (target->port != (target->scheme == SCHEME_HTTPS ? 443 : 80))
        buffer_format(out, ":%u", target->port);
    buffer_append(out, slice_first(slice_of(with_path ? target->path : ""), 200));
}

static bool authorize(struct exchange *exchange, const char *shown, struct error *error)
{
    if (exchange->call->broker->request->pure) {
        fail(error, ERROR_DENIED, "pure code cannot use the network: %s %s", exchange->method, shown);
        return with_hint(error, PURE_HINT);
    }
    if (host_rules_allow(exchange->call->grants->hosts, &exchange->target))
        return true;
    SCOPED_BUFFER struct buffer host = {0};
    describe(&exchange->target, false, &host);
    fail(error, ERROR_DENIED, "%s%s %s was refused: it is not among the allowed hosts",
         exchange->was_redirected ? "the redirect to " : "", exchange->method, shown);
    bool is_task = exchange->call->grants->hosts != &exchange->call->broker->request->hosts;
    return with_hint(error, "allow it with --allow-host %s%s", buffer_text(&host),
                     is_task ? ", and in the task's own allowed_hosts" : "");
}

/* Swaps a placeholder for its secret, in that secret's header and for its hosts. After a redirect, a header that
 * would be refused is dropped. */
static bool put_secrets(struct exchange *exchange, struct slice name, struct buffer *value, bool *dropped,
                        struct error *error)
{
    const struct policy *policy = exchange->call->broker->policy;
    for (size_t i = 0; i < policy->secret_count && value->length; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (!memmem(value->data, value->length, secret->placeholder.data, secret->placeholder.length))
            continue;
        bool is_its_header = slice_is_any_case(name, secret->header.data);
        if (is_its_header && exchange->call->grants->secrets >> i & 1 &&
            host_rules_allow(&secret->hosts, &exchange->target)) {
            exchange->must_be_loopback |= exchange->target.scheme != SCHEME_HTTPS;
            text_replace(value, buffer_slice(&secret->placeholder), buffer_slice(&secret->value));
        } else if (is_its_header && !(*dropped = exchange->was_redirected)) {
            fail(error, ERROR_DENIED, "the secret %.*s may not be sent to %s from here", SHOWN(secret->name),
                 exchange->target.host);
            return with_hint(
                error, "the policy must list the host for the secret, and a task must ask for it in env_variables");
        }
    }
    return true;
}

static bool add_line(const struct curl *curl, struct curl_slist **lines, const char *line)
{
    struct curl_slist *longer = curl->slist_append(*lines, line);
    *lines = longer ? longer : *lines;
    return longer;
}

static bool write_headers(struct exchange *exchange, struct curl_slist **lines, uint64_t *size, struct error *error)
{
    for (struct frame list = {.rest = buffer_slice(&exchange->headers)}; list.rest.length && !list.broken;) {
        struct slice name = frame_take_bytes(&list);
        SCOPED_BUFFER struct buffer value = {0};
        SCOPED_BUFFER struct buffer line = {0};
        bool dropped = is_one_of(name, RESERVED_HEADERS);
        buffer_append(&value, slice_trim(frame_take_bytes(&list)));
        if (!text_is_made_of(name, TOKEN_MARKS) || strcspn(buffer_text(&value), "\r\n") != value.length)
            return fail(error, ERROR_TASK, "the header \"%.*s\" has a character that a header cannot have",
                        SHOWN(name));
        *size += name.length + value.length + 4;
        dropped = dropped || !range_widen(exchange, name, &value);
        if (!dropped && !put_secrets(exchange, name, &value, &dropped, error))
            return false;
        buffer_format(&line, value.length ? "%.*s: %s" : "%.*s;%s", (int)name.length, name.data, buffer_text(&value));
        if (!dropped && (line.failed || value.failed || !add_line(exchange->curl, lines, line.data)))
            return fail_no_memory(error);
    }
    if (exchange->range.is_widened && !add_line(exchange->curl, lines, "Accept-Encoding: identity"))
        return fail_no_memory(error);
    /* These stop libcurl from adding its own. */
    return (add_line(exchange->curl, lines, "Expect:") && (http_header(&exchange->headers, "content-type").data ||
                                                           add_line(exchange->curl, lines, "Content-Type:"))) ||
           fail_no_memory(error);
}

/* Requests are spaced evenly, but for a tenth of a second's worth at once. */
static bool take_turn(struct exchange *exchange, uint64_t size, const char *shown, struct error *error)
{
    struct broker *broker = exchange->call->broker;
    const struct limits *limits = &broker->request->limits;
    if (atomic_fetch_add(&broker->session->requests, 1) >= limits->max_requests) {
        atomic_fetch_sub(&broker->session->requests, 1);
        fail(error, ERROR_DENIED, "%s was refused: %s has made its limit of %" PRIu64 " requests", shown,
             broker_spender(broker->session), limits->max_requests);
        return with_hint(error, "raise the limit with --max-requests");
    }
    if (atomic_fetch_add(&broker->session->sent, size) + size > limits->max_sent) {
        atomic_fetch_sub(&broker->session->sent, size);
        fail(error, ERROR_DENIED, "%s was refused: %s would pass its limit of %s sent", shown,
             broker_spender(broker->session), units_show_size(limits->max_sent).text);
        return with_hint(error, "raise the limit with --max-sent");
    }
    uint64_t spacing = SECOND / limits->requests_per_second;
    uint64_t burst = larger(100 * MILLISECOND, spacing) - spacing;
    uint64_t seen = atomic_load(&broker->session->next_request_time);
    uint64_t turn = 0;
    do
        turn = larger(seen, clock_now() - burst);
    while (!atomic_compare_exchange_weak(&broker->session->next_request_time, &seen, turn + spacing));
    if (wait_for(-1, 0, (struct wait){smaller(turn, exchange->wait.deadline), exchange->wait.cancel}) ==
            WAIT_DEADLINE &&
        clock_now() < exchange->wait.deadline)
        return true;
    exchange->call->error_kind = "timeout";
    return fail(error, ERROR_TASK, "%s timed out waiting for its turn", shown);
}

static bool hop(struct exchange *exchange, struct slice url)
{
    struct host_call *call = exchange->call;
    SCOPED_BUFFER struct buffer shown = {0};
    SCOPED_BUFFER struct buffer members = {0};
    struct curl_slist *lines = NULL;
    bool done = aim(exchange, url, &call->error);
    if (done)
        describe(&exchange->target, true, &shown);
    uint64_t size = exchange->address.length + exchange->body.length;
    exchange->must_be_loopback = exchange->was_sent = false;
    exchange->has_effect = !is_one_of(slice_of(exchange->method), "GET HEAD");
    exchange->status = 0;
    buffer_clear(&exchange->response);
    range_begin(exchange);
    done = done && authorize(exchange, buffer_text(&shown), &call->error) &&
           write_headers(exchange, &lines, &size, &call->error) &&
           take_turn(exchange, size, buffer_text(&shown), &call->error);
    call->has_sent |= done;
    call->had_effect |= done && exchange->has_effect;
    done = done && transfer_perform(exchange, lines) &&
           (!exchange->range.margin || archive_check(call->broker->policy, buffer_slice(&exchange->response),
                                                     exchange->range.margin, exchange->wait, &call->error));
    exchange->curl->slist_free_all(lines);

    buffer_format(&members, "\"method\":\"%s\"", exchange->method);
    if (done)
        buffer_format(&members, ",\"status\":%ld,\"sent\":%" PRIu64 ",\"received\":%zu", exchange->status, size,
                      exchange->response.length);
    host_call_record(call, "http", "url", buffer_slice(&shown), buffer_slice(&members));
    call->began = clock_now();
    return done;
}

void http_drop_headers(struct buffer *headers, const char *names)
{
    struct buffer kept = {.failed = headers->failed};
    for (struct frame list = {.rest = buffer_slice(headers)}; list.rest.length && !list.broken;) {
        struct slice name = frame_take_bytes(&list);
        struct slice value = frame_take_bytes(&list);
        if (!is_one_of(name, names)) {
            frame_put_bytes(&kept, name);
            frame_put_bytes(&kept, value);
        }
    }
    buffer_free(headers);
    *headers = kept;
}

/* Changes the request as a browser would, and sets `next` to the whole URL. */
static bool prepare_redirect(struct exchange *exchange, struct slice location, struct buffer *next)
{
    struct target from = exchange->target;
    if (exchange->status == 303 ? strcmp(exchange->method, "HEAD") != 0
                                : exchange->status <= 302 && strcmp(exchange->method, "POST") == 0) {
        snprintf(exchange->method, sizeof exchange->method, "GET");
        exchange->body = (struct slice){0};
        http_drop_headers(&exchange->headers, "content-type content-encoding content-language content-location");
    }
    exchange->was_redirected = true;
    if (!aim(exchange, location, &exchange->call->error)) {
        host_call_record(exchange->call, "http", "url", (struct slice){0}, (struct slice){0});
        return false;
    }
    if (from.scheme != exchange->target.scheme || from.port != exchange->target.port ||
        strcmp(from.host, exchange->target.host) != 0)
        http_drop_headers(&exchange->headers, "authorization cookie x-api-key api-key x-auth-token");
    buffer_clear(next);
    buffer_append(next, buffer_slice(&exchange->address));
    return true;
}

static bool is_redirect(const struct exchange *exchange, struct slice location)
{
    long status = exchange->status;
    return exchange->follows_redirects && location.length &&
           ((status >= 301 && status <= 303) || status == 307 || status == 308);
}

/* Once, and only where that is harmless. */
static bool ask_for_whole(struct exchange *exchange, struct buffer *next)
{
    struct host_call *call = exchange->call;
    if (exchange->has_effect || !exchange->range.was_sent) {
        fail(&call->error, ERROR_TASK, "%s answered with a part that cannot be checked for a piece of a secret",
             exchange->target.host);
        return with_hint(&call->error, "ask for the whole, or for one range of bytes in the Range header of a GET");
    }
    exchange->range.is_left_out = true;
    buffer_clear(next);
    buffer_append(next, buffer_slice(&exchange->address));
    return true;
}

bool http_exchange(struct exchange *exchange, struct slice url)
{
    struct host_call *call = exchange->call;
    SCOPED_BUFFER struct buffer next = {0};
    exchange->curl = curl_load(&call->error);
    for (int hops = 0; exchange->curl && hop(exchange, hops ? buffer_slice(&next) : url); hops++) {
        struct slice location = http_header(&exchange->response_headers, "location");
        if (is_redirect(exchange, location)) {
            if (hops >= MAX_REDIRECTS)
                return fail(&call->error, ERROR_TASK, "the request was redirected more than %d times", MAX_REDIRECTS);
            if (!prepare_redirect(exchange, location, &next))
                return false;
            continue;
        }
        enum range_verdict verdict = range_cut(exchange);
        if (verdict == RANGE_NONE)
            scrub_bytes(call->broker->policy, &exchange->response);
        if (verdict != RANGE_UNCHECKED)
            return !exchange->response.failed || fail_no_memory(&call->error);
        if (!ask_for_whole(exchange, &next))
            return false;
    }
    return false;
}

void exchange_free(struct exchange *exchange)
{
    if (exchange->url)
        exchange->curl->url_cleanup(exchange->url);
    buffer_free(&exchange->headers);
    buffer_free(&exchange->path);
    buffer_free(&exchange->address);
    buffer_free(&exchange->reason);
    buffer_free(&exchange->response_headers);
    buffer_free(&exchange->response);
}

bool http_would_allow(const struct exchange *exchange, struct slice url)
{
    __attribute__((cleanup(exchange_free))) struct exchange trial = {exchange->call, exchange->curl, .method = "GET"};
    struct error error;
    return aim(&trial, url, &error) && host_rules_allow(exchange->call->grants->hosts, &trial.target);
}

static bool read_request(struct exchange *exchange, yyjson_val *head, struct error *error)
{
    struct slice method = json_member(head, "method");
    if (!text_is_made_of(method, "-") || method.length >= sizeof exchange->method ||
        is_one_of(method, "CONNECT TRACE TRACK"))
        return fail(error, ERROR_TASK, "\"%.*s\" is not a method that can be used", SHOWN(method));
    for (size_t i = 0; i < method.length; i++)
        exchange->method[i] = (char)(method.data[i] >= 'a' ? method.data[i] - 32 : method.data[i]);
    yyjson_arr_iter headers = yyjson_arr_iter_with(yyjson_obj_get(head, "headers"));
    for (yyjson_val *pair = NULL; (pair = yyjson_arr_iter_next(&headers));) {
        frame_put_bytes(&exchange->headers, json_text(yyjson_arr_get(pair, 0)));
        frame_put_bytes(&exchange->headers, json_text(yyjson_arr_get(pair, 1)));
    }
    uint64_t milliseconds = 0;
    if (units_parse_count(json_word(yyjson_obj_get(head, "timeout_ms")), &milliseconds))
        exchange->wait.deadline =
            smaller(exchange->wait.deadline, clock_now() + smaller(milliseconds, UINT32_MAX) * MILLISECOND);
    exchange->follows_redirects = yyjson_is_true(yyjson_obj_get(head, "follow"));
    return !exchange->headers.failed || fail_no_memory(error);
}

static void write_response(struct exchange *exchange, struct buffer *out)
{
    /* The body has been decoded, and may have been scrubbed. */
    if (strcmp(exchange->method, "HEAD") != 0) {
        http_drop_headers(&exchange->response_headers, "content-encoding content-length transfer-encoding");
        SCOPED_BUFFER struct buffer length = {0};
        buffer_append_number(&length, exchange->response.length);
        frame_put_bytes(&exchange->response_headers, slice_of("Content-Length"));
        frame_put_bytes(&exchange->response_headers, buffer_slice(&length));
    }
    buffer_format(out, "\"status\":%ld,\"redirected\":%s,\"url\":", exchange->status,
                  exchange->was_redirected ? "true" : "false");
    json_write_string(out, buffer_slice(&exchange->address));
    json_next(out, "reason");
    json_write_string(out, buffer_slice(&exchange->reason));
    buffer_append_text(out, ",\"headers\":[");
    for (struct frame list = {.rest = buffer_slice(&exchange->response_headers)}; list.rest.length && !list.broken;) {
        json_next(out, NULL);
        buffer_append_byte(out, '[');
        json_write_string(out, frame_take_bytes(&list));
        buffer_append_byte(out, ',');
        json_write_string(out, frame_take_bytes(&list));
        buffer_append_byte(out, ']');
    }
    buffer_append_byte(out, ']');
}

void http_serve(struct host_call *call)
{
    __attribute__((cleanup(exchange_free))) struct exchange exchange = {call, .wait = call->wait,
                                                                        .body = buffer_slice(&call->body)};
    call->error_kind = "network";
    if (!read_request(&exchange, call->head, &call->error) || !http_exchange(&exchange, json_member(call->head, "url")))
        return;
    write_response(&exchange, &call->reply);
    call->reply_body = exchange.response;
    exchange.response = (struct buffer){0};
}
