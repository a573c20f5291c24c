#include "cli/lines.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>

#include "base/file.h"
#include "base/wait.h"

#define READ_SIZE (256 * KILOBYTE)
/* More of a line than this waits in a temporary file until it is known to be within the limit. */
#define MOST_IN_MEMORY (32 * MEGABYTE)

static bool refill(struct lines *lines, struct error *error)
{
    buffer_truncate(&lines->text, 0);
    lines->taken = 0;
    if (wait_for(lines->fd, POLLIN, (struct wait){NEVER, lines->cancel}) == WAIT_CANCELLED)
        return fail(error, ERROR_CANCELLED, "cancelled");
    char *room = buffer_reserve(&lines->text, READ_SIZE);
    ssize_t count = room ? read(lines->fd, room, READ_SIZE) : -1;
    if (count < 0)
        return errno == EINTR || errno == EAGAIN ||
               fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", lines->name);
    buffer_commit(&lines->text, (size_t)count);
    lines->at_end = count == 0;
    return decode_piece(&lines->decoder, &lines->text, lines->at_end, error);
}

/* Takes what is at hand of the present line, and says whether that is the end of it. */
static struct slice take_piece(struct lines *lines, bool *ended)
{
    struct slice rest = slice_after(buffer_slice(&lines->text), lines->taken);
    bool is_second_half = lines->after_return && slice_starts(rest, "\n");
    struct slice scan = rest;
    struct slice piece = slice_split(&scan, '\n');
    piece = slice_split(&piece, '\r');
    *ended = piece.length < rest.length;
    lines->after_return = *ended && rest.data[piece.length] == '\r';
    lines->ends_seen += *ended && !is_second_half;
    lines->taken += piece.length + *ended;
    lines->position += (piece.length + *ended) * (lines->decoder.utf16 ? 2 : 1);
    return piece;
}

struct gathering {
    struct buffer *line;
    uint64_t length;
    int spill;
    int failure;
};

static void keep(struct gathering *gathering, struct slice piece, uint64_t limit)
{
    gathering->length += piece.length;
    if (gathering->length > limit || gathering->failure) {
        close_fd(&gathering->spill);
        return;
    }
    if (gathering->length <= MOST_IN_MEMORY) {
        buffer_append(gathering->line, piece);
        return;
    }
    if (gathering->spill < 0) {
        const char *folder = getenv("TMPDIR");
        gathering->spill = open(folder && *folder ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    }
    if (gathering->spill < 0 || !file_write_all(gathering->spill, piece))
        gathering->failure = errno;
}

static enum line_status finish(const struct lines *lines, struct gathering *gathering, struct error *error)
{
    SCOPED_FD int spill = gathering->spill;
    if (gathering->length > lines->limit) {
        fail(error, ERROR_INVALID_REQUEST,
             "the line has %" PRIu64 " MB, over the limit of %" PRIu64 " MB for a request",
             gathering->length / MEGABYTE, lines->limit / MEGABYTE);
        error_set_hint(error, "a line is one request: source may take 10 MB, input 16 MB and files 256 MB");
    } else if (gathering->failure) {
        error_set(error, ERROR_INVALID_REQUEST, gathering->failure, "cannot keep this long line in a temporary file");
        error_set_hint(error, "set TMPDIR to a folder with room");
    } else if (gathering->line->failed) {
        fail(error, ERROR_INVALID_REQUEST, "the line is too large for this machine's memory");
    } else if (spill < 0 || (lseek(spill, 0, SEEK_SET) == 0 &&
                             file_read_from(spill, "the line", lines->limit, -1, gathering->line, error))) {
        return LINE_READ;
    }
    buffer_clear(gathering->line);
    return LINE_REFUSED;
}

enum line_status lines_next(struct lines *lines, struct buffer *line, struct error *error)
{
    buffer_clear(line);
    struct gathering gathering = {.line = line, .spill = -1};
    for (bool ended = false; !ended || gathering.length == 0;) {
        if (lines->taken < lines->text.length) {
            if (gathering.length == 0)
                lines->number = lines->ends_seen + 1;
            struct slice piece = take_piece(lines, &ended);
            if (gathering.length || slice_trim(piece).length)
                keep(&gathering, piece, lines->limit);
        } else if (lines->at_end) {
            return gathering.length ? finish(lines, &gathering, error) : LINE_END;
        } else if (refill(lines, error)) {
            ended = false;
        } else {
            close_fd(&gathering.spill);
            return LINE_FAILED;
        }
    }
    return finish(lines, &gathering, error);
}

bool lines_has_next(const struct lines *lines)
{
    struct slice rest = slice_after(buffer_slice(&lines->text), lines->taken);
    while (rest.length && is_space(rest.data[0]))
        rest = slice_after(rest, 1);
    return slice_has(rest, '\n');
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->decoder.held);
    buffer_free(&lines->text);
}
