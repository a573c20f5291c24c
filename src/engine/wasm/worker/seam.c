#include "engine/wasm/worker/seam.h"

#include <sodium.h>
#include <sys/random.h>

#define SEND_SIZE (64 * KILOBYTE)
#define SPIN_TIME (20 * MICROSECOND)
#define SLOW_READER_TIME (20 * MILLISECOND)
#define MOST_UNREAD (256 * MEGABYTE)
/* 2026-01-01T00:00:00Z, where a seeded clock starts. */
#define SEEDED_EPOCH (UINT64_C(1767225600) * SECOND)
/* The monotonic clock starts here in every run, so it does not tell the host's uptime. */
#define MONOTONIC_EPOCH (100 * SECOND)

void seam_start(struct seam *seam, struct channel *channel, const struct launch *launch)
{
    uint64_t now = clock_now();
    *seam = (struct seam){
        .channel = channel,
        .started = now,
        .cpu_started = clock_read(CLOCK_THREAD_CPUTIME_ID),
        .deadline = add_saturating(now, launch->timeout),
        .cpu_limit = launch->cpu,
        .next_cpu_check = add_saturating(now, launch->cpu),
        .seeded = launch->seeded,
    };
    memcpy(seam->key, &launch->seed, sizeof launch->seed);
    frame_put_raw(&channel->out, FRAME_STARTED, (struct slice){0});
}

uint64_t seam_epoch(const struct launch *launch)
{
    return launch->seeded ? SEEDED_EPOCH : clock_read(CLOCK_REALTIME);
}

void seam_end(struct seam *seam, enum ending ending)
{
    if (seam->ending == ENDING_NONE)
        seam->ending = ending;
}

uint64_t seam_cpu_used(const struct seam *seam)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID) - seam->cpu_started;
}

bool seam_check(struct seam *seam)
{
    uint64_t now = clock_now();
    if (now >= seam->deadline)
        seam_end(seam, ENDING_TIMEOUT);
    /* The CPU clock takes a system call, and cannot run faster than the wall's. */
    if (now >= seam->next_cpu_check) {
        uint64_t used = seam_cpu_used(seam);
        if (used >= seam->cpu_limit)
            seam_end(seam, ENDING_CPU);
        else
            seam->next_cpu_check = add_saturating(now, seam->cpu_limit - used);
    }
    return seam->ending == ENDING_NONE;
}

uint64_t seam_clock(struct seam *seam, enum seam_clock clock)
{
    uint64_t elapsed = seam->seeded ? seam->fuel_burnt + seam->slept : clock_now() - seam->started;
    switch (clock) {
    case SEAM_REALTIME:
        return seam->seeded ? SEEDED_EPOCH + elapsed : clock_read(CLOCK_REALTIME);
    case SEAM_CPU:
        return seam->seeded ? seam->fuel_burnt : seam_cpu_used(seam);
    case SEAM_MONOTONIC:
        break;
    }
    return MONOTONIC_EPOCH + elapsed;
}

void seam_random(struct seam *seam, char *bytes, size_t count)
{
    while (count && seam_check(seam)) {
        ssize_t made = (ssize_t)smaller(count, MEGABYTE);
        if (seam->seeded) {
            uint64_t nonce = seam->draws++;
            crypto_stream_chacha20((uint8_t *)bytes, (size_t)made, (const uint8_t *)&nonce, seam->key);
        } else {
            made = getrandom(bytes, (size_t)made, 0);
        }
        if (made < 0 && errno != EINTR)
            seam_end(seam, ENDING_FAULT);
        if (made > 0) {
            bytes += made;
            count -= (size_t)made;
        }
    }
}

/* Keeps a frame for the runner. False if it is not one. */
static bool keep_inbound(struct seam *seam, const struct frame *frame)
{
    if (frame->type != FRAME_CHANNEL)
        return false;
    if (seam->inbound_taken == seam->inbound.length) {
        buffer_clear(&seam->inbound);
        seam->inbound_taken = 0;
    }
    buffer_append(&seam->inbound, frame->rest);
    if (seam->inbound.failed || seam->inbound.length > MOST_UNREAD)
        seam_end(seam, ENDING_MEMORY);
    return true;
}

static enum wait_result await_channel(struct seam *seam, struct wait wait)
{
    while (seam->inbound_taken == seam->inbound.length && !seam->ending) {
        struct frame frame;
        enum wait_result result = channel_receive(seam->channel, wait, &frame);
        if (result != WAIT_READY)
            return result;
        if (!keep_inbound(seam, &frame))
            return WAIT_FAILED;
    }
    return WAIT_READY;
}

struct mount_reply seam_call_mount(struct seam *seam, const struct mount_call *call)
{
    seam_close_frame(seam);
    mount_call_write(&seam->channel->out, call);
    struct frame frame;
    struct mount_reply reply;
    enum wait_result result = WAIT_READY;
    do
        result = channel_receive(seam->channel, (struct wait){seam->deadline, -1}, &frame);
    while (result == WAIT_READY && !seam->ending && keep_inbound(seam, &frame));
    if (result == WAIT_READY && mount_reply_read(&frame, &reply))
        return reply;
    seam_end(seam, result == WAIT_DEADLINE ? ENDING_TIMEOUT : ENDING_FAULT);
    return (struct mount_reply){WASI_EIO};
}

void seam_close_frame(struct seam *seam)
{
    if (seam->open_type)
        frame_end(&seam->channel->out, seam->open_mark);
    seam->open_type = FRAME_NONE;
}

bool seam_wait(struct seam *seam, uint64_t duration, bool for_channel)
{
    struct wait wait = {smaller(add_saturating(clock_now(), duration), seam->deadline), -1};
    /* Receiving flushes by itself, and only if it has to wait. */
    if (for_channel)
        seam_close_frame(seam);
    else
        seam_flush(seam);
    seam->channel->spin = for_channel && channel_unsent(seam->channel) ? SPIN_TIME : 0;
    enum wait_result result = for_channel ? await_channel(seam, wait) : wait_for(-1, 0, wait);
    if (result == WAIT_FAILED)
        seam_end(seam, ENDING_FAULT);
    if (seam_check(seam) && result == WAIT_DEADLINE)
        seam->slept += duration;
    return result == WAIT_READY;
}

struct slice seam_receive(struct seam *seam, size_t count)
{
    struct slice taken = slice_first(slice_after(buffer_slice(&seam->inbound), seam->inbound_taken), count);
    seam->inbound_taken += taken.length;
    return taken;
}

void seam_send(struct seam *seam, enum frame_type type, struct slice bytes)
{
    while (bytes.length) {
        if (seam->open_type != type) {
            seam_close_frame(seam);
            seam->open_mark = frame_begin(&seam->channel->out, type);
            seam->open_type = type;
        }
        buffer_append(&seam->channel->out, slice_first(bytes, SEND_SIZE));
        bytes = slice_after(bytes, SEND_SIZE);
        if (channel_unsent(seam->channel) >= SEND_SIZE || seam->channel->out.failed) {
            seam_flush(seam);
            if (!seam_check(seam))
                return;
        }
    }
}

void seam_flush(struct seam *seam)
{
    seam_close_frame(seam);
    uint64_t before = clock_now();
    if (!channel_flush(seam->channel))
        seam_end(seam, ENDING_FAULT);
    /* Waiting on whoever reads the output is not the code's doing. The supervisor knows if that is what it was. */
    uint64_t waited = clock_now() - before;
    seam->deadline = add_saturating(seam->deadline, waited > SLOW_READER_TIME ? waited : 0);
}
