#include "engine/process/loans.h"

#include <fcntl.h>
#include <poll.h>

#include "base/stamp.h"
#include "base/thread.h"
#include "engine/process/trees.h"

/* The resident gives up on a template well before this. */
#define EXTRA_TIME (90 * SECOND)

static bool send_numbers(int loan, enum frame_type type, const uint64_t *numbers, size_t count, int fd, int other_fd)
{
    SCOPED_BUFFER struct buffer out = {0};
    size_t mark = frame_begin(&out, type);
    for (size_t i = 0; i < count; i++)
        frame_put_number(&out, numbers[i]);
    frame_end(&out, mark);
    return parcel_send(loan, &out, (int[]){fd, other_fd}, 2);
}

int loan_open(struct resident *resident, struct slice blueprint, uint64_t timeout, int cancel, unsigned *isolation,
              struct error *error)
{
    SCOPED_FD int loan = resident_connect(resident);
    SCOPED_BUFFER struct buffer out = {0};
    SCOPED_PARCEL struct parcel answer = {0};
    if (loan < 0)
        return -1;
    size_t mark = frame_begin(&out, FRAME_BORROW);
    frame_put_number(&out, timeout);
    frame_put_bytes(&out, blueprint);
    frame_end(&out, mark);
    struct wait wait = {add_saturating(clock_now() + EXTRA_TIME, timeout), cancel};
    if (!parcel_send(loan, &out, NULL, 0) || wait_for(loan, POLLIN, wait) != WAIT_READY ||
        !parcel_receive(loan, &answer))
        return -1;
    if (answer.frame.type == FRAME_UNAVAILABLE)
        helper_read_refusal(&answer.frame, error);
    if (answer.frame.type != FRAME_READY)
        return -1;
    *isolation = (unsigned)frame_take_number(&answer.frame);
    return take_fd(&loan);
}

static bool fail_lost(struct error *error)
{
    return fail_errno(error, ERROR_INTERNAL, "the resident has gone");
}

bool loan_order(int loan, struct order *order, int cancel, struct allocation *allocation, struct error *error)
{
    SCOPED_PARCEL struct parcel answer = {0};
    /* An order has a link, but the resident puts its own in the place of this one. */
    order->link = open("/", O_PATH | O_CLOEXEC);
    bool is_sent = (order->link >= 0 && order_send(loan, order)) || fail_lost(error);
    order_close(order);
    if (!is_sent || !answer_await(loan, FRAME_LENT, cancel, &answer, error))
        return false;
    allocation->cgroup = frame_take_number(&answer.frame);
    allocation->was_spare = frame_take_number(&answer.frame);
    allocation->link = parcel_take_fd(&answer);
    return allocation->link >= 0 || fail(error, ERROR_INTERNAL, "the resident broke the protocol");
}

bool loan_confirm(int loan, int init, int guest, struct error *error)
{
    return send_numbers(loan, FRAME_BORROWED, NULL, 0, init, guest) || fail_lost(error);
}

bool loan_read_request(struct frame *frame, struct loan_request *request)
{
    request->timeout = frame_take_number(frame);
    request->frame = frame_take_bytes(frame);
    struct frame inner = {.rest = request->frame};
    uint64_t length = frame_take_integer(&inner, sizeof(uint32_t));
    inner.type = (uint32_t)frame_take_integer(&inner, sizeof(uint32_t));
    return frame_is_spent(frame) && length == inner.rest.length && blueprint_read(&inner, &request->blueprint);
}

/* Of the system, a template holds only a few files of /etc, and those are replaced whenever a library is installed. */
static void list_sources(const struct template *template, const struct blueprint *blueprint, struct buffer *paths)
{
    buffer_append(paths, (struct slice){"/etc", sizeof "/etc"});
    for (struct frame folders = {.rest = blueprint->folders}; folders.rest.length && !folders.broken;) {
        buffer_append(paths, frame_take_bytes(&folders));
        buffer_append_byte(paths, '\0');
    }
    buffer_append(paths, buffer_slice(&template->sources));
}

/* Whether one that started now would load the same files. It is stamped as soon as it is warm. */
static bool is_current(struct template *template, const struct blueprint *blueprint)
{
    SCOPED_BUFFER struct buffer paths = {0};
    list_sources(template, blueprint, &paths);
    if (paths.failed || (blueprint->kind == TEMPLATE_FORKING && !template->sources.length))
        return false;
    SCOPED_LOCK(&template->lock);
    if (template->stamp.length)
        return template->is_stamped && stamp_holds(buffer_slice(&paths), buffer_slice(&template->stamp));
    uint64_t began = clock_read(CLOCK_REALTIME) - (clock_now() - template->made);
    return template->is_stamped = stamp_take(buffer_slice(&paths), began, &template->stamp);
}

/* One that began after the request is as good as the borrower's own would be, whatever has changed meanwhile. */
static struct template *take_current(struct templates *templates, const struct loan_request *request, int loan,
                                     struct error *error)
{
    for (uint64_t asked = clock_now();;) {
        struct template *template =
            template_take(templates, request->frame, request->blueprint.allow_weaker, request->timeout, loan, error);
        if (!template || is_current(template, &request->blueprint) || template->made >= asked)
            return template;
        template_give(templates, template, true);
    }
}

static bool await_parcel(int loan, struct parcel *parcel)
{
    return wait_for(loan, POLLIN, WAIT_FOREVER) == WAIT_READY && parcel_receive(loan, parcel);
}

static bool fill_order(struct templates *templates, int loan, struct lent *lent, struct error *error)
{
    SCOPED_PARCEL struct parcel parcel = {0};
    struct order order;
    struct allocation allocation;
    if (!await_parcel(loan, &parcel))
        return false;
    if (!order_read(&parcel, &order) || order.cgroup_version) {
        order_close(&order);
        return false;
    }
    close_fd(&order.link);
    /* Until the borrower says that the sandbox has greeted it. */
    lent->has_failed = true;
    if (!template_order(templates, lent->template, &order, &allocation, error))
        return false;
    SCOPED_FD int link = allocation.link;
    lent->cgroup = allocation.cgroup;
    return send_numbers(loan, FRAME_LENT, (uint64_t[]){allocation.cgroup, allocation.was_spare}, 2, link, -1);
}

void loan_serve(struct templates *templates, int loan, struct frame *request, struct lent *lent, struct error *error)
{
    SCOPED_PARCEL struct parcel confirmation = {0};
    struct loan_request wanted;
    *lent = (struct lent){.init = -1, .guest = -1};
    if (!loan_read_request(request, &wanted) || wanted.blueprint.has_cgroups != templates_have_cgroups(templates) ||
        !(lent->template = take_current(templates, &wanted, loan, error)) ||
        !send_numbers(loan, FRAME_READY, (uint64_t[]){lent->template->zygote->isolation}, 1, -1, -1) ||
        !fill_order(templates, loan, lent, error) || !await_parcel(loan, &confirmation) ||
        confirmation.frame.type != FRAME_BORROWED)
        return;
    lent->has_failed = false;
    lent->init = parcel_take_fd(&confirmation);
    lent->guest = parcel_take_fd(&confirmation);
    (void)!wait_for(loan, POLLIN, WAIT_FOREVER);
}
