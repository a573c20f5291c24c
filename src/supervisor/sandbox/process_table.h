/* A sandbox's spawned processes: those that run, and the last that have ended. */
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <sys/queue.h>

struct process_table {
    pthread_mutex_t lock;
    TAILQ_HEAD(process_list, process) all; /* oldest first */
    _Atomic uint64_t held; /* in this process: the requests of those that run, and the envelopes of the others */
};

/* Waits for their threads, once the contents that they ran in have been ended. */
void processes_join(struct process_table *table);

/* After that. */
void processes_free(struct process_table *table);
