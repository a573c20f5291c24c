/* A port's frames, and the heads of HTTP messages on their way to a guest's server and back. */
#include "fuzzing.h"
#include "gateway/reader.h"
#include "server/ports/heads.h"
#include "server/ports/origin.h"
#include "wire/port.h"

static bool take_frame(struct slice input)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    SCOPED_BUFFER struct buffer again = {0};
    struct port_answer answer;
    struct port_question question;
    struct frame frame;
    struct slice line = slice_split(&input, '\n');
    size_t mark = frame_begin(&bytes, (enum frame_type)(number_in(slice_split(&line, '\t')) % 256));
    put_fields(&bytes, line);
    frame_end(&bytes, mark);
    CHECK(frame_reader_next(&(struct frame_reader){bytes, .limit = SIZE_MAX}, &frame) == FRAME_WHOLE);
    if (port_answer_read(buffer_slice(&bytes), &answer))
        port_answer_write(&again, answer);
    else if (port_question_read(&frame, &question))
        port_question_write(&again, question);
    CHECK(!again.length || slice_equals(buffer_slice(&again), buffer_slice(&bytes)));
    return again.length;
}

/* By way of a gateway, which reads 64 KB at most. */
static bool parse(struct incoming *message, struct slice bytes, bool is_response)
{
    struct error error = {0};
    struct reader reader;
    reader_init(&reader, message->is_guests = is_response);
    buffer_append(&reader.message.input, slice_first(bytes, 64 * KILOBYTE));
    reader_advance(&reader);
    buffer_append(&message->frames.bytes, buffer_slice(&reader.out));
    reader_free(&reader);
    int status = incoming_parse(message, &error);
    CHECK(error.type != ERROR_INTERNAL);
    return status == 0 && message->has_head;
}

/* The guest's server is given one head, with the same body, and no credential. */
static bool take_request(struct slice input)
{
    SCOPED_INCOMING struct incoming request = {-1};
    SCOPED_INCOMING struct incoming passed = {-1};
    SCOPED_BUFFER struct buffer target = {0};
    SCOPED_BUFFER struct buffer head = {0};
    struct port_origin origin;
    if (!parse(&request, input, false) ||
        !port_origin_read("https://*.box.test", incoming_header(&request, "Host"), &origin) ||
        head_take_key(buffer_slice(&request.target), &target).data || head_shows_credential(buffer_slice(&target)) ||
        !slice_starts(buffer_slice(&target), "/"))
        return false;
    head_write_request(&head, &request);
    CHECK(!head_shows_credential(buffer_slice(&head)));
    if (head.length > MAX_HEAD_SIZE)
        return false;
    CHECK(parse(&passed, buffer_slice(&head), false) && frame_reader_is_empty(&passed.frames));
    CHECK(passed.declared_length == request.declared_length && passed.is_chunked == request.is_chunked);
    CHECK(incoming_count_headers(&passed, "Connection") == 1 && !incoming_header(&passed, KEY_HEADER).data);
    return true;
}

static bool take_response(struct slice input)
{
    SCOPED_INCOMING struct incoming response = {-1};
    SCOPED_INCOMING struct incoming passed = {-1};
    SCOPED_BUFFER struct buffer head = {0};
    if (!parse(&response, input, true) || response.status < HTTP_STATUS_OK)
        return false;
    head_write_response(&head, &response);
    if (head.length > MAX_HEAD_SIZE)
        return false;
    CHECK(parse(&passed, buffer_slice(&head), true) && !passed.rest.length);
    CHECK(passed.status == response.status && incoming_count_headers(&passed, "Connection") == 1);
    CHECK(slice_is(incoming_header(&passed, "Connection"), "close"));
    return true;
}

const struct part parts[] = {{"frame", take_frame}, {"request", take_request}, {"answer", take_response}, {0}};
