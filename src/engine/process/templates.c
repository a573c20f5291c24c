#include "engine/process/templates.h"

#include <sys/socket.h>

#include "base/file.h"
#include "base/thread.h"
#include "model/units.h"

#define MAX_IDLE 8
/* A template's forks share its hash seed and address layout, so none is kept for long. */
#define LIFETIME (SECOND * 60 * 15)
#define ORDER_TIME_SECONDS 10
/* However short a run's timeout, a template may stall for the first, and take the second in all. */
#define STALL_TIME (2 * SECOND)
#define WARMING_TIME (60 * SECOND)
#define WARMING_TICK (50 * MILLISECOND)

void templates_init(struct templates *templates, const char *folder)
{
    *templates = (struct templates){.lock = PTHREAD_MUTEX_INITIALIZER};
    buffer_format(&templates->program, "%s/cloche-nursery", folder);
}

static void template_free(struct templates *templates, struct template *template)
{
    for (size_t i = 0; i < template->spare_count; i++)
        close_fd(&template->spares[i].link);
    helper_free(template->zygote);
    for (size_t i = 0; i < template->spare_count; i++)
        cgroups_give(&templates->cgroups, template->spares[i].cgroup, false);
    buffer_free(&template->blueprint);
    buffer_free(&template->sources);
    buffer_free(&template->stamp);
    pthread_mutex_destroy(&template->lock);
    free(template);
}

static void free_all(struct templates *templates, struct template *first)
{
    for (struct template *next = NULL; first; first = next) {
        next = first->next;
        template_free(templates, first);
    }
}

void templates_destroy(struct templates *templates)
{
    free_all(templates, templates->first);
    if (templates->has_looked_for_cgroups)
        cgroups_close(&templates->cgroups);
    buffer_free(&templates->program);
    pthread_mutex_destroy(&templates->lock);
}

bool templates_have_cgroups(struct templates *templates)
{
    pthread_mutex_lock(&templates->lock);
    if (!templates->has_looked_for_cgroups) {
        SCOPED_BUFFER struct buffer membership = {0};
        struct error ignored;
        (void)file_read("/proc/self/cgroup", MEGABYTE, -1, &membership, &ignored);
        cgroups_open(&templates->cgroups, buffer_slice(&membership), "/sys/fs/cgroup");
        templates->has_looked_for_cgroups = true;
    }
    pthread_mutex_unlock(&templates->lock);
    return templates->cgroups.version;
}

static struct template *find(struct templates *templates, struct slice blueprint)
{
    uint64_t now = clock_now();
    struct template *found = NULL;
    for (struct template **link = &templates->first; *link && !found; link = found ? link : &(*link)->next) {
        (*link)->is_retired |= now - (*link)->made > LIFETIME;
        if (!(*link)->is_retired && slice_equals(buffer_slice(&(*link)->blueprint), blueprint)) {
            found = *link;
            *link = found->next;
        }
    }
    if (!found && (found = malloc(sizeof *found))) {
        *found = (struct template){.made = now, .lock = PTHREAD_MUTEX_INITIALIZER};
        buffer_append(&found->blueprint, blueprint);
    }
    if (found) {
        found->next = templates->first;
        templates->first = found;
        found->users++;
    }
    return found;
}

static bool start(const struct templates *templates, struct template *template, struct error *error)
{
    template->zygote = helper_spawn((char *[]){(char *)buffer_text(&templates->program), NULL}, error);
    if (!template->zygote)
        return false;
    template->zygote->has_child = true;
    int socket = template->zygote->channel.socket;
    struct timeval patience = {ORDER_TIME_SECONDS};
    return (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
            parcel_send(socket, &template->blueprint, NULL, 0)) ||
           fail_errno(error, ERROR_INTERNAL, "cannot start a template");
}

/* With the lock: listens to the zygote for a moment, unless it is ready. False if it has failed. */
static bool advance(const struct templates *templates, struct template *template, int cancel, struct error *error)
{
    if (template->is_warm)
        return true;
    if (template->zygote || start(templates, template, error)) {
        struct frame frame;
        enum wait_result result =
            channel_receive(&template->zygote->channel, (struct wait){clock_now() + WARMING_TICK, cancel}, &frame);
        if (result == WAIT_DEADLINE || result == WAIT_CANCELLED)
            return true;
        if (result == WAIT_READY && frame.type == FRAME_SOURCES) {
            buffer_free(&template->sources);
            buffer_append(&template->sources, frame.rest);
            return true;
        }
        bool is_news = result == WAIT_READY && frame.type == FRAME_USAGE;
        template->stalled = is_news ? frame_take_number(&frame) : 0;
        if (is_news || (template->is_warm = helper_take_greeting(template->zygote, result, &frame, error)))
            return true;
    }
    helper_free(template->zygote);
    template->zygote = NULL;
    return false;
}

