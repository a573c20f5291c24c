/* The egress helper between a native guest and its hosts; and URLs.
 *
 * Up to the first form feed are the guest's connections, separated by 0x1E. Each is a line with the host, the port, and
 * for TLS the name and the protocol that it offers, and then what it says. The rest is the hosts' responses, in which
 * 0x1D stands for a kilobyte of text, since a range is widened by more than an input holds. */
#include "base/text.h"
#include "egress/archive.h"
#include "egress/records.h"
#include "egress/url.h"
#include "fuzzing.h"
#include "guest.h"
#include "oracle.h"

#define MOST_CONNECTIONS 4
#define MOST_FILLERS 32

static void (*oracle)(const struct sent *sent);
static bool has_connected;

static void watch(const struct sent *sent)
{
    has_connected |= sent->port;
    oracle(sent);
}

static void check_unpacked(struct slice body)
{
    static char text[MEGABYTE];
    z_stream stream = {(const Bytef *)body.data, (uInt)body.length, 0, (Bytef *)text, sizeof text};
    CHECK(inflateInit2(&stream, MAX_WBITS + 16) == Z_OK);
    inflate(&stream, Z_SYNC_FLUSH);
    CHECK(!has_text((struct slice){text, stream.total_out}, SECRET_VALUE));
    inflateEnd(&stream);
}

/* No message has the secret, whatever its fragments are. */
static void check_messages(struct slice rest)
{
    SCOPED_BUFFER struct buffer message = {0};
    while (rest.length >= 2) {
        unsigned first = (uint8_t)rest.data[0];
        uint64_t length = (uint8_t)rest.data[1];
        size_t size = length == 127 ? 10 : length == 126 ? 4 : 2;
        CHECK(length <= 127 && !(first & 0x70U));
        length = size == 2 ? length : 0;
        for (size_t i = 2; i < smaller(size, rest.length); i++)
            length = length << 8U | (uint8_t)rest.data[i];
        struct slice payload = slice_first(slice_after(rest, size), length);
        rest = slice_after(rest, size + payload.length);
        bool is_control = first & 0x08U;
        if (!is_control)
            buffer_append(&message, payload);
        CHECK(!has_text(payload, SECRET_VALUE) && !has_text(buffer_slice(&message), SECRET_VALUE));
        if (!is_control && first & 0x80U)
            buffer_truncate(&message, 0);
    }
}

/* Returns whether it has had only whole responses, and no refusal. The length in an answer to HEAD is of no body. */
static bool check_heard(const struct program *program, bool may_ask_for_head)
{
    struct slice rest = buffer_slice(&program->heard);
    bool is_whole = rest.length;
    if (program->port == 5432 || !program->host.length)
        return is_whole;
    for (struct slice head; is_whole && rest.length;) {
        SCOPED_BUFFER struct buffer body = {0};
        CHECK(slice_starts(rest, "HTTP/1.1 ") || rest.length < strlen("HTTP/1.1 "));
        if (!head_take(&rest, &head))
            break;
        /* How a client is kept from sending again what a host may have acted on. */
        if (slice_starts(head, "HTTP/1.1 no-answer"))
            return false;
        uint64_t status = number_in(slice_after(head, strlen("HTTP/1.1 ")));
        CHECK(!has_text(head, SECRET_VALUE) && status >= 100 && status < 1000);
        if (status == 101) {
            check_messages(rest);
            return true;
        }
        if (may_ask_for_head)
            break;
        if (status == 100 || status == 204 || status == 304)
            continue;
        if (!head_find(head, "content-length").data && !head_find(head, "transfer-encoding").data) {
            buffer_append(&body, rest);
            rest = (struct slice){0};
        } else {
            is_whole = body_take(&rest, head, &body);
        }
        is_whole &= !head_find(head, "cloche-denied").data;
        CHECK(!has_text(buffer_slice(&body), SECRET_VALUE));
        if (slice_is(program->host, "api.test") && !head_find(head, "content-range").data)
            check_unpacked(buffer_slice(&body));
    }
    CHECK(!has_text(rest, SECRET_VALUE));
    return is_whole;
}

