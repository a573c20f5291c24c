/* The HTTP server. The event loop accepts connections, and waits while the gateway reads their heads, so a client that
 * is idle or slow costs no thread. A whole head takes the connection to a thread, where handlers may block. */
#pragma once

#include "server/console/console.h"
#include "server/gateway.h"
#include "server/listener.h"
#include "server/mcp/job_table.h"
#include "server/metrics.h"
#include "server/registry.h"
#include "supervisor/activity.h"

struct server_settings {
    const char *hostnames; /* separated by commas; may be NULL */
    const char *ports_url; /* the pattern of ports/origin.h; may be NULL */
    uint64_t jobs;
    uint64_t max_queue;
    uint64_t max_sandboxes;
    uint64_t max_memory;
    uint64_t max_body;
    uint64_t max_connections;
    uint64_t share; /* percent */
    uint64_t client_timeout;
    uint64_t grace;
    uint64_t retention;                            /* 0 to keep everything */
    void (*tell)(void *context, const char *what); /* of what is pruned */
    void (*warn)(const struct error *error);       /* from any thread */
};

struct server {
    struct server_settings settings;
    struct supervisor *supervisor;
    struct listener *listener;
    struct gateway *gateway;
    struct gateway guests_gateway; /* apart, so that a guest who takes it over sees no token */
    struct admission admission;
    struct tenants tenants;
    struct registry registry;
    struct mcp_job_table job_table;
    struct console console;
    struct activity activity;
    struct metrics metrics;
    atomic_bool is_stopping;
    int finish;          /* readable once the chores are to end */
    uint64_t next_prune; /* on clock_now() */

    pthread_mutex_t streams_lock;
    LIST_HEAD(, stream) streams;
    pthread_mutex_t client_tools_lock;
    LIST_HEAD(, client_tools) client_tools;
    pthread_mutex_t weighing_lock;
};

/* Serves until `cancel` becomes readable, and then stops gracefully. It closes the listener. */
MUST_CHECK bool server_run(struct supervisor *supervisor, struct listener *listener, struct gateway *gateway,
                           const struct server_settings *settings, int cancel, struct error *error);
