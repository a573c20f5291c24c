/* What the shared sources take from Linux and libsodium, made of what a page offers. */
#include "base/platform.h"

#include <math.h>

#include "base/decode.h"
#include "base/text.h"
#include "browser/page.h"
#include "wire/channel.h"

struct buffer inbox;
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

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    *time = clock_timespec((uint64_t)(page_now(clock == CLOCK_REALTIME) * 1000) * MICROSECOND);
    return 0;
}

/* A browser tells no CPU time, so this is the time not spent waiting. */
uint64_t platform_cpu_time(void)
{
    uint64_t now = clock_now();
    return now - smaller(time_waited, now);
}

ssize_t platform_random(char *bytes, size_t count)
{
    page_random(bytes, count);
    return (ssize_t)count;
}

void platform_seeded_random(char *bytes, size_t count, uint64_t nonce, const uint8_t *key)
{
    page_chacha20(bytes, count, &nonce, key);
}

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

/* There are no descriptors: the page ends a run from outside. */
bool wait_is_cancelled(int cancel)
{
    (void)cancel;
    return false;
}

bool channel_flush(struct channel *channel)
{
    if (channel->out.length || channel->out.failed)
        page_post(&channel->out);
    return true;
}

static bool pull_until(struct channel *channel, uint64_t deadline)
{
    frame_reader_compact(&channel->in);
    size_t count = wait_until(deadline, true);
    char *room = buffer_reserve(&channel->in.bytes, count);
    if (!room)
        return false;
    if (count)
        page_receive(room);
    buffer_commit(&channel->in.bytes, count);
    return true;
}

bool channel_pull(struct channel *channel)
{
    return pull_until(channel, 0);
}

enum wait_result channel_receive(struct channel *channel, struct wait wait, struct frame *frame)
{
    for (bool has_waited = false;; has_waited = true) {
        enum frame_status status = frame_reader_next(&channel->in, frame);
        if (status != FRAME_PARTIAL)
            return status == FRAME_WHOLE ? WAIT_READY : WAIT_FAILED;
        if (has_waited && clock_now() >= wait.deadline)
            return WAIT_DEADLINE;
        if (!channel_flush(channel) || !pull_until(channel, wait.deadline))
            return WAIT_FAILED;
    }
}

/* A page has no streams. The C library's iconv would double the module's size. */
bool decode_utf16(struct decoder *decoder, struct slice units, bool is_last, struct buffer *out, struct error *error)
{
    (void)is_last;
    size_t size = units.length / 2 * 3;
    char *room = buffer_reserve(out, size);
    if (!room)
        return fail_no_memory(error);
    int length = page_decode(decoder->utf16, units.data, units.length, room, size);
    buffer_commit(out, length < 0 ? 0 : (size_t)length);
    return length >= 0 || fail(error, ERROR_INVALID_REQUEST, "the code is marked as UTF-16, but has half a character");
}

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buffer *out, struct slice bytes)
{
    size_t size = (bytes.length + 2) / 3 * 4;
    char *room = size ? buffer_reserve(out, size) : NULL;
    if (!room)
        return;
    for (size_t at = 0; at < bytes.length; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < bytes.length ? (uint8_t)bytes.data[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            *room++ = (char)(at + i <= bytes.length ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    buffer_commit(out, size);
}

bool base64_decode(struct buffer *out, struct slice text)
{
    text = slice_trim(text);
    char *room = text.length ? buffer_reserve(out, text.length / 4 * 3 + 3) : NULL;
    if (!room)
        return text.length == 0;
    uint8_t digits[UINT8_MAX + 1] = {0};
    for (size_t i = 0; alphabet[i]; i++)
        digits[(uint8_t)alphabet[i]] = (uint8_t)(i + 1);
    uint32_t held = 0;
    size_t bits = 0;
    size_t padding = 0;
    size_t count = 0;
    for (const char *at = text.data; at < text.data + text.length; at++) {
        uint32_t digit = digits[(uint8_t)*at];
        if (digit && !padding) {
            held = held << 6 | (digit - 1);
            bits += 6;
        } else if (*at == '=') {
            padding++;
        } else if (*at != '\r' && *at != '\n') {
            return false;
        }
        if (bits >= 8)
            room[count++] = (char)(held >> (bits -= 8));
    }
    buffer_commit(out, count);
    return bits <= 4 && (held & ((1U << bits) - 1)) == 0 && (!padding || padding == bits / 2);
}
