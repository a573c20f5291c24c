#include "supervisor/sandbox/own_output.h"

#include <fcntl.h>

#include "base/tree.h"
#include "model/value.h"
#include "supervisor/returned_files.h"
#include "supervisor/sandbox/layers.h"
#include "workspace/mirror.h"

struct search {
    struct timespec since;
    int folder;
    struct job job;
    struct returned_files files;
    uint64_t room;
};

static int open_output(int folder)
{
    return openat(folder, "output", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* What an earlier call wrote must be stamped earlier than anything that this one does. */
struct own_output own_output_mark(const struct sandbox *sandbox)
{
    const struct grants *grants = sandbox_grants(sandbox);
    struct own_output output = {-1};
    for (size_t i = 0; !sandbox->group->engine->runs_processes && i < grants->mount_count; i++)
        output.folder = mount_is_own(&grants->mounts[i]) ? grants->mounts[i].folder : output.folder;
    SCOPED_FD int earlier = output.folder >= 0 ? open_output(output.folder) : -1;
    for (uint64_t now = clock_read(CLOCK_REALTIME); earlier >= 0 && clock_read(CLOCK_REALTIME_COARSE) <= now;)
        usleep(500);
    output.since = clock_timespec(earlier >= 0 ? clock_read(CLOCK_REALTIME_COARSE) : 0);
    return output;
}

static bool take_file(void *context, struct tree_entry *entry, struct error *error)
{
    struct search *search = context;
    SCOPED_BUFFER struct buffer fields = {0};
    SCOPED_BUFFER struct buffer contents = {0};
    uint64_t size = (uint64_t)entry->status.st_size;
    if (!S_ISREG(entry->status.st_mode) || time_is_before(entry->status.st_ctim, search->since) ||
        !value_is_file_name(entry->path))
        return true;
    if (size > search->room || !mirror_read(search->folder, entry->path, size, &contents))
        return fail(error, ERROR_RESULT_LIMIT, "the files in output/ are too large to return");
    search->room -= size;
    frame_put_bytes(&fields, entry->path);
    frame_put_bytes(&fields, buffer_slice(&contents));
    return returned_files_take(&search->files, &search->job, (struct frame){FRAME_FILE, buffer_slice(&fields)}, error);
}

void own_output_collect(const struct own_output *output, struct run *run, struct envelope *envelope)
{
    struct error error;
    SCOPED_FD int folder = run && output->folder >= 0 ? open_output(output->folder) : -1;
    if (folder < 0)
        return;
    struct search search = {output->since,
                            folder,
                            {run, .envelope = envelope, .launch = run->spec->launch},
                            .room = smaller(run->spec->launch.disk, MAX_FILES_SIZE)};
    if (!tree_walk(folder, take_file, &search, &error) && !envelope->outcome.failure.type)
        outcome_fail(&envelope->outcome, &error);
}
