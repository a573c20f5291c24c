/* What the shared sources take from Linux and libsodium, made of what a page offers. */
#include <math.h>
#include <sodium.h>
#include <sys/random.h>

#include "browser/page.h"
#include "wire/channel.h"

struct buffer inbox;
const char busy_clock;
static uint64_t time_waited;

char *inbox_open(size_t length)
{
    buffer_clear(&inbox);
    char *room = buffer_reserve(&inbox, length);
    if (room)
        buffer_commit(&inbox, length);
    return room;
}

void page_post(struct buffer *frames)
{
    if (frames->failed)
        abort();
    page_send(frames->data, frames->length);
    buffer_clear(frames);
}

void page_notify(enum notice notice, const struct buffer *payload)
{
    SCOPED_BUFFER struct buffer out = {.failed = payload->failed};
    frame_put_raw(&out, (enum frame_type)notice, buffer_slice(payload));
    page_post(&out);
}

enum error_type page_error_type(struct slice name)
{
    for (enum error_type type = ERROR_TASK; type <= ERROR_CONFLICT; type++)
        if (slice_is(name, error_type_name(type)))
            return type;
    return ERROR_INTERNAL;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */

/* A browser tells no CPU time, so that clock is the time not spent waiting. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    uint64_t now = (uint64_t)(page_now(clock == CLOCK_REALTIME) * 1000) * MICROSECOND;
    *time = clock_timespec(clock == CLOCK_THREAD_CPUTIME_ID ? now - smaller(time_waited, now) : now);
    return 0;
}

ssize_t getrandom(void *bytes, size_t count, unsigned flags)
{
    (void)flags;
    page_random(bytes, count);
    return (ssize_t)count;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static size_t wait_until(uint64_t deadline, bool for_frames)
{
    uint64_t began = clock_now();
    size_t count =
        page_wait(deadline == NEVER ? INFINITY : (double)(deadline - smaller(began, deadline)) / 1e6, for_frames);
    time_waited += clock_now() - began;
    return count;
}

enum wait_result wait_for(int fd, short events, struct wait wait)
{
    (void)fd, (void)events;
    while (clock_now() < wait.deadline)
        wait_until(wait.deadline, false);
    return WAIT_DEADLINE;
}

bool channel_flush(struct channel *channel)
{
    if (channel->out.length || channel->out.failed)
        page_post(&channel->out);
    return true;
}

enum wait_result channel_receive(struct channel *channel, struct wait wait, struct frame *frame)
{
    for (bool has_waited = false;; has_waited = true) {
        enum frame_status status = frame_reader_next(&channel->in, frame);
        if (status != FRAME_PARTIAL)
            return status == FRAME_WHOLE ? WAIT_READY : WAIT_FAILED;
        if (has_waited && clock_now() >= wait.deadline)
            return WAIT_DEADLINE;
        (void)channel_flush(channel);
        frame_reader_compact(&channel->in);
        size_t count = wait_until(wait.deadline, true);
        char *room = buffer_reserve(&channel->in.bytes, count);
        if (!room)
            return WAIT_FAILED;
        if (count)
            page_receive(room);
        buffer_commit(&channel->in.bytes, count);
    }
}

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t sodium_base64_encoded_len(size_t length, int variant)
{
    (void)variant;
    return (length + 2) / 3 * 4 + 1;
}

char *sodium_bin2base64(char *text, size_t room, const uint8_t *bytes, size_t length, int variant)
{
    (void)room, (void)variant;
    char *out = text;
    for (size_t at = 0; at < length; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < length ? bytes[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(at + i <= length ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    *out = '\0';
    return text;
}

int sodium_base642bin(uint8_t *bytes, size_t room, const char *text, size_t length, const char *ignored, size_t *count,
                      const char **end, int variant)
{
    (void)room, (void)end;
    uint8_t digits[UINT8_MAX + 1] = {0};
    for (size_t i = 0; alphabet[i]; i++)
        digits[(uint8_t)alphabet[i]] = (uint8_t)(i + 1);
    uint32_t held = 0;
    size_t bits = 0;
    size_t padding = 0;
    *count = 0;
    for (size_t at = 0; at < length; at++) {
        uint32_t digit = digits[(uint8_t)text[at]];
        if (digit && !padding) {
            held = held << 6 | (digit - 1);
            bits += 6;
        } else if (text[at] == '=') {
            padding++;
        } else if (!text[at] || !strchr(ignored, text[at])) {
            return -1;
        }
        if (bits >= 8)
            bytes[(*count)++] = (uint8_t)(held >> (bits -= 8));
    }
    bool is_whole = bits <= 4 && (held & ((1U << bits) - 1)) == 0;
    return is_whole && padding == (variant == sodium_base64_VARIANT_ORIGINAL ? bits / 2 : 0) ? 0 : -1;
}
