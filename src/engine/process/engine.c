/* The supervisor's side of the process engine. zygote/zygote.h has the other. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "engine/interpreter.h"
#include "engine/process/blueprint.h"
#include "engine/process/loans.h"
#include "engine/process/templates.h"
#include "engine/process/trees.h"
#include "engine/restart.h"
#include "model/request/libraries.h"

#define MAX_UNREAD (256 * MEGABYTE)
#define TRIAL_PAUSE (5 * SECOND)
#define PARTING_TIME (5 * SECOND)
#define DEATH_TIME (10 * SECOND)
/* Each spare may have died with its template, and then one more try starts a new template. */
#define MOST_TRIES 3

#define LIMITS(cpu, disk, processes)                                                                                   \
    "{\"timeout\":\"exact\",\"cpu\":\"" cpu "\",\"compute\":\"none\",\"ram\":\"sampled\",\"disk\":\"" disk             \
    "\",\"max_output\":\"exact\",\"max_processes\":\"" processes "\"}"

struct engine_state {
    const char *folder;
    struct templates templates;
    struct resident *resident; /* may be NULL */
    atomic_bool has_namespaces;
    atomic_uint_fast64_t next_trial; /* of whether it has them */
};

struct container {
    struct templates *templates;
    struct template *template; /* NULL if it is borrowed */
    int loan;
    unsigned isolation;
    struct allocation allocation;
    struct channel link;
    int listener;    /* on which its init takes streams */
    int init;        /* its pidfd: process 1 ends only after all others in its namespace */
    int guest;       /* a pidfd, where there is no such namespace */
    bool heard_from; /* in this call */
    bool has_served;
    size_t launch_size;
    uint64_t cpu;
};

static struct engine_state *process_open(const char *folder)
{
    struct engine_state *state = calloc(1, sizeof *state);
    if (state) {
        state->folder = folder;
        templates_init(&state->templates, folder);
    }
    return state;
}

static void process_close(struct engine_state *state)
{
    templates_destroy(&state->templates);
    free(state);
}

static void process_claim(struct engine_state *state)
{
    templates_have_cgroups(&state->templates);
}

static bool process_accepts(enum language language, const struct limits *limits, struct error *error)
{
    return engine_accepts_native("process", language, limits, error);
}

static struct container container_make(struct engine_state *state)
{
    return (struct container){&state->templates, .loan = -1, .link = channel_make(-1, MAX_FRAME_FROM_HELPER),
                              .listener = -1,    .init = -1, .guest = -1};
}

static bool take_template(struct engine_state *state, struct container *container, const struct recipe *recipe,
                          int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer blueprint = {0};
    *container = container_make(state);
    if (!blueprint_draw(recipe, state->folder, templates_have_cgroups(&state->templates), &blueprint, error))
        return false;
    container->loan =
        loan_open(state->resident, buffer_slice(&blueprint), recipe->timeout, cancel, &container->isolation, error);
    if (container->loan >= 0 || error->type)
        return container->loan >= 0;
    container->template = template_take(&state->templates, buffer_slice(&blueprint), recipe->allow_weaker,
                                        recipe->timeout, cancel, error);
    container->isolation = container->template ? container->template->zygote->isolation : 0;
    return container->template;
}

static void give_template(struct container *container, bool has_failed)
{
    close_fd(&container->loan);
    if (container->template)
        template_give(container->templates, container->template, has_failed);
}

/* Only the shell's, which runs none of the user's code as it starts. */
static void process_expect(struct engine_state *state, const struct recipe *recipe)
{
    struct error ignored;
    SCOPED_BUFFER struct buffer blueprint = {0};
    if (recipe->language == LANGUAGE_SHELL && !state->resident &&
        blueprint_draw(recipe, state->folder, templates_have_cgroups(&state->templates), &blueprint, &ignored))
        template_expect(&state->templates, buffer_slice(&blueprint));
}

/* Whether its template is Cloche's own Python with nothing slow to import. */
static bool is_quick_to_try(const struct engine_state *state, const struct recipe *recipe)
{
    return recipe->language == LANGUAGE_PYTHON && !recipe->allow_weaker && !recipe->packages &&
           !libraries_if_slow(recipe->libraries) && interpreter_is_bundled(recipe->python, state->folder);
}