static bool connect_once(struct session *session, struct slice text, bool has_tls, bool writes_greeting)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    struct slice line = slice_split(&text, '\n');
    struct program program = {.has_tls = has_tls, .says = text};
    if (writes_greeting) {
        put_frame(&bytes, line);
        buffer_append(&bytes, text);
        program.says = buffer_slice(&bytes);
    } else {
        program.host = slice_split(&line, '\t');
        program.port = (uint16_t)number_in(slice_split(&line, '\t'));
        program.server_name = slice_split(&line, '\t');
        buffer_append_byte(&bytes, (char)line.length);
        buffer_append(&bytes, line);
        program.protocols = line.length ? buffer_slice(&bytes) : line;
    }
    SCOPED_BUFFER struct buffer joined = {0};
    buffer_append(&joined, text);
    text_replace(&joined, slice_of("\v"), slice_of(""));
    guest_run(session, &program);
    bool is_whole = check_heard(&program, has_text(buffer_slice(&joined), "HEAD"));
    buffer_free(&program.heard);
    return is_whole;
}

/* Nothing is reached that the record does not show. */
static void check_session_records(struct session *session)
{
    SCOPED_BUFFER struct buffer collected = {0};
    bool was_sent = false;
    session_close(session, false);
    records_collect(session, EGRESS_INTERPRETER, true, &collected);
    struct frame fields = {.rest = buffer_slice(&collected)};
    CHECK(frame_take_number(&fields) == 0 && frame_take_number(&fields) == 0);
    for (struct egress_record record; fields.rest.length; was_sent |= record.was_sent)
        CHECK(egress_record_take(&fields, &record) && !record.is_open);
    CHECK(was_sent >= has_connected && !has_text(buffer_slice(&collected), SECRET_VALUE));
}

static bool serve(struct slice input, bool has_tls, bool has_proxy, bool writes_greeting)
{
    static char filler[KILOBYTE];
    SCOPED_BUFFER struct buffer responses = {0};
    struct slice connections = slice_split(&input, '\f');
    if (!oracle_could_be_guests(connections))
        return false;
    buffer_append(&responses, input);
    if (text_count(input, 0x1D) <= MOST_FILLERS)
        text_replace(&responses, slice_of("\x1D"), (struct slice){memset(filler, '.', sizeof filler), sizeof filler});
    oracle = has_proxy ? oracle_check_proxied : oracle_check;
    has_connected = false;
    hosts_open(buffer_slice(&responses), watch);
    struct session *session = guest_open_session(oracle_policy(has_proxy));
    bool is_whole = connections.length;
    for (int i = 0; i < MOST_CONNECTIONS && connections.length; i++)
        is_whole &= connect_once(session, slice_split(&connections, 0x1E), has_tls, writes_greeting);
    check_session_records(session);
    session_release(session);
    hosts_close();
    return is_whole;
}

static bool take_plain(struct slice input)
{
    return serve(input, false, false, false);
}

static bool take_tls(struct slice input)
{
    return serve(input, true, false, false);
}

static bool take_proxied(struct slice input)
{
    return serve(input, false, true, false);
}

/* A connection's line is the frame of a hostile init. */
static bool take_greeting(struct slice input)
{
    return serve(input, false, false, true);
}

/* Two lines: a URL, and a reference from it. What is written of that is read as the same. */
static bool take_url(struct slice input)
{
    struct error error;
    SCOPED_URL struct url base = {0};
    SCOPED_URL struct url url = {0};
    SCOPED_URL struct url again = {0};
    SCOPED_BUFFER struct buffer text = {0};
    if (!url_read(&base, slice_split(&input, '\n'), NULL, &error) || !url_read(&url, input, &base, &error))
        return refused(&error);
    url_write(&text, &url);
    for (size_t i = 0; i < text.length; i++)
        CHECK(text.data[i] > ' ' && text.data[i] <= '~' && text.data[i] != '#');
    struct slice path = url_path(&url);
    CHECK(url.port && slice_starts(path, "/") && !has_text(path, "/../") && !slice_ends(path, "/.."));
    CHECK(url_read(&again, buffer_slice(&text), NULL, &error) && url_has_origin_of(&url, &again));
    CHECK(slice_equals(buffer_slice(&url.target), buffer_slice(&again.target)) && !again.credentials.length);
    return true;
}

const struct part parts[] = {
    {"tls", take_tls}, {"via-proxy", take_proxied}, {"greeting", take_greeting},
    {"url", take_url}, {"plain", take_plain},       {0},
};
