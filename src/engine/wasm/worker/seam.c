#include "engine/wasm/worker/seam.h"

#include "base/platform.h"
#include "engine/wasm/worker/seam_tape.h"

#define SEND_SIZE (64 * KILOBYTE)
#define SPIN_TIME (20 * MICROSECOND)
#define SLOW_READER_TIME (20 * MILLISECOND)
/* How often a sandbox that is computing looks for FRAME_INTERRUPT and FRAME_TIME_UP. */
#define LISTEN_TIME (2 * MILLISECOND)
/* How long an interrupt waits for seam_raise(), in a guest that spends its time in the host's calls. */
#define RAISE_TIME (50 * MILLISECOND)
#define MOST_UNREAD (256 * MEGABYTE)
/* 2026-01-01T00:00:00Z, where a seeded clock starts. */
#define SEEDED_EPOCH (UINT64_C(1767225600) * SECOND)
/* The monotonic clock starts here in every run, so it does not tell the host's uptime. */
#define MONOTONIC_EPOCH (100 * SECOND)

void seam_start(struct seam *seam, struct channel *channel, const struct launch *launch)
{
    uint64_t now = clock_now();
    struct seam_past past = seam->past;
    if (past.paused_at && !launch->seeded)
        past.elapsed += now - smaller(past.paused_at, now);
    buffer_free(&seam->inbound);
    *seam = (struct seam){
        .channel = channel,
        .started = now,
        .cpu_started = platform_cpu_time(),
        .deadline = add_saturating(now, launch->timeout),
        .cpu_limit = launch->cpu,
        .next_cpu_check = add_saturating(now, launch->cpu),
        .is_live = launch->idle_timeout != 0,
        .listens = launch->idle_timeout || launch->timeout == NEVER,
        .next_listen = now + LISTEN_TIME,
        .past = past,
        .seeded = launch->seeded,
        .draws = past.draws,
        .taping = launch->taping,
        .tape = launch->tape,
    };
    memcpy(seam->key, &launch->seed, sizeof launch->seed);
    frame_put_raw(&channel->out, FRAME_STARTED, (struct slice){0});
}

void seam_pause(struct seam *seam)
{
    struct seam_past past = {seam_clock(seam, SEAM_MONOTONIC) - MONOTONIC_EPOCH, seam_clock(seam, SEAM_CPU),
                             seam->draws, clock_now()};
    buffer_free(&seam->inbound);
    *seam =
        (struct seam){seam->channel, .deadline = NEVER, .next_cpu_check = NEVER, .past = past, .seeded = seam->seeded};
}

uint64_t seam_epoch(const struct seam *seam, const struct launch *launch)
{
    if (launch->seeded)
        return SEEDED_EPOCH + seam->past.elapsed;
    return launch->taping ? launch->epoch : clock_read(CLOCK_REALTIME);
}

void seam_end(struct seam *seam, enum ending ending)
{
    if (seam->ending == ENDING_NONE)
        seam->ending = ending;
}

uint64_t seam_cpu_used(const struct seam *seam)
{
    return platform_cpu_time() - seam->cpu_started;
}

/* For an ending that does not follow from what the guest has been told. */
static void cut(struct seam *seam, enum ending ending)
{
    seam_record(seam, TAPE_CUT, seam->steps);
    seam_record(seam, TAPE_ENDING, ending);
    seam_end(seam, ending);
}

static void ask_to_stop(struct seam *seam, enum ending reason)
{
    if (!seam->is_live) {
        cut(seam, reason);
    } else if (!seam->interrupt.reason) {
        seam->interrupt.reason = reason;
        seam->interrupt.asked_at = clock_now();
        seam->deadline = seam->interrupt.asked_at + INTERRUPT_GRACE;
        seam->next_cpu_check = NEVER;
    }
}

static void reach_deadline(struct seam *seam)
{
    if (seam->interrupt.reason)
        seam_end(seam, seam->interrupt.reason);
    else
        ask_to_stop(seam, ENDING_TIMEOUT);
}

void seam_raise(struct seam *seam)
{
    struct interrupt *interrupt = &seam->interrupt;
    if (!interrupt->reason || interrupt->is_raised || !seam->has_read)
        return;
    interrupt->is_raised = true;
    for (size_t i = 0; i < interrupt->flag_count; i++) {
        uint32_t word = 0;
        memcpy(&word, interrupt->flags[i].word, sizeof word);
        word |= interrupt->flags[i].bits;
        memcpy(interrupt->flags[i].word, &word, sizeof word);
    }
}

static void keep_inbound(struct seam *seam, struct slice bytes)
{
    if (seam->inbound_taken == seam->inbound.length) {
        buffer_clear(&seam->inbound);
        seam->inbound_taken = 0;
    }
    buffer_append(&seam->inbound, bytes);
    if (seam->inbound.failed || seam->inbound.length > MOST_UNREAD)
        cut(seam, ENDING_MEMORY);
}

