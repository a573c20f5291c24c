/* The one seam between a guest and the world: every clock read, random byte, wait, byte of output and reply
 * of the host passes here. So this is where a run is seeded, recorded and replayed, and where its time limits
 * are held. */
#pragma once

#include "wire/channel.h"
#include "wire/init.h"
#include "wire/mount.h"

enum seam_clock {
    SEAM_REALTIME,
    SEAM_MONOTONIC,
    SEAM_CPU,
};

enum seam_waking {
    SEAM_ELAPSED,
    SEAM_ARRIVED,
    SEAM_INTERRUPTED,
};

/* Where the last call of a live sandbox left its clocks and its random stream. */
struct seam_past {
    uint64_t elapsed;
    uint64_t cpu;
    uint64_t draws;
    uint64_t paused_at; /* on clock_now(); 0 before the first call */
};

#define MAX_INTERRUPT_FLAGS 4

/* A call of a live sandbox is asked to stop before it is made to. */
struct interrupt {
    enum ending reason;
    uint64_t asked_at;
    bool is_raised;
    bool has_cut_wait;
    size_t flag_count;
    struct interrupt_flag {
        char *word; /* four bytes of the guest's memory */
        uint32_t bits;
    } flags[MAX_INTERRUPT_FLAGS];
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

    bool is_live; /* and in a call */
    bool listens; /* for frames that stop it, while it computes or sleeps */
    bool has_read;
    uint64_t next_listen;
    struct interrupt interrupt;
    struct seam_past past;

    /* A seeded clock is the fuel burnt, at a nanosecond a unit, plus the time slept. */
    bool seeded;
    uint64_t fuel_burnt;
    uint64_t slept;
    uint8_t key[32];
    uint64_t draws;

    enum taping taping;
    struct slice tape; /* what is left to play. It lies in the channel, which a replay does not read again. */
    uint64_t steps;
    uint64_t readings[SEAM_CPU + 1]; /* the latest that are on the tape */

    struct buffer inbound; /* from the supervisor to the runner; its owner frees it */
    size_t inbound_taken;
    enum frame_type open_type;
    size_t open_mark;
};

/* Starts the run's clocks, from `seam->past`, and tells the supervisor so. A new seam is zeroed. */
void seam_start(struct seam *seam, struct channel *channel, const struct launch *launch);

/* Ends a call of a live sandbox, and drops what it has not read. Until the next, the seam has no limits. */
void seam_pause(struct seam *seam);

/* The real time at which a run starts, as the guest will see it. */
uint64_t seam_epoch(const struct seam *seam, const struct launch *launch);

/* Records why the run ends, unless it already has a reason. */
void seam_end(struct seam *seam, enum ending ending);

/* Ends the run if its time is up, or asks a live one to stop. True while it may go on. */
bool seam_check(struct seam *seam);

/* A guest takes the same steps whenever it is told the same, so a tape says where it was stopped by counting them.
 * The first is seam_check() for before a call of the host or a slice of fuel, and the second is for after a call. */
bool seam_step(struct seam *seam);
void seam_step_back(struct seam *seam);

/* Sets the guest's flags, once, if it has been asked to stop. It is for when the guest has shown, by a whole slice of
 * fuel or by a wait, that it is past the start of its runner, which an interrupt must not cut short. */
void seam_raise(struct seam *seam);

uint64_t seam_cpu_used(const struct seam *seam);
uint64_t seam_clock(struct seam *seam, enum seam_clock clock);
void seam_random(struct seam *seam, char *bytes, size_t count);

/* Waits for `duration` or, with `for_channel`, until the supervisor has sent the runner something.
 * An interrupt cuts one wait short. */
enum seam_waking seam_wait(struct seam *seam, uint64_t duration, bool for_channel);

/* Takes up to `count` bytes that seam_wait() has found. */
struct slice seam_receive(struct seam *seam, size_t count);

/* Asks the broker, and waits. The reply lasts until the next call on the seam. */
struct mount_reply seam_call_mount(struct seam *seam, const struct mount_call *call);

/* Small writes are gathered, and leave at the next seam_flush(): before any wait, and between slices of fuel. */
void seam_send(struct seam *seam, enum frame_type type, struct slice bytes);
void seam_flush(struct seam *seam);

/* The same as seam_send(), but no limit cuts it short. */
void seam_gather(struct seam *seam, enum frame_type type, struct slice bytes);

/* Finishes what is being gathered, so that other frames may be written to the channel. */
void seam_close_frame(struct seam *seam);
