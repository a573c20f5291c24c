/* The frames between the supervisor and a scanner of source, from each side. */
#include <sys/socket.h>

#include "fuzzing.h"
#include "source/scan.h"
#include "source/scanner/serve.h"

#define MOST_FRAMES 32
#define CODE "```py\nimport a\n```"

/* Returns a socket on which each line comes as a frame, one for each read. `*peer` is its other end. */
static int play(struct slice lines, int *peer)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    for (int count = 0; lines.length && count < MOST_FRAMES; count++) {
        SCOPED_BUFFER struct buffer frame = {0};
        struct slice line = slice_first(slice_split(&lines, '\n'), KILOBYTE);
        size_t mark = frame_begin(&frame, (enum frame_type)(number_in(slice_split(&line, '\t')) % 256));
        put_fields(&frame, line);
        frame_end(&frame, mark);
        (void)send(ends[1], frame.data, frame.length, MSG_DONTWAIT);
    }
    CHECK(shutdown(ends[1], SHUT_WR) == 0);
    *peer = ends[1];
    return ends[0];
}

static bool answer(void *context, enum frame_type question, struct slice name, struct buffer *text, struct error *error)
{
    (void)context;
    CHECK((question == FRAME_SCAN_FILE || question == FRAME_SCAN_MOUNTED) && name.data[name.length] == '\0');
    buffer_append_text(text, "served");
    return slice_starts(name, "a") || fail(error, ERROR_TASK, "no such module");
}

static void check_files(const struct buffer *list)
{
    struct frame files = {.rest = buffer_slice(list)};
    CHECK(slice_is(frame_take_bytes(&files), "main") && slice_is(frame_take_bytes(&files), CODE));
    while (files.rest.length)
        CHECK(slice_starts(frame_take_bytes(&files), "a") && slice_is(frame_take_bytes(&files), "served"));
}

/* The job's number, and then what a scanner says. What it has once found is remembered, and needs it no more. */
static bool take_scanner(struct slice input)
{
    __attribute__((cleanup(scanners_destroy))) struct scanners scanners;
    SCOPED_BUFFER struct buffer files = {0};
    SCOPED_FD int peer = -1;
    struct error error = {0};
    struct findings found;
    struct findings again;
    enum scan_job job = (enum scan_job)(number_in(slice_split(&input, '\n')) % SCAN_JOB_COUNT);
    struct scan scan = {
        {job, true, true, slice_of("main"), slice_of(CODE)}, answer, .files = &files, .wait = WAIT_FOREVER};
    struct helper *helper = malloc(sizeof *helper);
    CHECK(helper);
    *helper = (struct helper){.pidfd = -1,
                              .lifeline = -1,
                              .channel = channel_make(play(input, &peer), 0),
                              .ready = true,
                              .isolation = ISOLATION_LANDLOCK};
    scanners_init(&scanners, fuzz_folder());
    pool_give(&scanners.pool, helper);
    if (!scan_run(&scanners, &scan, &found, &error))
        return refused(&error);
    struct slice code = slice_first(slice_after(slice_of(CODE), found.outline.start), found.outline.length);
    CHECK(code.length == found.outline.length && (job != SCAN_OUTLINE || has_text(code, "import a")));
    CHECK(found.needs.need <= NEED_NATIVE && found.outline.language < LANGUAGE_COUNT);
    check_files(&files);
    if (input.length < KILOBYTE) {
        CHECK(scan_run(&scanners, &scan, &again, &error) && again.needs.libraries == found.needs.libraries);
        check_files(&files);
    }
    return true;
}

/* What the supervisor says to a scanner: an order, and its answers. */
static bool take_order(struct slice input)
{
    SCOPED_FD int peer = -1;
    __attribute__((cleanup(channel_close))) struct channel channel = channel_make(play(input, &peer), MEGABYTE);
    struct frame order;
    return channel_receive(&channel, WAIT_FOREVER, &order) == WAIT_READY && scanner_serve(&channel, &order);
}

const struct part parts[] = {{"order", take_order}, {"scanner", take_scanner}, {0}};
