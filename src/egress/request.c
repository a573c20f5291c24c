/* A request's head is written afresh from what was checked. */
#include "base/text.h"
#include "egress/exchange.h"
#include "egress/rules.h"

#define TOKEN_MARKS "!#$%&'*+-.^_`|~"

/* These are the helper's to set. Each could reach another site, or another method, than the one that was checked. */
#define RESERVED_HEADERS                                                                                               \
    "host content-length transfer-encoding connection keep-alive upgrade te trailer expect http2-settings "            \
    "proxy-authorization proxy-connection x-http-method x-http-method-override x-method-override x-original-url "      \
    "x-rewrite-url"

/* An echo could not be found in what is compressed. */
#define COMPRESSING_HEADERS "accept-encoding sec-websocket-extensions"

static bool reads_body(const struct exchange *exchange)
{
    return exchange->asked.wants_decoded ||
           session_scrubbed(exchange->connection->session, exchange->asked.url.scheme)->secret_count;
}

/* Servers in the manner of CGI take an underscore for a hyphen. */
static bool is_reserved(struct slice name)
{
    char plain[32];
    for (size_t i = 0; i < smaller(name.length, sizeof plain); i++)
        plain[i] = (char)(name.data[i] == '_' ? '-' : name.data[i]);
    return name.length <= sizeof plain && name_is_among((struct slice){plain, name.length}, RESERVED_HEADERS);
}

/* After a redirect, a header that would be refused is dropped. */
static bool write_header(struct exchange *exchange, struct header header, struct buffer *value, struct buffer *out)
{
    const struct asked *asked = &exchange->asked;
    buffer_truncate(value, 0);
    buffer_append(value, slice_trim(header.value));
    if (!text_is_made_of(header.name, TOKEN_MARKS) || strcspn(buffer_text(value), "\r\n") != value->length)
        return fail(&exchange->error, ERROR_TASK, "the header \"%.*s\" has a character that a header cannot have",
                    SHOWN(header.name));
    if (is_reserved(header.name) || trail_forbids(&asked->trail, header) ||
        (reads_body(exchange) && name_is_among(header.name, COMPRESSING_HEADERS)) ||
        !range_widen(&exchange->range, asked->method, header.name, value))
        return true;
    struct error refusal;
    enum secret_use use = rules_put_secrets(exchange->connection, header.name, value, &refusal);
    if (use == SECRET_REFUSED && !asked->trail.was_redirected) {
        exchange->error = refusal;
        return false;
    }
    exchange->has_bare_secret |= use == SECRET_PUT && asked->url.scheme != SCHEME_HTTPS;
    if (use != SECRET_REFUSED)
        header_write(out, header.name, buffer_slice(value));
    return true;
}

static bool write_credentials(struct exchange *exchange, struct buffer *value, struct buffer *out)
{
    const struct asked *asked = &exchange->asked;
    SCOPED_BUFFER struct buffer basic = {0};
    if (!asked->url.credentials.length || headers_find(buffer_slice(&asked->headers), "authorization").data)
        return true;
    buffer_append_text(&basic, "Basic ");
    base64_encode(&basic, buffer_slice(&asked->url.credentials));
    return write_header(exchange, (struct header){slice_of("Authorization"), buffer_slice(&basic)}, value, out);
}

bool request_is_last(const struct asked *asked)
{
    return asked->length && !name_is_among(slice_of(asked->method), "POST PUT PATCH");
}

static void write_own_headers(const struct exchange *exchange, struct buffer *out)
{
    const struct asked *asked = &exchange->asked;
    struct slice accepted = headers_find(buffer_slice(&asked->headers), "accept-encoding");
    bool takes_gzip = asked->wants_decoded || (accepted.length && memmem(accepted.data, accepted.length, "gzip", 4));
    if (reads_body(exchange))
        header_write(out, slice_of("Accept-Encoding"),
                     slice_of(takes_gzip && !exchange->range.is_widened ? "gzip" : "identity"));
    if (asked->wants_websocket)
        buffer_append_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    if (request_is_last(asked))
        buffer_append_text(out, "Connection: close\r\n");
    if (asked->has_body && asked->length == UNKNOWN_LENGTH) {
        buffer_append_text(out, "Transfer-Encoding: chunked\r\n");
    } else if (asked->has_body) {
        buffer_append_text(out, "Content-Length: ");
        buffer_append_number(out, asked->length);
        buffer_append_text(out, "\r\n");
    }
}

bool request_write_head(struct exchange *exchange, struct buffer *out, uint64_t *size)
{
    const struct asked *asked = &exchange->asked;
    __attribute__((cleanup(buffer_wipe))) struct buffer value = {0};
    struct header header;
    exchange->has_bare_secret = asked->has_secret && asked->url.scheme != SCHEME_HTTPS;
    buffer_append_text(out, "Host: ");
    url_write_authority(out, &asked->url);
    buffer_append_text(out, "\r\n");
    /* What the guest wrote is counted, so that the count tells nothing of a secret's length. */
    *size = out->length + asked->url.target.length + asked->url.credentials.length;
    EACH_HEADER (header, buffer_slice(&asked->headers)) {
        *size += header.name.length + header.value.length + strlen(": \r\n");
        if (!write_header(exchange, header, &value, out))
            return false;
    }
    if (!write_credentials(exchange, &value, out))
        return false;
    write_own_headers(exchange, out);
    buffer_append_text(out, "\r\n");
    return (!out->failed && !value.failed && !asked->headers.failed) || fail_no_memory(&exchange->error);
}
