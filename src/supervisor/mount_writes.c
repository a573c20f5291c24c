#include "supervisor/mount_writes.h"

#include <fcntl.h>

#include "base/tree.h"

#define SEARCH_TIME (500 * MILLISECOND)

struct search {
    struct timespec since;
    uint64_t deadline;
    bool has_found;
};

/* Where the kernel or the runner refuses, the error is the code's own, and only its hint tells of the limit. */
static bool is_limit(const struct failure *failure, bool was_refused)
{
    const char *hint = buffer_text(&failure->hint);
    return failure->type == ERROR_TIMEOUT || failure->type == ERROR_CPU_LIMIT ||
           failure->type == ERROR_FUEL_EXHAUSTED || failure->type == ERROR_MEMORY_LIMIT ||
           failure->type == ERROR_RESULT_LIMIT ||
           (failure->type && (was_refused || strstr(hint, "--disk") || strstr(hint, "--max-processes")));
}

static bool look_at(void *context, struct tree_entry *entry, struct error *error)
{
    struct search *search = context;
    (void)error;
    search->has_found = !time_is_before(entry->status.st_ctim, search->since);
    return !search->has_found && clock_now() < search->deadline;
}

/* False if all of the mount has been seen to be as it was. */
static bool may_have_changed(const struct mount *mount, struct search *search)
{
    struct error ignored;
    struct tree_entry top = {0};
    SCOPED_FD int folder = openat(mount->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 || fstat(folder, &top.status) != 0 || !look_at(search, &top, &ignored) ||
           !tree_walk(folder, look_at, search, &ignored);
}

static void say_written(struct buffer *message, struct slice mount, bool is_known)
{
    buffer_format(message, "; it %s written to the mount %.*s, where files may be incomplete",
                  is_known ? "had" : "may have", SHOWN(mount));
}

/* Nothing sees a native guest's writes, so the folders are searched for them. */
static void explain_unseen(const struct job *job, struct timespec since, struct buffer *message)
{
    struct search search = {since, clock_now() + SEARCH_TIME};
    const struct mount *suspect = NULL;
    for (size_t i = 0; i < job->grants->mount_count && !search.has_found; i++) {
        const struct mount *mount = &job->grants->mounts[i];
        if (mount->is_writable && (job->run->engine->collect || may_have_changed(mount, &search)))
            suspect = !suspect || search.has_found ? mount : suspect;
    }
    if (suspect && job->run->engine->collect)
        buffer_append_text(message, "; whatever it had written to a mount has not been copied back");
    else if (suspect)
        say_written(message, suspect->guest, search.has_found);
}

void mount_writes_explain(const struct job *job, struct mount_usage *usage, struct timespec since)
{
    struct failure *failure = &job->envelope->outcome.failure;
    if (!failure->type)
        return;
    pthread_mutex_lock(&usage->lock);
    bool is_due = is_limit(failure, usage->was_refused);
    if (is_due && usage->written[0])
        say_written(&failure->message, slice_of(usage->written), true);
    pthread_mutex_unlock(&usage->lock);
    if (is_due && job->run->engine->runs_processes)
        explain_unseen(job, since, &failure->message);
}
