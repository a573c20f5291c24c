#include "egress/url.h"

#include <event2/http.h>

#define MAX_URL_LENGTH (64 * KILOBYTE)

static void free_uri(struct evhttp_uri **uri)
{
    if (*uri)
        evhttp_uri_free(*uri);
}

static uint16_t usual_port(enum scheme scheme)
{
    return scheme == SCHEME_HTTPS ? 443 : 80;
}

void url_decode(struct buffer *out, struct slice text)
{
    SCOPED_BUFFER struct buffer copy = {0};
    size_t length = 0;
    buffer_append(&copy, text);
    SCOPED_FREE char *decoded = evhttp_uridecode(buffer_text(&copy), 0, &length);
    out->failed |= !decoded || copy.failed;
    buffer_append(out, (struct slice){decoded, decoded ? length : 0});
}

/* Appends a path that starts with a slash, without its "." and ".." segments. */
static void append_plain_path(struct buffer *out, struct slice path)
{
    for (bool has_more = true; has_more;) {
        path = slice_after(path, 1);
        struct slice rest = path;
        struct slice segment = slice_split(&rest, '/');
        path = slice_after(path, segment.length);
        has_more = path.length;
        if (slice_is(segment, "..") && out->length)
            buffer_truncate(out, out->length - slice_after_last(buffer_slice(out), '/').length - 1);
        bool is_step = slice_is(segment, "..") || slice_is(segment, ".");
        if (!is_step || !has_more)
            buffer_append_byte(out, '/');
        if (!is_step)
            buffer_append(out, segment);
    }
}

/* `base` is NULL unless the reference has no host of its own. */
static void read_target(struct url *url, const struct evhttp_uri *uri, const struct url *base)
{
    SCOPED_BUFFER struct buffer whole = {0};
    struct slice path = slice_of(evhttp_uri_get_path(uri));
    const char *query = evhttp_uri_get_query(uri);
    if (base && !path.length) {
        buffer_append(&url->target, query ? url_path(base) : buffer_slice(&base->target));
    } else {
        struct slice folder = base ? url_path(base) : slice_of("/");
        folder.length -= slice_after_last(folder, '/').length;
        buffer_append(&whole, slice_starts(path, "/") ? slice_of("") : folder.length ? folder : slice_of("/"));
        buffer_append(&whole, path);
        append_plain_path(&url->target, buffer_slice(&whole));
    }
    if (query)
        buffer_format(&url->target, "?%s", query);
    url->target.failed |= whole.failed;
}

static bool read_origin(struct url *url, const struct evhttp_uri *uri, const struct url *base)
{
    int port = evhttp_uri_get_port(uri);
    if (!evhttp_uri_get_host(uri) && base && url->scheme == base->scheme) {
        memcpy(url->host, base->host, sizeof url->host);
        url->port = base->port;
        buffer_append(&url->credentials, buffer_slice(&base->credentials));
        return true;
    }
    url->port = port < 0 ? usual_port(url->scheme) : (uint16_t)port;
    struct slice credentials = slice_of(evhttp_uri_get_userinfo(uri));
    url_decode(&url->credentials, credentials);
    if (credentials.length && !slice_has(credentials, ':'))
        buffer_append_byte(&url->credentials, ':');
    return host_copy(slice_of(evhttp_uri_get_host(uri)), url->host) && port != 0 && port <= UINT16_MAX;
}

bool url_read(struct url *url, struct slice text, const struct url *base, struct error *error)
{
    SCOPED_BUFFER struct buffer escaped = {0};
    for (size_t i = 0; i < smaller(text.length, MAX_URL_LENGTH); i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte <= ' ' || byte >= 0x7F)
            buffer_format(&escaped, "%%%02X", byte);
        else
            buffer_append_byte(&escaped, (char)byte);
    }
    __attribute__((cleanup(free_uri))) struct evhttp_uri *uri =
        text.length && text.length <= MAX_URL_LENGTH && !escaped.failed
            ? evhttp_uri_parse_with_flags(escaped.data, EVHTTP_URI_NONCONFORMANT)
            : NULL;
    struct slice scheme = slice_of(uri ? evhttp_uri_get_scheme(uri) : NULL);
    if (!uri || (!scheme.length && !base))
        return fail(error, ERROR_TASK, "\"%.*s\" is not a URL", SHOWN(text));
    url->scheme = !scheme.length                       ? base->scheme
                  : slice_is_any_case(scheme, "https") ? SCHEME_HTTPS
                  : slice_is_any_case(scheme, "http")  ? SCHEME_HTTP
                                                       : SCHEME_ANY;
    if (url->scheme == SCHEME_ANY)
        return fail(error, ERROR_DENIED, "the request to %.*s was refused: only http and https are served",
                    SHOWN(text));
    if (!read_origin(url, uri, base))
        return fail(error, ERROR_TASK, "\"%.*s\" has no host that can be used", SHOWN(text));
    read_target(url, uri, evhttp_uri_get_host(uri) ? NULL : base);
    return (!url->target.failed && !url->credentials.failed) || fail_no_memory(error);
}

void url_free(struct url *url)
{
    buffer_free(&url->target);
    buffer_free(&url->credentials);
}

struct slice url_path(const struct url *url)
{
    struct slice rest = buffer_slice(&url->target);
    return slice_split(&rest, '?');
}

bool url_has_origin_of(const struct url *url, const struct url *other)
{
    return url->scheme == other->scheme && url->port == other->port && strcmp(url->host, other->host) == 0;
}

void url_write_authority(struct buffer *out, const struct url *url)
{
    buffer_append_text(out, url->host);
    if (url->port == usual_port(url->scheme))
        return;
    buffer_append_byte(out, ':');
    buffer_append_number(out, url->port);
}

void url_write(struct buffer *out, const struct url *url)
{
    buffer_append_text(out, url->scheme == SCHEME_HTTPS ? "https://" : "http://");
    url_write_authority(out, url);
    buffer_append(out, buffer_slice(&url->target));
}
