#include "engine/process/zygote/stall.h"

#include <poll.h>
#include <stdio.h>

#include "base/file.h"
#include "confine/helper.h"

#define TICK (100 * MILLISECOND)

/* Of /proc/PID/stat, as proc(5) numbers them. */
enum field {
    FIELD_STATE = 3,
    FIELD_MINOR_FAULTS = 10,
    FIELD_MAJOR_FAULTS = 12,
    FIELD_USER_TIME = 14,
    FIELD_SYSTEM_TIME = 15,
};

struct sample {
    uint64_t time;
    bool is_busy;
    uint64_t faults;
    uint64_t cpu;
};

/* A process that cannot be read seems asleep. */
static struct sample take_sample(pid_t process)
{
    struct sample sample = {clock_now()};
    SCOPED_BUFFER struct buffer text = {0};
    struct error ignored;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    if (!file_read(path, 4 * KILOBYTE, -1, &text, &ignored))
        return sample;
    struct slice rest = slice_trim(slice_after_last(buffer_slice(&text), ')'));
    for (int field = FIELD_STATE; field <= FIELD_SYSTEM_TIME && rest.length; field++) {
        struct slice word = slice_split(&rest, ' ');
        if (field == FIELD_STATE)
            sample.is_busy = slice_is(word, "R") || slice_is(word, "D");
        else if (field == FIELD_MINOR_FAULTS || field == FIELD_MAJOR_FAULTS)
            sample.faults += strtoull(word.data, NULL, 10);
        else if (field >= FIELD_USER_TIME)
            sample.cpu += strtoull(word.data, NULL, 10) * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    }
    return sample;
}

static bool report(uint64_t stalled)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, 0);
    size_t mark = frame_begin(&channel.out, FRAME_USAGE);
    frame_put_number(&channel.out, stalled);
    frame_end(&channel.out, mark);
    bool is_sent = channel_flush(&channel);
    buffer_free(&channel.out);
    return is_sent;
}

bool stall_watch(pid_t process, int socket)
{
    struct sample last = {clock_now()};
    for (uint64_t stalled = 0;;) {
        enum wait_result result = wait_for(socket, POLLIN, (struct wait){clock_now() + TICK, HELPER_CHANNEL_FD});
        if (result != WAIT_DEADLINE)
            return result == WAIT_READY;
        struct sample now = take_sample(process);
        uint64_t spent = smaller(now.time - last.time, now.is_busy ? now.cpu - last.cpu : NEVER);
        stalled = now.faults == last.faults ? stalled + spent : 0;
        last = now;
        if (!report(stalled))
            return false;
    }
}
