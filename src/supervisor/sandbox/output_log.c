#include "supervisor/sandbox/output_log.h"

#include <sys/mman.h>

/* Mapped, so that only the pages that are written take memory. */
static bool allocate(struct output_log *log)
{
    char *memory = mmap(NULL, 2 * OUTPUT_LOG_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    log->bytes = memory;
    log->streams = memory + OUTPUT_LOG_SIZE;
    return true;
}

void output_log_add(struct output_log *log, int stream, struct slice bytes)
{
    if (!log->bytes && !allocate(log)) {
        log->start = log->end += bytes.length;
        return;
    }
    while (bytes.length) {
        size_t at = log->end % OUTPUT_LOG_SIZE;
        size_t count = smaller(bytes.length, OUTPUT_LOG_SIZE - at);
        memcpy(log->bytes + at, bytes.data, count);
        memset(log->streams + at, stream, count);
        bytes = slice_after(bytes, count);
        log->end += count;
    }
    log->start = larger(log->start, log->end - smaller(log->end, OUTPUT_LOG_SIZE));
}

int output_log_read(const struct output_log *log, uint64_t offset, size_t most, struct buffer *out)
{
    size_t at = offset % OUTPUT_LOG_SIZE;
    size_t count = smaller(smaller(log->end - offset, most), OUTPUT_LOG_SIZE - at);
    int stream = log->streams[at] == 1 ? 1 : 2;
    const char *other = memchr(log->streams + at, 3 - stream, count);
    buffer_append(out, (struct slice){log->bytes + at, other ? (size_t)(other - log->streams) - at : count});
    return stream;
}

void output_log_free(struct output_log *log)
{
    if (log->bytes)
        munmap(log->bytes, 2 * OUTPUT_LOG_SIZE);
}
