/* The supervisor's end of a machine's streams. A line is a frame from the machine, or one of the supervisor's own
 * moves: "o" opens a stream, and "w", "r", "h" and "c" with a stream's place write, read, half-close and close it. "*"
 * sends the last frame many times, and "+" with a number a frame of as much data as it can hold. "i" with a number has
 * the machine open that stream, whose place is the next. */
#include <sys/socket.h>

#include "fuzzing.h"
#include "wire/multiplexer.h"

#define MAX_STEPS 64
#define MAX_ENDS 4
#define REPEATS 20

struct scene {
    struct multiplexer host;
    int machine;
    int ends[MAX_ENDS];
    size_t opened;
    size_t closed;
    uint64_t heard[MAX_ENDS]; /* from the machine, and not yet read */
    bool is_theirs[MAX_ENDS];
    uint64_t heard_on_theirs;
    struct buffer frame;
};

static char bytes[MULTIPLEXER_MAX_DATA];

static void note_moved(void *context, uint64_t tag, size_t size, bool is_outbound)
{
    struct scene *scene = context;
    *(tag == MULTIPLEXER_THEIRS ? &scene->heard_on_theirs : &scene->heard[tag]) += is_outbound ? 0 : size;
}

static void note_closed(void *context, uint64_t tag)
{
    struct scene *scene = context;
    CHECK(tag == MULTIPLEXER_THEIRS || (tag < scene->opened && ++scene->closed <= scene->opened));
}

static int accept_stream(void *context, const struct stream_header *header)
{
    struct scene *scene = context;
    int ends[2];
    CHECK(header->kind < STREAM_KIND_COUNT);
    if (scene->opened == MAX_ENDS)
        return -1;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    scene->is_theirs[scene->opened] = true;
    scene->ends[scene->opened++] = ends[1];
    scene->closed++;
    return ends[0];
}

static bool serve(struct scene *scene)
{
    bool is_sound = multiplexer_serve(&scene->host);
    CHECK(is_sound || errno == EPROTO);
    CHECK(scene->host.in.bytes.length < MEGABYTE && scene->host.out.length < MEGABYTE);
    while (recv(scene->machine, bytes, sizeof bytes, MSG_DONTWAIT) > 0) {
    }
    return is_sound;
}

static bool say(struct scene *scene, int times)
{
    for (int i = 0; i < times; i++)
        if (send(scene->machine, scene->frame.data, scene->frame.length, MSG_DONTWAIT) < 0 || !serve(scene))
            return false;
    return true;
}

static bool take_line(struct scene *scene, struct slice line)
{
    int move = line.length ? (unsigned char)line.data[0] : 0;
    size_t place = number_in(slice_after(line, smaller(1, line.length))) % MAX_ENDS;
    ssize_t count = 0;
    if (move == '*')
        return say(scene, REPEATS);
    if (move == 'o' && scene->opened < MAX_ENDS) {
        scene->ends[scene->opened] =
            multiplexer_open(&scene->host, &(struct stream_header){STREAM_FILE}, scene->opened);
        CHECK(scene->ends[scene->opened++] >= 0);
    } else if (move == 'w') {
        send(scene->ends[place], bytes, sizeof bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
    } else if (move == 'r') {
        count = recv(scene->ends[place], bytes, sizeof bytes, MSG_DONTWAIT);
        uint64_t *heard = scene->is_theirs[place] ? &scene->heard_on_theirs : &scene->heard[place];
        CHECK(count <= (ssize_t)*heard);
        *heard -= count > 0 ? (size_t)count : 0;
    } else if (move == 'h') {
        shutdown(scene->ends[place], SHUT_WR);
    } else if (move == 'c') {
        close_fd(&scene->ends[place]);
    } else if (move == '+' || move == 'i') {
        buffer_clear(&scene->frame);
        size_t mark = frame_begin(&scene->frame, move == '+' ? FRAME_MUX_DATA : FRAME_MUX_OPEN);
        frame_put_number(&scene->frame, number_in(slice_after(line, 1)));
        if (move == '+')
            buffer_append(&scene->frame, (struct slice){bytes, sizeof bytes});
        else
            stream_header_write(&scene->frame, &(struct stream_header){STREAM_NETWORK});
        frame_end(&scene->frame, mark);
        return say(scene, 1);
    } else {
        buffer_clear(&scene->frame);
        put_frame(&scene->frame, line);
        return say(scene, 1);
    }
    return serve(scene);
}

static bool take_moves(struct slice input)
{
    int trunk[2];
    struct scene scene = {.ends = {-1, -1, -1, -1}};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, trunk) == 0);
    CHECK(multiplexer_start(&scene.host, trunk[0],
                            (struct multiplexer_hooks){&scene, accept_stream, note_moved, note_closed}));
    scene.machine = trunk[1];
    int room = 0;
    CHECK(getsockopt(trunk[1], SOL_SOCKET, SO_SNDBUF, &room, &(socklen_t){sizeof room}) == 0);
    bool is_sound = true;
    for (int step = 0; is_sound && input.length && step < MAX_STEPS; step++)
        is_sound = take_line(&scene, slice_split(&input, '\n'));
    multiplexer_close(&scene.host);
    CHECK(scene.closed == scene.opened);
    for (size_t i = 0; i < MAX_ENDS; i++) {
        CHECK(scene.ends[i] < 0 || scene.heard[i] <= MULTIPLEXER_CREDIT + MULTIPLEXER_MAX_DATA + 2 * (uint64_t)room);
        close_fd(&scene.ends[i]);
    }
    close(scene.machine);
    buffer_free(&scene.frame);
    return is_sound;
}

const struct part parts[] = {{"moves", take_moves}, {0}};