static bool check_patience(const struct template *template, uint64_t waited, uint64_t timeout, struct error *error)
{
    uint64_t most_stalled = larger(timeout, STALL_TIME);
    uint64_t most_in_all = larger(timeout, WARMING_TIME);
    if (smaller(template->stalled, waited) >= most_stalled)
        fail(error, ERROR_TIMEOUT, "the interpreter hung for %s as it started and imported the code's libraries",
             units_show_duration(most_stalled).text);
    else if (waited >= most_in_all)
        fail(error, ERROR_TIMEOUT, "the interpreter took more than %s to start and import the code's libraries",
             units_show_duration(most_in_all).text);
    else
        return true;
    return with_hint(error, "see that those imports finish with no network, or raise the limit with --timeout");
}

/* Whoever has the lock listens for all who wait, each of whom has a timeout of their own. */
static bool warm(const struct templates *templates, struct template *template, uint64_t timeout, int cancel,
                 struct error *error)
{
    for (uint64_t begun = clock_now(); !template->is_warm;) {
        if (wait_is_cancelled(cancel))
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (!check_patience(template, clock_now() - begun, timeout, error))
            return false;
        struct timespec until = clock_timespec(clock_now() + WARMING_TICK);
        if (pthread_mutex_clocklock(&template->lock, CLOCK_MONOTONIC, &until) != 0)
            continue;
        bool is_sound = advance(templates, template, cancel, error);
        pthread_mutex_unlock(&template->lock);
        if (!is_sound)
            return false;
    }
    return true;
}

struct template *template_take(struct templates *templates, struct slice blueprint, bool allow_weaker, uint64_t timeout,
                               int cancel, struct error *error)
{
    pthread_mutex_lock(&templates->lock);
    struct template *template = find(templates, blueprint);
    pthread_mutex_unlock(&templates->lock);
    if (!template) {
        fail_no_memory(error);
        return NULL;
    }
    if (warm(templates, template, timeout, cancel, error) &&
        helper_await(template->zygote, allow_weaker, cancel, error))
        return template;
    template_give(templates, template, error->type != ERROR_CANCELLED);
    return NULL;
}

void template_expect(struct templates *templates, struct slice blueprint)
{
    struct error ignored;
    pthread_mutex_lock(&templates->lock);
    struct template *template = find(templates, blueprint);
    pthread_mutex_unlock(&templates->lock);
    if (!template)
        return;
    if (pthread_mutex_trylock(&template->lock) == 0) {
        if (!template->zygote && !start(templates, template, &ignored))
            helper_free(take_pointer(&template->zygote));
        pthread_mutex_unlock(&template->lock);
    }
    pthread_mutex_lock(&templates->lock);
    template->users--;
    pthread_mutex_unlock(&templates->lock);
}

void template_give(struct templates *templates, struct template *template, bool has_failed)
{
    struct template *ended = NULL;
    size_t idle = 0;
    pthread_mutex_lock(&templates->lock);
    template->users--;
    template->is_retired |= has_failed || !(template->users || template->is_warm);
    for (struct template **link = &templates->first; *link;) {
        struct template *one = *link;
        if (one->users || (!one->is_retired && ++idle <= MAX_IDLE)) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        one->next = ended;
        ended = one;
    }
    pthread_mutex_unlock(&templates->lock);
    free_all(templates, ended);
}

static bool place_order(struct templates *templates, struct template *template, struct order *order,
                        struct allocation *allocation, struct error *error)
{
    int ends[2] = {-1, -1};
    *allocation = (struct allocation){.link = -1};
    bool placed = cgroups_take(&templates->cgroups, order, &allocation->cgroup, error);
    if (placed && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        placed = fail_errno(error, ERROR_UNAVAILABLE, "cannot make a socket for a sandbox");
        error_set_hint(error, "run fewer at once, or raise the limit on open files (ulimit -n)");
    }
    order->link = ends[1];
    placed = placed && (order_send(template->zygote->channel.socket, order) ||
                        fail_errno(error, ERROR_INTERNAL, "the template has gone"));
    order_close(order);
    if (placed)
        allocation->link = take_fd(&ends[0]);
    else
        cgroups_give(&templates->cgroups, allocation->cgroup, false);
    close_fd(&ends[0]);
    return placed;
}

bool template_order(struct templates *templates, struct template *template, struct order *order,
                    struct allocation *allocation, struct error *error)
{
    bool placed = true;
    pthread_mutex_lock(&template->lock);
    template->served += order_is_plain(order);
    if (!order_is_plain(order) || template->spare_count == 0) {
        placed = place_order(templates, template, order, allocation, error);
    } else {
        *allocation = template->spares[0];
        allocation->was_spare = true;
        memmove(template->spares, template->spares + 1, --template->spare_count * sizeof *allocation);
    }
    pthread_mutex_unlock(&template->lock);
    return placed;
}

void template_restock(struct templates *templates, struct template *template)
{
    struct error ignored;
    pthread_mutex_lock(&template->lock);
    while (template->served > 1 && template->spare_count < SPARE_COUNT &&
           place_order(templates, template, &(struct order){.is_spare = true}, &template->spares[template->spare_count],
                       &ignored))
        template->spare_count++;
    pthread_mutex_unlock(&template->lock);
}
