/* Records each run and task. Entries wait in memory and are written in groups by a thread, off every run's path;
 * those of the last quarter of a second are lost if the process is killed. Safe to use from many threads. */
#pragma once

#include <pthread.h>

#include "model/envelope.h"

struct run_log {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t writer;
    bool is_enabled;
    bool has_writer;
    bool is_closing;
    struct buffer waiting;
    struct error error; /* why entries were lost */
};

/* It is off if CLOCHE_LOG is "off". */
void run_log_open(struct run_log *log);

/* Has the database opened while the first run goes on. */
void run_log_expect(struct run_log *log);

/* `parent_id` is NULL but for a task. */
void run_log_add(struct run_log *log, const struct envelope *envelope, const char *parent_id, struct slice source);

/* Has what waits written at once; nothing may be added afterwards. run_log_close() then waits for that. */
void run_log_hurry(struct run_log *log);
void run_log_close(struct run_log *log);
