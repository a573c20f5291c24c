/* A savepoint for each member would copy every page that it changes. So there are none: a member that refuses has
 * usually written nothing, and otherwise the group is undone and each member has a transaction of its own. */
#include "ledger/group_commit.h"

#include <sched.h>

#include "base/clock.h"
#include "base/thread.h"
#include "ledger/ledger.h"

/* These bound how long the ledger is held, which those who check and revoke tokens wait for. */
#define MAX_MEMBERS 64
#define MAX_GROUP_SIZE MEGABYTE

#define BUSY_GAP MILLISECOND
#define GATHER_ROUNDS 3

static enum ledger_mode mode_of(bool is_durable)
{
    return is_durable ? LEDGER_DURABLE : LEDGER_WRITE;
}

static bool commit_alone(struct ledger *ledger, const struct submission *submission)
{
    struct error *error = submission->error;
    return ledger_begin(ledger, mode_of(submission->is_durable), error) &&
           ledger_end(ledger, submission->write(ledger, submission->context, error), error);
}

static bool commit_together(struct ledger *ledger, struct submission *group)
{
    struct error ignored; /* each member will meet it again, or be spared it */
    bool is_durable = false;
    for (const struct submission *each = group; each; each = each->next)
        is_durable |= each->is_durable;
    if (!ledger_begin(ledger, mode_of(is_durable), &ignored))
        return false;
    bool is_sound = true;
    for (struct submission *each = group; each && is_sound; each = each->next) {
        int64_t changes = ledger_count_changes(ledger);
        bool is_kept = each->write(ledger, each->context, each->error);
        each->result = is_kept ? SUBMISSION_KEPT : SUBMISSION_REFUSED;
        is_sound = is_kept || ledger_count_changes(ledger) == changes;
    }
    return ledger_end(ledger, is_sound, &ignored);
}

static void commit(struct ledger *ledger, struct submission *group)
{
    if (!group->next)
        group->result = commit_alone(ledger, group) ? SUBMISSION_KEPT : SUBMISSION_REFUSED;
    else if (!commit_together(ledger, group))
        for (struct submission *each = group; each; each = each->next)
            each->result = SUBMISSION_UNDONE;
}

static bool needs_leader(const struct commit_queue *queue)
{
    return !queue->has_leader && queue->first && queue->first->state == SUBMISSION_READY;
}

/* Those at the front that are ready, of which there is at least one. */
static struct submission *take_group(struct commit_queue *queue)
{
    struct submission *group = queue->first;
    struct submission *last = group;
    size_t size = group->size;
    for (size_t count = 1; count < MAX_MEMBERS && last->next && last->next->state == SUBMISSION_READY; count++) {
        size += last->next->size;
        if (size > MAX_GROUP_SIZE)
            break;
        last = last->next;
    }
    queue->first = last->next;
    last->next = NULL;
    for (struct submission *each = group; each; each = each->next)
        each->state = SUBMISSION_TAKEN;
    return group;
}

/* A commit is over too soon for a group to form behind it. So the leader lets the threads that are waiting for its
 * processor go first, for as long as that brings members. Unlike a timed wait, this leaves no processor idle. */
static void gather(struct commit_queue *queue)
{
    const struct submission *last = NULL;
    for (int round = 0; round < GATHER_ROUNDS && queue->last != last; round++) {
        last = queue->last;
        pthread_mutex_unlock(&queue->lock);
        sched_yield();
        pthread_mutex_lock(&queue->lock);
    }
}

/* It is called with the queue's lock, and releases that. */
static void lead(struct ledger *ledger)
{
    struct commit_queue *queue = &ledger->queue;
    queue->has_leader = true;
    if (queue->submitted_at < queue->busy_until)
        gather(queue);
    struct submission *group = take_group(queue);
    unsigned turn = queue->turn;
    queue->turn = !turn;
    pthread_mutex_unlock(&queue->lock);

    commit(ledger, group);

    pthread_mutex_lock(&queue->lock);
    for (struct submission *each = group; each; each = each->next)
        each->state = SUBMISSION_SETTLED;
    queue->has_leader = false;
    bool has_more = needs_leader(queue);
    pthread_mutex_unlock(&queue->lock);
    if (has_more)
        pthread_cond_signal(&queue->settled[!turn]);
    pthread_cond_broadcast(&queue->settled[turn]);
}

void group_commit_enqueue(struct ledger *ledger, struct submission *submission)
{
    struct commit_queue *queue = &ledger->queue;
    SCOPED_LOCK(&queue->lock);
    uint64_t now = clock_now();
    if (now - queue->submitted_at < BUSY_GAP && !pthread_equal(queue->submitter, pthread_self()))
        queue->busy_until = now + BUSY_GAP;
    queue->submitter = pthread_self();
    queue->submitted_at = now;
    submission->state = SUBMISSION_QUEUED;
    submission->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = submission;
    queue->last = submission;
}

bool group_commit_await(struct ledger *ledger, struct submission *submission, struct error *error)
{
    struct commit_queue *queue = &ledger->queue;
    struct error cause = {0};
    pthread_mutex_lock(&queue->lock);
    submission->error = &cause;
    submission->state = SUBMISSION_READY;
    while (submission->state != SUBMISSION_SETTLED) {
        if (needs_leader(queue)) {
            lead(ledger);
            pthread_mutex_lock(&queue->lock);
        } else {
            pthread_cond_wait(&queue->settled[queue->turn ^ (submission->state == SUBMISSION_TAKEN)], &queue->lock);
        }
    }
    pthread_mutex_unlock(&queue->lock);
    bool is_kept = submission->result == SUBMISSION_KEPT ||
                   (submission->result == SUBMISSION_UNDONE && commit_alone(ledger, submission));
    submission->error = NULL;
    if (!is_kept)
        *error = cause;
    return is_kept;
}

bool group_commit(struct ledger *ledger, struct submission *submission, struct error *error)
{
    group_commit_enqueue(ledger, submission);
    return group_commit_await(ledger, submission, error);
}
