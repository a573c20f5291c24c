#include "broker/network/egress.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "wire/parcel.h"

#define SEND_SECONDS 10
/* So that a helper which is made to die again and again takes little of the machine. */
#define RESTART_PAUSE (100 * MILLISECOND)
/* The dynamic loader's, for a missing library. */
#define CANNOT_LOAD 127

static void retire(struct egress *egress)
{
    helper_free(egress->helper);
    egress->helper = NULL;
    egress->generation++;
    if (egress->has_watcher)
        eventfd_write(egress->wake, 1);
}

static bool has_died(const struct helper *helper)
{
    return wait_for(helper->pidfd, POLLIN, (struct wait){0, -1}) == WAIT_READY;
}

/* Returns a pidfd of the helper, or -1. */
static int look(struct egress *egress)
{
    SCOPED_LOCK(&egress->lock);
    if (egress->helper && has_died(egress->helper))
        retire(egress);
    eventfd_read(egress->wake, &(eventfd_t){0});
    return egress->helper ? fcntl(egress->helper->pidfd, F_DUPFD_CLOEXEC, 0) : -1;
}

static bool tell_clients(struct egress *egress)
{
    bool is_done = true;
    SCOPED_LOCK(&egress->clients_lock);
    for (struct egress_client *client = LIST_FIRST(&egress->clients); client; client = LIST_NEXT(client, link))
        is_done &= client->on_death(client);
    return is_done;
}

/* A process in the background may be the only one that wants the helper back. */
static void *watch(void *context)
{
    struct egress *egress = context;
    for (;;) {
        SCOPED_FD int pidfd = look(egress);
        bool is_done = tell_clients(egress);
        if (wait_for(pidfd, POLLIN,
                     (struct wait){is_done ? NEVER : clock_now() + SECOND, egress->stop, egress->wake}) ==
                WAIT_CANCELLED ||
            wait_for(-1, 0, (struct wait){clock_now() + RESTART_PAUSE, egress->stop}) == WAIT_CANCELLED)
            return NULL;
    }
}

static bool start_watcher(struct egress *egress, struct error *error)
{
    if (egress->has_watcher)
        return eventfd_write(egress->wake, 1) == 0;
    egress->stop = eventfd(0, EFD_CLOEXEC);
    egress->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    egress->has_watcher = egress->stop >= 0 && egress->wake > 0 && thread_start(&egress->watcher, watch, egress);
    if (egress->has_watcher)
        return true;
    close_fd(&egress->stop);
    close_fd(&egress->wake);
    return fail(error, ERROR_UNAVAILABLE, "cannot start a thread to watch the egress helper");
}

static bool start(struct egress *egress, struct error *error)
{
    SCOPED_BUFFER struct buffer program = {0};
    buffer_format(&program, "%s/cloche-egress", egress->folder);
    char *const words[] = {program.data, secure_getenv("RES_OPTIONS"), NULL};
    struct helper *helper = program.failed ? NULL : helper_spawn(words, error);
    if (!helper)
        return program.failed && fail_no_memory(error);
    if (helper_await(helper, true, -1, error) && start_watcher(egress, error)) {
        setsockopt(helper->channel.socket, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_SECONDS},
                   sizeof(struct timeval));
        egress->helper = helper;
        egress->generation++;
        return true;
    }
    if (helper_kill(helper) && helper->exit_status == CANNOT_LOAD) {
        fail(error, ERROR_UNAVAILABLE, "reaching a host needs OpenSSL 3 and zlib, and one of them is not installed");
        error_set_hint(error, "install them: apt-get install libssl3 zlib1g");
    }
    helper_free(helper);
    return false;
}

bool egress_open_session(struct egress *egress, const struct buffer *frame, const int *fds, size_t count,
                         bool allow_weaker, uint64_t *generation, struct error *error)
{
    SCOPED_LOCK(&egress->lock);
    if (egress->helper && has_died(egress->helper))
        retire(egress);
    if ((!egress->helper && !start(egress, error)) || !helper_await(egress->helper, allow_weaker, -1, error))
        return false;
    *generation = egress->generation;
    if (parcel_send(egress->helper->channel.socket, frame, fds, count))
        return true;
    fail_errno(error, ERROR_UNAVAILABLE, "cannot reach the egress helper");
    retire(egress);
    return false;
}

void egress_condemn(struct egress *egress, uint64_t generation)
{
    SCOPED_LOCK(&egress->lock);
    if (egress->helper && egress->generation == generation)
        retire(egress);
}

void egress_add_client(struct egress *egress, struct egress_client *client)
{
    SCOPED_LOCK(&egress->clients_lock);
    if (!client->is_listed)
        LIST_INSERT_HEAD(&egress->clients, client, link);
    client->is_listed = true;
}

void egress_remove_client(struct egress *egress, struct egress_client *client)
{
    SCOPED_LOCK(&egress->clients_lock);
    if (client->is_listed)
        LIST_REMOVE(client, link);
    client->is_listed = false;
}

void egress_close(struct egress *egress)
{
    if (egress->has_watcher) {
        eventfd_write(egress->stop, 1);
        pthread_join(egress->watcher, NULL);
        close_fd(&egress->stop);
        close_fd(&egress->wake);
    }
    egress->has_watcher = false;
    retire(egress);
}