/* For a frame that may come at any time. */
static void take_frame(struct seam *seam, const struct frame *frame)
{
    if (frame->type == FRAME_CHANNEL)
        keep_inbound(seam, frame->rest);
    else if (frame->type != FRAME_INTERRUPT && frame->type != FRAME_TIME_UP)
        seam_end(seam, ENDING_FAULT);
    else if (seam->listens)
        ask_to_stop(seam, frame->type == FRAME_TIME_UP ? ENDING_TIMEOUT : ENDING_INTERRUPTED);
}

/* Takes all that has come, without waiting or sending. */
static void listen_briefly(struct seam *seam)
{
    struct frame_reader *in = &seam->channel->in;
    for (bool has_more = true; has_more && !seam->ending;) {
        size_t unread = in->bytes.length - in->taken;
        if (!channel_pull(seam->channel))
            seam_end(seam, ENDING_FAULT);
        has_more = in->bytes.length - in->taken > unread;
        for (struct frame frame; frame_reader_next(in, &frame) == FRAME_WHOLE;)
            take_frame(seam, &frame);
    }
}

bool seam_check(struct seam *seam)
{
    uint64_t now = clock_now();
    if (now >= seam->deadline)
        reach_deadline(seam);
    /* The CPU clock takes a system call, and cannot run faster than the wall's. */
    if (now >= seam->next_cpu_check) {
        uint64_t used = seam_cpu_used(seam);
        if (used >= seam->cpu_limit)
            ask_to_stop(seam, ENDING_CPU);
        else
            seam->next_cpu_check = add_saturating(now, seam->cpu_limit - used);
    }
    if (seam->listens && now >= seam->next_listen) {
        seam->next_listen = now + LISTEN_TIME;
        listen_briefly(seam);
        if (now >= seam->interrupt.asked_at + RAISE_TIME)
            seam_raise(seam);
    }
    return seam->ending == ENDING_NONE;
}

bool seam_step(struct seam *seam)
{
    if (seam->taping == TAPING_PLAY)
        seam_play_cut(seam);
    bool goes_on = seam_check(seam);
    seam->steps++;
    return goes_on;
}

void seam_step_back(struct seam *seam)
{
    if (seam->taping == TAPING_PLAY)
        seam_play_cut(seam);
    seam->steps++;
}

static uint64_t read_clock(const struct seam *seam, enum seam_clock clock)
{
    uint64_t elapsed =
        seam->past.elapsed + (seam->seeded ? seam->fuel_burnt + seam->slept : clock_now() - seam->started);
    switch (clock) {
    case SEAM_REALTIME:
        return seam->seeded ? SEEDED_EPOCH + elapsed : clock_read(CLOCK_REALTIME);
    case SEAM_CPU:
        return seam->past.cpu + (seam->seeded ? seam->fuel_burnt : seam_cpu_used(seam));
    case SEAM_MONOTONIC:
        break;
    }
    return MONOTONIC_EPOCH + elapsed;
}

uint64_t seam_clock(struct seam *seam, enum seam_clock clock)
{
    static const enum tape_kind kinds[] = {
        [SEAM_REALTIME] = TAPE_REALTIME, [SEAM_MONOTONIC] = TAPE_MONOTONIC, [SEAM_CPU] = TAPE_CPU};
    if (seam->taping == TAPING_PLAY)
        return seam->readings[clock] += seam_play(seam, kinds[clock], UINT64_MAX).number;
    uint64_t reading = read_clock(seam, clock);
    seam_record(seam, kinds[clock], reading - seam->readings[clock]);
    return seam->readings[clock] = reading;
}

void seam_random(struct seam *seam, char *bytes, size_t count)
{
    while (count && seam_check(seam)) {
        ssize_t made = (ssize_t)smaller(count, MEGABYTE);
        if (seam->taping == TAPING_PLAY) {
            struct slice drawn = seam_play(seam, TAPE_RANDOM, count).bytes;
            memcpy(bytes, drawn.data, drawn.length);
            made = (ssize_t)drawn.length;
        } else if (seam->seeded) {
            uint64_t nonce = seam->draws++;
            platform_seeded_random(bytes, (size_t)made, nonce, seam->key);
        } else {
            made = platform_random(bytes, (size_t)made);
        }
        if (made < 0 && errno != EINTR)
            seam_end(seam, ENDING_FAULT);
        if (made > 0) {
            seam_record_bytes(seam, TAPE_RANDOM, (struct slice){bytes, (size_t)made});
            bytes += made;
            count -= (size_t)made;
        }
    }
}

static struct mount_reply await_mount(struct seam *seam)
{
    while (!seam->ending) {
        struct frame frame;
        struct mount_reply reply;
        enum wait_result result = channel_receive(seam->channel, (struct wait){seam->deadline, -1}, &frame);
        if (result == WAIT_DEADLINE)
            reach_deadline(seam);
        else if (result != WAIT_READY)
            seam_end(seam, ENDING_FAULT);
        else if (mount_reply_read(&(struct frame){frame.type, frame.rest}, &reply))
            return reply;
        else
            take_frame(seam, &frame);
    }
    return (struct mount_reply){WASI_EIO};
}

