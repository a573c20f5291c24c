/* The server's side of HTTP: requests as they arrive, and E2B's multipart bodies, Connect frames, queries and JSON. */
#include "base/text.h"
#include "fuzzing.h"
#include "server/e2b/connect.h"
#include "server/e2b/multipart.h"
#include "server/e2b/reading.h"
#include "server/guard.h"

static struct listener listener = {.host = "127.0.0.1"};
static struct server server = {.settings.hostnames = "box.test,other.test:8443", .listener = &listener};

static void describe(struct peer *peer, struct buffer *out)
{
    const struct message *message = &peer->message;
    struct error error = {0};
    bool is_let_in = guard_check(&(struct exchange){&server, peer}, &error) || refused(&error);
    struct slice host = message_header(message, "Host");
    struct slice origin = message_header(message, "Origin");
    CHECK(!is_let_in || (message_count_headers(message, "host") <= 1 && !slice_starts(host, "evil")));
    CHECK(!is_let_in || !origin.data || (slice_starts(origin, "http") && !has_text(origin, "//evil")));
    frame_put_number(out, is_let_in);
    frame_put_bytes(out, slice_of(message_method(message)));
    frame_put_bytes(out, buffer_slice(&message->target));
    frame_put_bytes(out, host);
    frame_put_bytes(out, message_header(message, "Authorization"));
    frame_put_bytes(out, buffer_slice(&message->body));
}

/* Describes each whole request of a connection whose bytes arrive `step` at a time. False if one is refused. */
static bool receive(struct slice input, size_t step, struct buffer *out)
{
    struct peer peer = {.socket = -1};
    struct message *message = &peer.message;
    struct error error = {0};
    int status = 0;
    message_reset(message);
    for (bool is_paused = false; !status && (input.length || is_paused);) {
        bool had_head = message->has_head;
        if (!is_paused) {
            buffer_append(&message->input, slice_first(input, step));
            input = slice_after(input, step);
        }
        status = message_parse(message, &error);
        is_paused = message->has_head != had_head || message->is_complete;
        if (status || !message->is_complete)
            continue;
        CHECK(message->is_chunked || message->body.length == message->declared_length);
        describe(&peer, out);
        if (!message->keeps_alive || message->wants_upgrade)
            break;
        message_reset(message);
    }
    message_free(message);
    return !status || refused(&error);
}

/* How the bytes are cut up on the way changes nothing. */
static bool take_requests(struct slice input)
{
    SCOPED_BUFFER struct buffer whole = {0};
    SCOPED_BUFFER struct buffer pieces = {0};
    bool is_sound = receive(input, SIZE_MAX, &whole);
    if (receive(input, 1 + input.length % 7, &pieces) && is_sound)
        CHECK(slice_equals(buffer_slice(&whole), buffer_slice(&pieces)));
    return is_sound && whole.length;
}

/* The first line is the Content-Type, which has no NUL. */
static bool take_multipart(struct slice input)
{
    struct error error = {0};
    struct multipart reader;
    struct slice type = slice_split(&input, '\n');
    SCOPED_BUFFER struct buffer name = {0};
    if (!multipart_open(&reader, slice_split(&type, '\0'), input, &error))
        return refused(&error);
    for (const char *last = input.data; multipart_has_more(&reader);) {
        struct slice contents;
        if (!multipart_next(&reader, &name, &contents, &error))
            return refused(&error);
        CHECK(contents.data > last && contents.data + contents.length < input.data + input.length);
        CHECK(!has_text(contents, reader.delimiter));
        last = contents.data + contents.length;
    }
    return true;
}

static bool take_connect(struct slice input)
{
    static const struct member members[] = {
        {"cmd", SHAPE_NAME, true}, {"text", SHAPE_TEXT},      {"envs", SHAPE_TEXTS}, {"timeout", SHAPE_COUNT},
        {"stdin", SHAPE_SWITCH},   {"process", SHAPE_OBJECT}, {"args", SHAPE_ARRAY}, {0},
    };
    struct error error = {0};
    struct exchange exchange = {&server, .body = input};
    if (!connect_unframe(&exchange.body, &error))
        return refused(&error);
    SCOPED_BUFFER struct buffer text = {0};
    size_t mark = connect_begin_frame(&text, false);
    buffer_append(&text, exchange.body);
    connect_end_frame(&text, mark);
    CHECK(slice_equals(buffer_slice(&text), input));

    SCOPED_JSON yyjson_doc *body = read_body(&exchange, members, &error);
    SCOPED_DRAFT struct draft draft = {0};
    draft_list(&draft, "env_variables");
    if (!body || !read_variables(yyjson_obj_get(yyjson_doc_get_root(body), "envs"), &draft, &error))
        return refused(&error);
    SCOPED_JSON yyjson_doc *request = draft_finish(&draft, &error);
    CHECK(request);
    buffer_clear(&text);
    json_write_value(&text, yyjson_doc_get_root(request));
    check_json(&text);
    return true;
}

static bool take_query(struct slice input)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer given = {0};
    SCOPED_BUFFER struct buffer path = {0};
    if (!read_parameter(input, "path", &given))
        return false;
    if (!read_path(buffer_slice(&given), &path, &error))
        return refused(&error);
    buffer_append_byte(&path, '/');
    CHECK(path.data[0] == '/' && strlen(path.data) == path.length && !strstr(path.data, "/../"));
    return true;
}

const struct part parts[] = {
    {"multipart", take_multipart}, {"connect", take_connect}, {"query", take_query}, {"requests", take_requests}, {0},
};