/* By trying the template that will be needed, or else the smallest that there is. */
static bool process_is_available(struct engine_state *state, const struct recipe *recipe)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer blueprint = {0};
    if (!blueprint_draw(recipe, state->folder, false, &blueprint, &error))
        return false;
    if (!state->has_namespaces && clock_now() >= state->next_trial) {
        struct container trial;
        bool is_needed = is_quick_to_try(state, recipe) && take_template(state, &trial, recipe, -1, &error);
        error.type = ERROR_NONE;
        state->has_namespaces = is_needed || take_template(state, &trial, &(struct recipe){LANGUAGE_SHELL}, -1, &error);
        state->next_trial = clock_now() + TRIAL_PAUSE;
        give_template(&trial, !is_needed);
    }
    return state->has_namespaces ||
           (recipe->allow_weaker && recipe->language == LANGUAGE_PYTHON && !recipe->mounts.count);
}

static bool has_ended(int pidfd, uint64_t patience)
{
    return pidfd < 0 || wait_for(pidfd, POLLIN, (struct wait){clock_now() + patience, -1}) == WAIT_READY;
}

static void kill_process(int pidfd)
{
    if (pidfd >= 0)
        syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
}

static bool release(struct container *container, bool template_has_failed)
{
    /* Without namespaces the init has scratch space to remove, and a guest that would outlive it. */
    shutdown(container->link.socket, SHUT_RDWR);
    channel_close(&container->link);
    close_fd(&container->listener);
    kill_process(container->guest);
    if (container->guest >= 0)
        has_ended(container->init, PARTING_TIME);
    kill_process(container->init);
    bool gone = has_ended(container->init, DEATH_TIME) && has_ended(container->guest, DEATH_TIME);
    if (container->template)
        cgroups_give(&container->templates->cgroups, container->allocation.cgroup, gone && container->init >= 0);
    close_fd(&container->init);
    close_fd(&container->guest);
    /* Only now, so that a run does not share the processors with the making of its successor. */
    if (container->template && (container->heard_from || container->has_served))
        template_restock(container->templates, container->template);
    give_template(container, template_has_failed);
    return gone;
}

static bool order_sandbox(struct container *container, const struct recipe *recipe, int cancel, struct error *error)
{
    struct order order = {.link = -1, .is_rerun = recipe->is_rerun, .has_home = recipe->has_home};
    bool is_apart = container->isolation & ISOLATION_NAMESPACES;
    bool has_mounts = recipe->mounts.count || recipe->rerun_mounts.count;
    if (has_mounts && !is_apart) {
        fail(error, ERROR_UNAVAILABLE, "the process engine can mount a folder only where it has namespaces");
        return with_hint(error, "pass the files with --copy, or see cloche doctor");
    }
    if ((has_mounts && !trees_fetch(buffer_text(&container->templates->program), recipe, cancel, &order, error)) ||
        !(container->template
              ? template_order(container->templates, container->template, &order, &container->allocation, error)
              : loan_order(container->loan, &order, cancel, &container->allocation, error)))
        return false;
    container->link.socket = container->allocation.link;
    SCOPED_PARCEL struct parcel greeting;
    if (!answer_await(container->link.socket, FRAME_READY, cancel, &greeting, error))
        return false;
    container->init = parcel_take_fd(&greeting);
    container->listener = parcel_take_fd(&greeting);
    container->guest = is_apart ? -1 : parcel_take_fd(&greeting);
    if (!frame_is_spent(&greeting.frame))
        return fail(error, ERROR_INTERNAL, "a sandbox's init broke the protocol");
    return container->template || loan_confirm(container->loan, container->init, container->guest, error);
}

static bool obtain(struct engine_state *state, struct container *container, const struct recipe *recipe, int cancel,
                   struct error *error)
{
    for (int tries = 1;; tries++) {
        *error = (struct error){0};
        if (!take_template(state, container, recipe, cancel, error))
            return false;
        if (order_sandbox(container, recipe, cancel, error))
            return true;
        release(container, error->type == ERROR_INTERNAL);
        if (error->type != ERROR_INTERNAL || tries == MOST_TRIES)
            return false;
    }
}

