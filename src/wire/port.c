#include "wire/port.h"

#define HIGHEST_ERRNO 4095

void port_question_write(struct buffer *out, struct port_question question)
{
    size_t mark = frame_begin(out, FRAME_PORT_QUESTION);
    frame_put_number(out, question.wish);
    frame_put_number(out, question.port);
    frame_end(out, mark);
}

bool port_question_read(struct frame *frame, struct port_question *question)
{
    uint64_t wish = frame_take_number(frame);
    uint64_t port = frame_take_number(frame);
    *question = (struct port_question){(enum port_wish)smaller(wish, PORT_WISH_COUNT), (uint16_t)port};
    return frame->type == FRAME_PORT_QUESTION && wish < PORT_WISH_COUNT && port && port <= UINT16_MAX &&
           frame_is_spent(frame);
}

void port_answer_write(struct buffer *out, struct port_answer answer)
{
    size_t mark = frame_begin(out, FRAME_PORT_ANSWER);
    frame_put_number(out, (uint64_t)answer.status);
    frame_put_number(out, answer.is_frozen);
    frame_put_number(out, answer.other_port);
    frame_end(out, mark);
}

bool port_answer_read(struct slice bytes, struct port_answer *answer)
{
    struct frame frame = {.rest = bytes};
    uint64_t length = frame_take_integer(&frame, sizeof(uint32_t));
    uint64_t type = frame_take_integer(&frame, sizeof(uint32_t));
    uint64_t status = frame_take_number(&frame);
    uint64_t is_frozen = frame_take_number(&frame);
    uint64_t other_port = frame_take_number(&frame);
    *answer = (struct port_answer){(int)smaller(status, HIGHEST_ERRNO), is_frozen, (uint16_t)other_port};
    return length == PORT_ANSWER_SIZE - FRAME_HEADER_SIZE && type == FRAME_PORT_ANSWER && status <= HIGHEST_ERRNO &&
           is_frozen <= 1 && other_port <= UINT16_MAX && frame_is_spent(&frame);
}
