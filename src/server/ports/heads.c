#include "server/ports/heads.h"

#include "authority/sign_in.h"
#include "authority/token.h"
#include "supervisor/sandbox/ports.h"

#define CREDENTIAL_DIGITS 64

static bool is_credential_at(struct slice text, const char *prefix)
{
    if (!slice_starts(text, prefix))
        return false;
    struct slice digits = slice_first(slice_after(text, strlen(prefix)), CREDENTIAL_DIGITS);
    return hex_decode(digits, (uint8_t[CREDENTIAL_DIGITS / 2]){0}, CREDENTIAL_DIGITS / 2);
}

bool head_shows_credential(struct slice text)
{
    for (; text.length > CREDENTIAL_DIGITS; text = slice_after(text, 1))
        if (is_credential_at(text, TOKEN_PREFIX) || is_credential_at(text, SESSION_PREFIX) ||
            is_credential_at(text, PORT_KEY_PREFIX))
            return true;
    return false;
}

struct slice head_take_key(struct slice target, struct buffer *rest)
{
    struct slice key = {0};
    buffer_append(rest, slice_split(&target, '?'));
    for (char separator = '?'; target.length;) {
        struct slice pair = slice_split(&target, '&');
        if (slice_starts(pair, KEY_NAME "=")) {
            key = slice_after(pair, strlen(KEY_NAME "="));
            continue;
        }
        buffer_append_byte(rest, separator);
        buffer_append(rest, pair);
        separator = '&';
    }
    return key;
}

bool head_asks_for_websocket(const struct incoming *request)
{
    return request->wants_upgrade && incoming_method_is(request, "GET") &&
           slice_is_any_case(incoming_header(request, "Upgrade"), "websocket");
}

static bool is_among(struct slice name, const char *names)
{
    for (struct slice rest = slice_of(names); rest.length;) {
        struct slice each = slice_split(&rest, ' ');
        if (each.length == name.length && strncasecmp(each.data, name.data, name.length) == 0)
            return true;
    }
    return false;
}

static void put_header(struct buffer *out, struct slice name, struct slice value)
{
    buffer_format(out, "%.*s: %.*s\r\n", (int)name.length, name.data, (int)value.length, value.data);
}

static void put_cookies(struct buffer *out, struct slice cookies)
{
    SCOPED_BUFFER struct buffer kept = {0};
    while (cookies.length) {
        struct slice cookie = slice_trim(slice_split(&cookies, ';'));
        if (!cookie.length || head_shows_credential(cookie))
            continue;
        buffer_append_text(&kept, kept.length ? "; " : "");
        buffer_append(&kept, cookie);
    }
    if (kept.length)
        put_header(out, slice_of("Cookie"), buffer_slice(&kept));
    out->failed |= kept.failed;
}

#define HOP_BY_HOP "Connection Keep-Alive Proxy-Connection Upgrade"
#define CLOSE "Connection: close\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

void head_write_request(struct buffer *out, const struct incoming *request)
{
    buffer_format(out, "%s %s HTTP/1.%d\r\n", request->method, buffer_text(&request->target), request->is_http_1_1);
    for (struct slice rest = buffer_slice(&request->headers); rest.length;) {
        struct slice name = slice_split(&rest, '\0');
        struct slice value = slice_trim(slice_split(&rest, '\0'));
        if (slice_is_any_case(name, "Cookie"))
            put_cookies(out, value);
        else if (!is_among(name, HOP_BY_HOP " Proxy-Authorization " KEY_HEADER) && !head_shows_credential(name) &&
                 !head_shows_credential(value))
            put_header(out, name, value);
    }
    buffer_append_text(out, head_asks_for_websocket(request) ? UPGRADE : CLOSE);
}

static bool is_for_client(struct slice name, struct slice value)
{
    if (slice_is_any_case(name, "Set-Cookie"))
        return !memmem(value.data, value.length, KEY_NAME, strlen(KEY_NAME));
    if (slice_is_any_case(slice_first(name, strlen("X-Accel-")), "X-Accel-"))
        return slice_is_any_case(name, "X-Accel-Buffering");
    return !is_among(name, HOP_BY_HOP " Alt-Svc Clear-Site-Data X-Sendfile");
}

void head_write_response(struct buffer *out, const struct incoming *response)
{
    message_write_status(out, response->status);
    for (struct slice rest = buffer_slice(&response->headers); rest.length;) {
        struct slice name = slice_split(&rest, '\0');
        struct slice value = slice_trim(slice_split(&rest, '\0'));
        if (is_for_client(name, value))
            put_header(out, name, value);
    }
    /* A shared cache would serve it without the key. A proxy that kept the connection would take whatever else the
     * guest sent for the answer to its next request, which might be for the console. */
    buffer_append_text(out, response->status == HTTP_STATUS_SWITCHING_PROTOCOLS ? UPGRADE
                            : response->status < HTTP_STATUS_OK                 ? "\r\n"
                                                                                : "Cache-Control: private\r\n" CLOSE);
}