static void process_borrow_from(struct engine_state *state, struct resident *resident)
{
    state->resident = resident;
}

/* A refusal is sent last, so that a borrower that tries again is not given the template that has just failed. */
static void process_lend(struct engine_state *state, int socket, struct frame *request)
{
    SCOPED_BUFFER struct buffer refusal = {0};
    struct container container = container_make(state);
    struct error error = {0};
    struct lent lent;
    loan_serve(&state->templates, socket, request, &lent, &error);
    container.template = lent.template;
    container.allocation.cgroup = lent.cgroup;
    container.init = lent.init;
    container.guest = lent.guest;
    container.has_served = lent.init >= 0;
    release(&container, lent.has_failed);
    helper_write_announcement(&refusal, 0, &error);
    if (error.type)
        (void)!parcel_send(socket, &refusal, NULL, 0);
}

static struct hold describe(const struct container *container, const struct recipe *recipe)
{
    static const char *const limits[][3] = {
        {LIMITS("sampled", "exact", "exact"), LIMITS("sampled", "sampled", "exact"),
         LIMITS("exact", "sampled", "sampled")},
        {LIMITS("exact", "exact", "exact"), LIMITS("exact", "sampled", "exact"), LIMITS("exact", "sampled", "sampled")},
    };
    bool has_cgroup = container->allocation.cgroup;
    bool writes_to_host = false;
    for (size_t i = 0; i < recipe->mounts.count; i++)
        writes_to_host |= recipe->mounts.items[i].is_writable;
    return (struct hold){container->isolation | (has_cgroup ? ISOLATION_CGROUP : 0U),
                         limits[has_cgroup][container->guest >= 0 ? 2 : writes_to_host], writes_to_host};
}

static bool process_destroy(struct container *container)
{
    bool gone = release(container, false);
    free(container);
    return gone;
}

static struct container *process_start(struct engine_state *state, const struct recipe *recipe,
                                       const struct launch *launch, int cancel, struct hold *hold, struct error *error)
{
    if (!engine_check_files(recipe, launch, error))
        return NULL;
    struct container *container = malloc(sizeof *container);
    if (!container || !obtain(state, container, recipe, cancel, error)) {
        if (!container)
            fail_no_memory(error);
        free(container);
        return NULL;
    }
    launch_write(&container->link.out, launch);
    container->launch_size = container->link.out.length;
    *hold = describe(container, recipe);
    return container;
}

static bool process_send(struct container *container, enum frame_type type, struct slice bytes)
{
    if (container->link.out.length > container->launch_size + MAX_UNREAD + (container->heard_from ? 0 : GIGABYTE))
        return false;
    frame_put_raw(&container->link.out, type, bytes);
    return true;
}

static void process_resume(struct container *container, const struct launch *launch)
{
    launch_write(&container->link.out, launch);
    container->launch_size = container->link.out.length;
    container->heard_from = false;
    container->has_served = true;
    container->cpu = 0;
}

static void process_control(struct container *container, const struct control *control)
{
    control_write(&container->link.out, control);
}

static int process_open_stream(struct container *container, const struct stream_header *header, struct error *error)
{
    int stream = stream_connect(container->listener, header);
    if (stream < 0 && (errno == EPIPE || errno == ECONNRESET))
        fail(error, ERROR_SANDBOX_GONE, "the sandbox has died");
    else if (stream < 0)
        fail_errno(error, ERROR_UNAVAILABLE, "cannot reach the sandbox");
    return stream;
}

/* The runner forks, and the init adopts the new process. */
static bool process_fork(struct container *container, const struct fork_order *order, struct error *error)
{
    if (order->language != LANGUAGE_PYTHON) {
        fail(error, ERROR_UNAVAILABLE, "%s cannot be copied", order->language == LANGUAGE_SHELL ? "a shell" : "Deno");
        return with_hint(error, "snapshot and fork are for Python on wasm and process, and JavaScript on wasm");
    }
    SCOPED_BUFFER struct buffer view = {0};
    frame_put_number(&view, order->view);
    if (view.failed)
        return fail_no_memory(error);
    struct control_call call = {&(struct control){CONTROL_ADOPT, order->copy, .data = buffer_slice(&view)}};
    if (!order->fork_runner(order->context, error) || !engine_request(&process_engine, container, &call, error))
        return false;
    errno = call.status;
    return !call.status || fail_errno(error, ERROR_TASK, "the sandbox cannot be copied");
}

