#include "wire/stream.h"

#include <sys/socket.h>

void stream_header_write(struct buffer *out, const struct stream_header *header)
{
    size_t mark = frame_begin(out, FRAME_STREAM);
    frame_put_number(out, header->kind);
    frame_put_number(out, header->operation);
    frame_put_number(out, header->copy);
    frame_end(out, mark);
}

bool stream_header_read(struct frame *frame, struct stream_header *header)
{
    header->kind = (enum stream_kind)smaller(frame_take_number(frame), STREAM_KIND_COUNT);
    header->operation = frame_take_number(frame);
    header->copy = frame_take_number(frame);
    return frame->type == FRAME_STREAM && header->kind < STREAM_KIND_COUNT && frame_is_spent(frame);
}

int stream_connect(int listener, const struct stream_header *header)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    SCOPED_FD int ours = ends[0];
    SCOPED_FD int theirs = ends[1];
    return stream_hand_over(listener, header, theirs) ? take_fd(&ours) : -1;
}

bool stream_hand_over(int listener, const struct stream_header *header, int socket)
{
    SCOPED_BUFFER struct buffer frame = {0};
    stream_header_write(&frame, header);
    return parcel_send(listener, &frame, &socket, 1);
}

int stream_accept(int listener, struct stream_header *header)
{
    SCOPED_PARCEL struct parcel parcel;
    if (!parcel_receive(listener, &parcel))
        return -1;
    SCOPED_FD int stream = parcel_take_fd(&parcel);
    return stream_header_read(&parcel.frame, header) ? take_fd(&stream) : -1;
}
