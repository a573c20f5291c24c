#include "broker/network/questions.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "broker/gate.h"

#define MAX_QUESTION KILOBYTE
/* A run that has been refused too often is refused at once, so a guest could have any number of answers. */
#define MOST_ANSWERS 2000

struct answer {
    char host[MAX_HOST_LENGTH + 1];
    uint16_t port;
    struct error refusal;
    struct answer *next;
};

struct questions {
    struct network *network;
    pthread_t thread;
    int wake;
    int cancel;
    struct answer *answers; /* the thread's own */

    /* Under the network's lock. */
    int next_socket;
    bool is_closed;
    const struct network_user *asker;
    pthread_cond_t is_idle;
};

/* What has outlasted its operation is asked for in the name of any other. */
static const struct network_user *claim_asker(struct questions *questions, uint64_t owner)
{
    struct network *network = questions->network;
    SCOPED_LOCK(&network->lock);
    for (const struct network_user *user = LIST_FIRST(&network->users); user; user = LIST_NEXT(user, link))
        if (user->grants->asks && !questions->is_closed && (!questions->asker || user->owner == owner))
            questions->asker = user;
    return questions->asker;
}

/* Returns whether somebody has decided. */
static bool take_to_gate(struct questions *questions, uint64_t owner, struct answer *answer)
{
    static const struct tool tool = {{(char *)"allow_host", sizeof "allow_host" - 1}};
    const struct network_user *user = claim_asker(questions, owner);
    if (!user)
        return fail(&answer->refusal, ERROR_DENIED, "%s is not listed, and can be approved only during a call",
                    answer->host);
    __attribute__((cleanup(host_call_free))) struct host_call call = {
        user->broker, user->grants, .wait = {NEVER, questions->cancel}, .tool = &tool};
    buffer_format(&call.body, "{\"host\":\"%s\",\"port\":%u}", answer->host, answer->port);
    if (!gate_ask(&call)) {
        fail(&answer->refusal, ERROR_DENIED, "the connection to %s:%u was refused: %.200s", answer->host, answer->port,
             call.error.message);
        error_set_hint(&answer->refusal, "have it approved, or list it with --allow-host");
    }
    SCOPED_LOCK(&questions->network->lock);
    bool was_withdrawn = eventfd_read(questions->cancel, &(eventfd_t){0}) == 0;
    questions->asker = NULL;
    pthread_cond_broadcast(&questions->is_idle);
    return !was_withdrawn;
}

static void decide(struct questions *questions, struct frame *frame, struct error *refusal)
{
    struct destination asked;
    struct answer answer = {0};
    fail(refusal, ERROR_DENIED, "only a public host can be approved");
    if (!destination_read(frame, &asked) || !host_copy(asked.host, answer.host) || !host_may_be_public(answer.host))
        return;
    answer.port = asked.port;
    size_t count = 0;
    for (const struct answer *known = questions->answers; known; known = known->next, count++) {
        if (known->port == answer.port && strcmp(known->host, answer.host) == 0) {
            *refusal = known->refusal;
            return;
        }
    }
    if (count >= MOST_ANSWERS) {
        fail(refusal, ERROR_DENIED, "%s is not listed, and a sandbox may ask for %d hosts", answer.host, MOST_ANSWERS);
        error_set_hint(refusal, "list it with --allow-host");
        return;
    }
    struct answer *kept = take_to_gate(questions, asked.number, &answer) ? malloc(sizeof *kept) : NULL;
    *refusal = answer.refusal;
    answer.next = questions->answers;
    if (kept)
        *(questions->answers = kept) = answer;
}

/* False once it is to end. */
static bool change_socket(struct questions *questions, struct channel *channel)
{
    SCOPED_LOCK(&questions->network->lock);
    eventfd_read(questions->wake, &(eventfd_t){0});
    channel_close(channel);
    *channel = channel_make(take_fd(&questions->next_socket), MAX_QUESTION);
    return !questions->is_closed;
}

static void *serve(void *context)
{
    struct questions *questions = context;
    struct channel channel = channel_make(-1, 0);
    for (bool goes_on = true; goes_on;) {
        struct frame frame;
        struct error refusal;
        enum wait_result result = channel_receive(&channel, (struct wait){NEVER, questions->wake}, &frame);
        if (result != WAIT_READY || channel_unsent(&channel)) {
            goes_on = change_socket(questions, &channel);
            continue;
        }
        decide(questions, &frame, &refusal);
        size_t mark = frame_begin(&channel.out, FRAME_EGRESS_QUESTION);
        egress_error_put(&channel.out, &refusal);
        frame_end(&channel.out, mark);
        (void)channel_push(&channel);
    }
    channel_close(&channel);
    return NULL;
}

static void dispose(struct questions *questions)
{
    for (struct answer *answer = NULL; (answer = questions->answers); free(answer))
        questions->answers = answer->next;
    close_fd(&questions->wake);
    close_fd(&questions->cancel);
    close_fd(&questions->next_socket);
    free(questions);
}

static bool start(struct network *network)
{
    struct questions *questions = malloc(sizeof *questions);
    if (!questions)
        return false;
    *questions = (struct questions){network, .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                    .cancel = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .next_socket = -1,
                                    .is_idle = PTHREAD_COND_INITIALIZER};
    if (questions->wake >= 0 && questions->cancel >= 0 && thread_start(&questions->thread, serve, questions))
        return network->questions = questions;
    dispose(questions);
    return false;
}

int questions_open(struct network *network)
{
    int ends[2];
    if ((!network->questions && !start(network)) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    close_fd(&network->questions->next_socket);
    network->questions->next_socket = ends[0];
    eventfd_write(network->questions->wake, 1);
    return ends[1];
}

void questions_withdraw(struct network *network, const struct network_user *user)
{
    struct questions *questions = network->questions;
    if (questions && questions->asker == user)
        eventfd_write(questions->cancel, 1);
    while (network->questions && network->questions->asker == user)
        pthread_cond_wait(&network->questions->is_idle, &network->lock);
}

void questions_close(struct network *network)
{
    pthread_mutex_lock(&network->lock);
    struct questions *questions = network->questions;
    network->is_closed = true;
    if (questions) {
        questions->is_closed = true;
        eventfd_write(questions->wake, 1);
        eventfd_write(questions->cancel, 1);
    }
    pthread_mutex_unlock(&network->lock);
    if (!questions)
        return;
    pthread_join(questions->thread, NULL);
    network->questions = NULL;
    dispose(questions);
}