static bool process_restart(struct container *container, uint64_t copy, struct error *error)
{
    return engine_restart(&process_engine, container, copy, error);
}

static void process_rest(struct container *container)
{
    frame_reader_compact(&container->link.in);
}

static bool await_control(struct container *container)
{
    struct frame frame;
    enum wait_result result = channel_receive(&container->link, (struct wait){clock_now() + DEATH_TIME, -1}, &frame);
    errno = result == WAIT_READY && frame.type == FRAME_CONTROL_DONE ? (int)frame_take_number(&frame) : EPIPE;
    return errno == 0;
}

static bool process_attach(struct container *container, const char *folder, const char *path, struct error *error)
{
    if (container->guest >= 0) {
        fail(error, ERROR_UNAVAILABLE, "without namespaces, packages cannot be added to a live sandbox");
        return with_hint(error, "name them when it is opened");
    }
    SCOPED_FD int opened = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_BUFFER struct buffer host = {0};
    SCOPED_BUFFER struct buffer frame = {0};
    struct order order = {0};
    buffer_append_text(&host, folder);
    frame_put_raw(&frame, FRAME_TREES, (struct slice){0});
    if (opened < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s", folder);
    if (!trees_fetch(buffer_text(&container->templates->program),
                     &(struct recipe){.mounts = {&(struct mount){host, .folder = opened}, 1}}, -1, &order, error))
        return false;
    SCOPED_FD int tree = order.mounts[0].tree;
    process_control(container, &(struct control){CONTROL_ATTACH, .path = slice_of(path)});
    if (await_control(container) && parcel_send(container->link.socket, &frame, &tree, 1) && await_control(container))
        return true;
    return errno == EPIPE ? fail(error, ERROR_SANDBOX_GONE, "the sandbox has died")
                          : fail_errno(error, ERROR_INTERNAL, "cannot show the packages in the sandbox");
}

static enum event_type explain_loss(const struct container *container, struct error *error)
{
    if (!container->heard_from && container->allocation.was_spare)
        return EVENT_STALE;
    fail(error, ERROR_INTERNAL, "the sandbox's init died during the run");
    error_set_hint(error, "run again, or set --retries");
    return EVENT_LOST;
}

static void process_next(struct container *container, struct wait wait, struct event *event, struct error *error)
{
    struct frame frame;
    enum wait_result result = channel_receive(&container->link, wait, &frame);
    if (result != WAIT_READY) {
        event->type = result == WAIT_FAILED ? explain_loss(container, error) : event_of_wait(result);
        return;
    }
    bool is_first = !container->heard_from;
    container->heard_from = true;
    if (frame.type == FRAME_USAGE) {
        container->cpu = frame_take_number(&frame);
        event->type = EVENT_DEADLINE;
    } else if (frame.type == FRAME_MOUNT_CALL || frame.type == FRAME_STATE || !event_read(&frame, is_first, event)) {
        event->type = EVENT_LOST;
        fail(error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    }
}

static uint64_t process_cpu_clock(struct container *container)
{
    return container->cpu;
}

const struct engine process_engine = {
    .name = "process",
    .runs_processes = true,
    .uses_host_python = true,
    .passes_descriptors = true,
    .open = process_open,
    .close = process_close,
    .claim = process_claim,
    .borrow_from = process_borrow_from,
    .lend = process_lend,
    .accepts = process_accepts,
    .is_available = process_is_available,
    .expect = process_expect,
    .start = process_start,
    .send = process_send,
    .next = process_next,
    .cpu_clock = process_cpu_clock,
    .destroy = process_destroy,
    .resume = process_resume,
    .control = process_control,
    .open_stream = process_open_stream,
    .fork = process_fork,
    .restart = process_restart,
    .rest = process_rest,
    .attach = process_attach,
};
