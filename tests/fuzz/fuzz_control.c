/* What the egress helper is told on a session's socket, and on the sockets that come over it.
 *
 * Up to the first form feed, a line is a frame. One that starts with "<" is kept for the socket that the next
 * FRAME_EGRESS_FETCH or FRAME_EGRESS_ATTACH brings, and so is the rest of one that starts with ">", as a line of text.
 * Then come the hosts' responses. */
#include <sys/socket.h>

#include "egress/control.h"
#include "fuzzing.h"
#include "guest.h"
#include "network.h"
#include "oracle.h"
#include "wire/stream.h"

#define MOST_LINES 32

struct scene {
    int control;
    struct buffer kept;
    bool has_response;
};

/* Whatever is granted, a secret goes only where its own entry says. */
static void check_request(const struct sent *sent)
{
    bool is_local = strcmp(sent->name, "localhost") == 0 && sent->port == 8080;
    bool is_listed = strcmp(sent->name, "api.test") == 0 || strcmp(sent->name, "key.open.test") == 0;
    CHECK(!has_text(sent->head, SECRET_VALUE) || is_local || (is_listed && sent->has_tls));
}

static void check_fetched(struct scene *scene, struct buffer *heard)
{
    struct frame_reader reader = {*heard, .limit = 2 * EGRESS_MAX_DATA};
    SCOPED_BUFFER struct buffer body = {0};
    uint32_t last = FRAME_NONE;
    for (struct frame frame; frame_reader_next(&reader, &frame) == FRAME_WHOLE; last = frame.type) {
        CHECK(last != FRAME_FETCH_END && last != FRAME_FETCH_FAILED);
        if (frame.type == FRAME_FETCH_DATA)
            buffer_append(&body, frame.rest);
        else
            CHECK(!has_text(frame.rest, SECRET_VALUE));
        if (frame.type != FRAME_FETCH_FAILED)
            CHECK(last ? frame.type == FRAME_FETCH_DATA || frame.type == FRAME_FETCH_END
                       : fetch_response_read(&frame, &(struct fetch_response){0}));
    }
    CHECK(frame_reader_is_empty(&reader) && !has_text(buffer_slice(&body), SECRET_VALUE));
    scene->has_response |= last == FRAME_FETCH_END;
}

/* It waits for the helper to be done with the socket. */
static void send_socket(struct scene *scene, const struct buffer *frame, bool is_fetch)
{
    SCOPED_BUFFER struct buffer heard = {0};
    int ends[2];
    int stream[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
          socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) == 0);
    CHECK(send(ends[0], buffer_text(&scene->kept), scene->kept.length, 0) >= 0 && shutdown(ends[0], SHUT_WR) == 0);
    CHECK(is_fetch || stream_hand_over(stream[0], &(struct stream_header){STREAM_NETWORK}, ends[1]));
    (void)parcel_send(scene->control, frame, is_fetch ? &ends[1] : &stream[1], 1);
    close(ends[1]), close(stream[0]), close(stream[1]);
    while (socket_drain(ends[0], &heard))
        poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    close(ends[0]);
    buffer_clear(&scene->kept);
    if (is_fetch)
        check_fetched(scene, &heard);
    else
        scene->has_response |= slice_starts(buffer_slice(&heard), "HTTP/1.1 2");
}

static bool check_answer(struct scene *scene, uint64_t type)
{
    SCOPED_PARCEL struct parcel answer;
    if (!parcel_receive(scene->control, &answer))
        return false;
    struct frame *frame = &answer.frame;
    CHECK(frame->type == type && !has_text(frame->rest, SECRET_VALUE));
    if (type == FRAME_EGRESS_TRUST) {
        CHECK(!has_text(frame->rest, "PRIVATE KEY"));
        CHECK(slice_starts(frame_take_bytes(frame), "-----BEGIN CERTIFICATE-----") && frame_take_bytes(frame).length);
    } else {
        CHECK(frame_take_number(frame) == 0 && frame_take_number(frame) == 0);
        while (frame->rest.length)
            CHECK(egress_record_take(frame, &(struct egress_record){0}));
    }
    CHECK(frame_is_spent(frame));
    return true;
}

static bool take_line(struct scene *scene, struct slice line)
{
    SCOPED_BUFFER struct buffer frame = {0};
    uint64_t type = number_in(line) % 256;
    if (slice_starts(line, "<")) {
        put_frame(&scene->kept, slice_after(line, 1));
    } else if (slice_starts(line, ">")) {
        buffer_append(&scene->kept, slice_after(line, 1));
        buffer_append_text(&scene->kept, "\r\n");
    } else {
        put_frame(&frame, line);
        if (type == FRAME_EGRESS_FETCH || type == FRAME_EGRESS_ATTACH)
            send_socket(scene, &frame, type == FRAME_EGRESS_FETCH);
        else if (!parcel_send(scene->control, &frame, NULL, 0))
            return false;
    }
    return (type != FRAME_EGRESS_TRUST && type != FRAME_EGRESS_COLLECT) || check_answer(scene, type);
}

static int start(struct slice opening)
{
    SCOPED_PARCEL struct parcel parcel = {.count = 2};
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    buffer_append(&parcel.bytes, opening);
    parcel.frame.rest = buffer_slice(&parcel.bytes);
    parcel.fds[0] = ends[1];
    parcel.fds[1] = guest_make_traffic();
    control_start(&parcel);
    return ends[0];
}

static bool take_orders(struct slice input)
{
    SCOPED_BUFFER struct buffer opening = {0};
    struct slice lines = slice_split(&input, '\f');
    if (!oracle_could_be_guests(lines))
        return false;
    put_fields(&opening, slice_of("#0\t#0"));
    guest_write_settings(&opening, oracle_policy(false));
    hosts_open(input, check_request);
    struct scene scene = {start(buffer_slice(&opening))};
    bool goes_on = true;
    for (int i = 0; goes_on && i < MOST_LINES && lines.length; i++)
        goes_on = take_line(&scene, slice_split(&lines, '\n'));
    close(scene.control);
    buffer_free(&scene.kept);
    return goes_on && scene.has_response;
}

/* The fields of FRAME_EGRESS_OPEN, and after a form feed those of its secrets. */
static bool take_settings(struct slice input)
{
    SCOPED_BUFFER struct buffer opening = {0};
    SCOPED_BUFFER struct buffer secrets = {0};
    put_fields(&opening, slice_split(&input, '\f'));
    put_fields(&secrets, input);
    frame_put_bytes(&opening, buffer_slice(&secrets));
    struct scene scene = {start(buffer_slice(&opening))};
    bool is_open = take_line(&scene, slice_of("172\t#0"));
    close(scene.control);
    return is_open;
}

const struct part parts[] = {{"settings", take_settings}, {"orders", take_orders}, {0}};
