#include "cli/batch/progress.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"

#define BAR_WIDTH 24
#define ERASE_LINE "\r\033[K"

struct progress progress_start(int input, uint64_t position, uint64_t count)
{
    struct stat status;
    bool has_size = fstat(input, &status) == 0 && S_ISREG(status.st_mode);
    struct progress progress = {
        /* Someone who is typing the requests needs no bar. */
        .enabled = isatty(STDERR_FILENO) && !isatty(input),
        .size = has_size ? (uint64_t)status.st_size : 0,
        .started = clock_now(),
        .start_position = position,
        .start_count = count,
        .position = position,
        .count = count,
    };
    progress_draw(&progress);
    return progress;
}

static void describe(const struct progress *progress, uint64_t now, struct buffer *text)
{
    double seconds = (double)(now - progress->started) / (double)SECOND;
    uint64_t position = smaller(progress->position, progress->size);
    if (progress->size) {
        buffer_append_byte(text, '[');
        for (uint64_t cell = 0; cell < BAR_WIDTH; cell++)
            buffer_append_byte(text, cell < position * BAR_WIDTH / progress->size ? '#' : '-');
        buffer_format(text, "] %3" PRIu64 "%%  ", position * 100 / progress->size);
    }
    buffer_format(text, "%" PRIu64 " done, %" PRIu64 " failed", progress->count, progress->failures);
    if (progress->count > progress->start_count)
        buffer_format(text, ", %.0f/s", (double)(progress->count - progress->start_count) / seconds);
    if (position > progress->start_position && position < progress->size)
        buffer_format(text, ", %.0f s left",
                      seconds * (double)(progress->size - position) / (double)(position - progress->start_position));
}

void progress_draw(struct progress *progress)
{
    uint64_t now = clock_now();
    if (!progress->enabled || (progress->visible && now - progress->drawn < 100 * MILLISECOND))
        return;
    struct winsize window = {0};
    size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append_text(&text, ERASE_LINE);
    describe(progress, now, &text);
    progress->visible =
        file_write_all(STDERR_FILENO, slice_first(buffer_slice(&text), strlen(ERASE_LINE) + columns - 1));
    progress->drawn = now;
}

void progress_hide(struct progress *progress)
{
    if (progress->visible)
        progress->visible = !file_write_all(STDERR_FILENO, slice_of(ERASE_LINE));
}

void progress_finish(struct progress *progress)
{
    progress->visible = false;
    progress_draw(progress);
    if (progress->visible)
        progress->visible = !file_write_all(STDERR_FILENO, slice_of("\n"));
}
