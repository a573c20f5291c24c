#include "cli/warm/serving.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "confine/context.h"
#include "supervisor/runtime_part.h"

#define TICK SECOND
#define MOST_CALLERS 256
#define FILES_PER_CALLER 16
#define MOST_SETTLING_TRIES 20

struct installation {
    struct digest program;
    struct digest folder;
};

struct service {
    struct supervisor *supervisor;
    const struct resident *resident;
    struct resident_name name;
    struct installation installation;
    _Atomic uint64_t last_use;

    pthread_mutex_t lock;
    pthread_cond_t has_left;
    size_t callers;
};

struct caller {
    struct service *service;
    int socket;
};

/* The kernel adds " (deleted)" to the path of a program that has been replaced. */
static bool identify(const char *folder, struct installation *found, bool *is_young, struct error *error)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) <= 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot read /proc/self/exe");
    return part_identify(&(struct part){"command", {program, "", ""}}, &found->program, is_young, error) &&
           part_identify(&(struct part){"helpers", {folder, "", ""}, true}, &found->folder, is_young, error);
}

static bool identify_settled(struct service *service, struct error *error)
{
    for (int tries = 0; tries < MOST_SETTLING_TRIES; tries++) {
        bool is_young = false;
        if (!identify(service->resident->folder, &service->installation, &is_young, error))
            return false;
        if (!is_young)
            return true;
        nanosleep(&(struct timespec){.tv_nsec = FILE_SETTLING_TIME}, NULL);
    }
    fail(error, ERROR_UNAVAILABLE, "the files in %s are changing", service->resident->folder);
    return with_hint(error, "try again once Cloche has been installed");
}

static bool is_upgraded(const struct service *service)
{
    struct installation now;
    struct error ignored;
    bool is_young = false;
    return !identify(service->resident->folder, &now, &is_young, &ignored) ||
           strcmp(now.program.hex, service->installation.program.hex) != 0 ||
           strcmp(now.folder.hex, service->installation.folder.hex) != 0;
}

static void answer(struct service *service, int socket)
{
    SCOPED_PARCEL struct parcel request = {0};
    const struct supervisor *supervisor = service->supervisor;
    if (!resident_greet(socket) || !parcel_receive(socket, &request))
        return;
    if (request.frame.type == FRAME_BORROW && !is_upgraded(service))
        supervisor->engines[ENGINE_PROCESS]->lend(supervisor->engine_states[ENGINE_PROCESS], socket, &request.frame);
    service->last_use = clock_now();
}

static void *serve_caller(void *context)
{
    struct caller caller = *(struct caller *)context;
    free(context);
    answer(caller.service, caller.socket);
    close_fd(&caller.socket);
    SCOPED_LOCK(&caller.service->lock);
    caller.service->callers--;
    pthread_cond_signal(&caller.service->has_left);
    return NULL;
}

/* A caller that is hung up on does its own work, which is better than running out of descriptors on its behalf. */
static void admit(struct service *service, int listener)
{
    struct rlimit files = {0};
    pthread_t thread;
    SCOPED_FD int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, NULL);
    SCOPED_LOCK(&service->lock);
    if (socket < 0 || !context_find_peer(socket) || getrlimit(RLIMIT_NOFILE, &files) != 0 ||
        service->callers >= smaller(MOST_CALLERS, files.rlim_cur / FILES_PER_CALLER))
        return;
    struct caller *caller = malloc(sizeof *caller);
    if (caller)
        *caller = (struct caller){service, socket};
    if (!caller || !thread_start(&thread, serve_caller, caller)) {
        free(caller);
        return;
    }
    (void)take_fd(&socket);
    service->callers++;
    pthread_detach(thread);
}

static bool is_idle(struct service *service, uint64_t idle)
{
    SCOPED_LOCK(&service->lock);
    return !service->callers && clock_now() - service->last_use >= idle;
}

static void take_callers(struct service *service, int listener, uint64_t idle, int cancel)
{
    for (uint64_t next_check = clock_now() + TICK;;) {
        enum wait_result result = wait_for(listener, POLLIN, (struct wait){next_check, cancel});
        if (result == WAIT_READY)
            admit(service, listener);
        else if (result != WAIT_DEADLINE)
            return;
        if (clock_now() < next_check)
            continue;
        if (is_idle(service, idle) || is_upgraded(service) ||
            strcmp(resident_name(service->resident).text, service->name.text) != 0)
            return;
        next_check = clock_now() + TICK;
    }
}

static int open_listener(struct service *service, struct error *error)
{
    if (!service->name.text[0]) {
        fail(error, ERROR_UNAVAILABLE, "a resident must be able to read /proc/self");
        return -1;
    }
    int listener = resident_listen(&service->name);
    if (listener < 0 && errno == EADDRINUSE) {
        fail(error, ERROR_CONFLICT, "a resident is running already");
        error_set_hint(error, "end it with cloche warm --stop");
    } else if (listener < 0) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot listen on a Unix socket");
    }
    return listener;
}

bool resident_serve(struct supervisor *supervisor, const struct resident *resident, uint64_t idle, int cancel,
                    struct error *error)
{
    struct service service = {supervisor,
                              resident,
                              resident_name(resident),
                              .last_use = clock_now(),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_left = PTHREAD_COND_INITIALIZER};
    SCOPED_FD int listener = identify_settled(&service, error) ? open_listener(&service, error) : -1;
    if (listener < 0)
        return false;
    /* Its starter may have gone. */
    signal(SIGPIPE, SIG_IGN);
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    take_callers(&service, listener, idle, cancel);
    close_fd(&listener);
    SCOPED_LOCK(&service.lock);
    while (service.callers)
        pthread_cond_wait(&service.has_left, &service.lock);
    return true;
}