struct mount_reply seam_call_mount(struct seam *seam, const struct mount_call *call)
{
    seam_close_frame(seam);
    mount_call_write(&seam->channel->out, call);
    if (seam->taping == TAPING_PLAY) {
        seam_flush(seam);
        struct mount_reply played = {(enum wasi_errno)seam_play(seam, TAPE_MOUNT_STATUS, UINT16_MAX).number};
        played.number = seam_play(seam, TAPE_MOUNT_NUMBER, UINT64_MAX).number;
        played.data = seam_play(seam, TAPE_MOUNT_DATA, UINT64_MAX).bytes;
        return seam->ending ? (struct mount_reply){WASI_EIO} : played;
    }
    struct mount_reply reply = await_mount(seam);
    seam_record(seam, TAPE_MOUNT_STATUS, reply.status);
    seam_record(seam, TAPE_MOUNT_NUMBER, reply.number);
    seam_record_bytes(seam, TAPE_MOUNT_DATA, reply.data);
    return reply;
}

void seam_close_frame(struct seam *seam)
{
    if (seam->open_type)
        frame_end(&seam->channel->out, seam->open_mark);
    seam->open_type = FRAME_NONE;
}

static bool cuts_wait(struct seam *seam)
{
    seam_raise(seam);
    bool cuts = seam->interrupt.is_raised && !seam->interrupt.has_cut_wait;
    seam->interrupt.has_cut_wait |= cuts;
    return cuts;
}

static enum seam_waking wait_really(struct seam *seam, uint64_t duration, bool for_channel)
{
    uint64_t until = add_saturating(clock_now(), duration);
    /* Receiving flushes by itself, and only if it has to wait. */
    if (for_channel)
        seam_close_frame(seam);
    else
        seam_flush(seam);
    seam->channel->spin = for_channel && channel_unsent(seam->channel) ? SPIN_TIME : 0;
    while (!for_channel || seam->inbound_taken == seam->inbound.length) {
        if (duration && cuts_wait(seam))
            return SEAM_INTERRUPTED;
        struct wait wait = {smaller(until, seam->deadline), -1};
        struct frame frame = {0};
        enum wait_result result =
            for_channel || seam->listens ? channel_receive(seam->channel, wait, &frame) : wait_for(-1, 0, wait);
        if (result == WAIT_READY)
            take_frame(seam, &frame);
        if (result == WAIT_FAILED)
            seam_end(seam, ENDING_FAULT);
        if (!seam_check(seam))
            return SEAM_ELAPSED;
        if (result == WAIT_DEADLINE && wait.deadline == until) {
            seam->slept += duration;
            return SEAM_ELAPSED;
        }
    }
    return SEAM_ARRIVED;
}

enum seam_waking seam_wait(struct seam *seam, uint64_t duration, bool for_channel)
{
    if (seam->taping == TAPING_PLAY)
        return seam_play(seam, TAPE_WAIT, for_channel).number ? SEAM_ARRIVED : SEAM_ELAPSED;
    enum seam_waking waking = wait_really(seam, duration, for_channel);
    seam_record(seam, TAPE_WAIT, waking == SEAM_ARRIVED);
    return waking;
}

struct slice seam_receive(struct seam *seam, size_t count)
{
    if (seam->taping == TAPING_PLAY)
        return seam_play(seam, TAPE_CHANNEL, count).bytes;
    struct slice taken = slice_first(slice_after(buffer_slice(&seam->inbound), seam->inbound_taken), count);
    seam->inbound_taken += taken.length;
    seam->has_read = true;
    seam_record_bytes(seam, TAPE_CHANNEL, taken);
    return taken;
}

/* True if that made it flush. */
static bool add_piece(struct seam *seam, enum frame_type type, struct slice piece)
{
    if (seam->open_type != type) {
        seam_close_frame(seam);
        seam->open_mark = frame_begin(&seam->channel->out, type);
        seam->open_type = type;
    }
    buffer_append(&seam->channel->out, piece);
    bool is_due = channel_unsent(seam->channel) >= SEND_SIZE || seam->channel->out.failed;
    if (is_due)
        seam_flush(seam);
    return is_due;
}

void seam_send(struct seam *seam, enum frame_type type, struct slice bytes)
{
    for (; bytes.length; bytes = slice_after(bytes, SEND_SIZE))
        if (add_piece(seam, type, slice_first(bytes, SEND_SIZE)) && !seam_check(seam))
            return;
}

void seam_gather(struct seam *seam, enum frame_type type, struct slice bytes)
{
    for (; bytes.length; bytes = slice_after(bytes, SEND_SIZE))
        add_piece(seam, type, slice_first(bytes, SEND_SIZE));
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
