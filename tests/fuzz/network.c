#include "network.h"

#include <fcntl.h>

#include "base/thread.h"
#include "broker/network/http.h"
#include "egress/control.h"
#include "egress/session.h"
#include "fuzzing.h"

#define MOST_CALLS 16

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(egress_open_session) __wrap_egress_open_session;
typeof(egress_start_thread) __wrap_egress_start_thread;
typeof(wait_for) __real_wait_for, __wrap_wait_for;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

struct helper_thread {
    void *(*body)(void *);
    void *context;
    pthread_t thread;
    struct helper_thread *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct helper_thread *threads;
static void (*other_helper)(const int *fds);

static void *run(void *context)
{
    struct helper_thread *own = context;
    hosts_run(own->body, own->context, NULL, NULL);
    return NULL;
}

bool __wrap_egress_start_thread(void *(*body)(void *), void *context)
{
    struct helper_thread *made = malloc(sizeof *made);
    SCOPED_LOCK(&lock);
    CHECK(made);
    *made = (struct helper_thread){body, context, .next = threads};
    threads = made;
    CHECK(thread_start(&made->thread, run, made));
    return true;
}

static struct helper_thread *take_thread(void)
{
    SCOPED_LOCK(&lock);
    struct helper_thread *first = threads;
    threads = first ? first->next : NULL;
    return first;
}

void network_settle(void)
{
    for (struct helper_thread *each = NULL; (each = take_thread()); free(each))
        pthread_join(each->thread, NULL);
    hosts_close();
}

void network_replace_helper(void (*take)(const int *fds))
{
    other_helper = take;
}

bool __wrap_egress_open_session(struct egress *egress, const struct buffer *frame, const int *fds, size_t count,
                                bool allow_weaker, uint64_t *generation, struct error *error)
{
    (void)allow_weaker, (void)error;
    SCOPED_PARCEL struct parcel parcel = {0};
    *generation = egress->generation = 1;
    if (other_helper) {
        other_helper(fds);
        return true;
    }
    buffer_append(&parcel.bytes, buffer_slice(frame));
    parcel.frame = (struct frame){FRAME_EGRESS_OPEN, slice_after(buffer_slice(&parcel.bytes), FRAME_HEADER_SIZE)};
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            parcel.fds[parcel.count++] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
    control_start(&parcel);
    return true;
}

enum wait_result __wrap_wait_for(int fd, short events, struct wait wait)
{
    wait.deadline = fd < 0 && wait.deadline != NEVER ? 0 : wait.deadline;
    return __real_wait_for(fd, events, wait);
}

void check_records(const struct host_call *call)
{
    SCOPED_BUFFER struct buffer json = {0};
    buffer_format(&json, "[[%s],[%s]]", buffer_text(&call->host_requests), buffer_text(&call->denials));
    check_json(&json);
}

static bool make_call(struct network_user *user, struct slice fields, struct buffer *replies)
{
    __attribute__((cleanup(host_call_free))) struct host_call call = {user->broker, user->grants, false, WAIT_FOREVER,
                                                                      .network = user};
    SCOPED_BUFFER struct buffer payload = {0};
    size_t before = replies->length;
    put_fields(&payload, fields);
    if (!host_call_read(&call, &(struct frame){FRAME_CALL, buffer_slice(&payload)}))
        return false;
    /* The others need a supervisor. */
    bool is_tool = host_call_is(&call, "tool");
    if (!host_call_is(&call, "http") && (!is_tool || user->grants->hosts->count))
        return false;
    if (!host_call_begin(&call))
        host_call_finish(&call);
    host_call_write_reply(&call, replies);
    check_records(&call);

    SCOPED_BUFFER struct buffer json = {0};
    struct frame frame = {.rest = slice_after(buffer_slice(replies), before + FRAME_HEADER_SIZE)};
    buffer_append_byte(&json, '[');
    buffer_append(&json, frame_take_bytes(&frame));
    struct slice body = frame_take_bytes(&frame);
    if (is_tool && !call.error.type) {
        buffer_append_byte(&json, ',');
        buffer_append(&json, body);
    }
    buffer_append_byte(&json, ']');
    check_json(&json);
    CHECK(frame_is_spent(&frame));
    return !call.error.type || refused(&call.error);
}

bool network_call(const struct policy *policy, struct slice calls, struct buffer *replies)
{
    struct egress egress = {0};
    __attribute__((cleanup(broker_session_close))) struct broker_session session = {0};
    __attribute__((cleanup(network_close))) struct network network = {0};
    struct broker broker = {policy, &policy->granted, LANGUAGE_PYTHON, .egress = &egress, .session = &session};
    struct network_user user = {&network, &broker, &(struct grants){&policy->granted.hosts, UINT64_MAX}};
    bool is_answered = calls.length;
    network_enter(&user);
    for (int i = 0; i < MOST_CALLS && calls.length; i++)
        is_answered &= make_call(&user, slice_split(&calls, '\v'), replies);
    __attribute__((cleanup(host_call_free))) struct host_call last = {&broker, .network = &user};
    http_note_records(&last);
    check_records(&last);
    return is_answered;
}
