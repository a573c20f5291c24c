/* The one seam between a guest and the world: every clock read, random byte, wait, byte of output and reply
 * of the host passes here. So this is where a run is seeded, and where its time limits are held. */
#pragma once

#include "wire/channel.h"
#include "wire/holder.h"
#include "wire/mount.h"

enum seam_clock {
    SEAM_REALTIME,
    SEAM_MONOTONIC,
    SEAM_CPU,
};

struct seam {
    struct channel *channel;
    enum ending ending; /* once set, the guest gets nothing more */
    uint32_t exit_status;

    uint64_t started;
    uint64_t cpu_started;
    uint64_t deadline;
    uint64_t cpu_limit;
    uint64_t next_cpu_check;

    /* A seeded clock is the fuel burnt, at a nanosecond a unit, plus the time slept. */
    bool seeded;
    uint64_t fuel_burnt;
    uint64_t slept;
    uint8_t key[32];
    uint64_t draws;

    struct buffer inbound; /* from the supervisor to the runner; its owner frees it */
    size_t inbound_taken;
    enum frame_type open_type;
    size_t open_mark;
};

/* Starts the run's clocks, and tells the supervisor so. */
void seam_start(struct seam *seam, struct channel *channel, const struct launch *launch);

/* The real time at which a run starts, as the guest will see it. */
uint64_t seam_epoch(const struct launch *launch);

/* Records why the run ends, unless it already has a reason. */
void seam_end(struct seam *seam, enum ending ending);

/* Ends the run if its time is up. True while it may go on. */
bool seam_check(struct seam *seam);

uint64_t seam_cpu_used(const struct seam *seam);
uint64_t seam_clock(struct seam *seam, enum seam_clock clock);
void seam_random(struct seam *seam, char *bytes, size_t count);

/* Waits for `duration` or, with `for_channel`, until the supervisor has sent the runner something.
 * True if it has. */
bool seam_wait(struct seam *seam, uint64_t duration, bool for_channel);

/* Takes up to `count` bytes that seam_wait() has found. */
struct slice seam_receive(struct seam *seam, size_t count);

/* Asks the broker, and waits. The reply lasts until the next call on the seam. */
struct mount_reply seam_call_mount(struct seam *seam, const struct mount_call *call);

/* Small writes are gathered, and leave at the next seam_flush(): before any wait, and between slices of fuel. */
void seam_send(struct seam *seam, enum frame_type type, struct slice bytes);
void seam_flush(struct seam *seam);

/* Finishes what is being gathered, so that other frames may be written to the channel. */
void seam_close_frame(struct seam *seam);
