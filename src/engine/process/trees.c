#include "engine/process/trees.h"

#include <poll.h>

#include "base/file.h"
#include "confine/helper.h"

#define ANSWER_TIME (60 * SECOND)

bool answer_await(int socket, enum frame_type type, int cancel, struct parcel *parcel, struct error *error)
{
    *parcel = (struct parcel){0};
    enum wait_result result = wait_for(socket, POLLIN, (struct wait){clock_now() + ANSWER_TIME, cancel});
    if (result == WAIT_CANCELLED)
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (result != WAIT_READY || !parcel_receive(socket, parcel))
        return fail(error, ERROR_INTERNAL, "a sandbox %s",
                    result == WAIT_READY ? "died as it started" : "did not start in time");
    return parcel->frame.type == type || helper_read_refusal(&parcel->frame, error);
}

/* A view is found by the path that the kernel gives it. */
static void list(struct mount_list mounts, bool is_for_rerun, struct order *order, struct buffer *out, int *folders)
{
    for (const struct mount *mount = mounts.items; mount && mount < mounts.items + mounts.count; mount++) {
        SCOPED_BUFFER struct buffer view = {0};
        size_t view_count = is_for_rerun ? 0 : mount->view.count;
        out->failed |= mount->is_private && !path_of_descriptor(mount->folder, &view);
        folders[order->mount_count] = mount->folder;
        order->mounts[order->mount_count++] =
            (struct ordered_mount){-1,           buffer_slice(&mount->host), mount->guest, mount->is_writable,
                                   is_for_rerun, mount->is_private,          view_count,   mount->view.spent};
        frame_put_bytes(out, buffer_slice(mount->is_private ? &view : &mount->host));
        frame_put_bytes(out, slice_of(mount_name(mount)));
        frame_put_number(out, mount->is_writable && !is_for_rerun);
        frame_put_number(out, view_count);
    }
}

/* All the views of a run are in the same. */
static const int *find_namespaces(struct mount_list mounts)
{
    for (size_t i = 0; i < mounts.count; i++)
        if (mounts.items[i].view.namespaces)
            return mounts.items[i].view.namespaces;
    return NULL;
}

bool trees_fetch(const char *program, const struct recipe *recipe, int cancel, struct order *order, struct error *error)
{
    if (recipe->rerun_mounts.count + recipe->mounts.count > MAX_ORDERED_MOUNTS)
        return fail(error, ERROR_INVALID_REQUEST, "a task and its top level may have %d mounts together",
                    MAX_ORDERED_MOUNTS);
    SCOPED_BUFFER struct buffer out = {0};
    const int *namespaces = find_namespaces(recipe->is_rerun ? recipe->rerun_mounts : recipe->mounts);
    int fds[NAMESPACE_COUNT + MAX_ORDERED_MOUNTS] = {namespaces ? namespaces[0] : -1, namespaces ? namespaces[1] : -1};
    int *folders = fds + NAMESPACE_COUNT;
    size_t mark = frame_begin(&out, FRAME_TREES);
    frame_put_number(&out, namespaces != NULL);
    list(recipe->rerun_mounts, true, order, &out, folders);
    list(recipe->mounts, false, order, &out, folders);
    frame_end(&out, mark);

    struct helper *mount_cloner = helper_spawn((char *[]){(char *)program, "clone-mounts", NULL}, error);
    if (!mount_cloner)
        return false;
    SCOPED_PARCEL struct parcel answer = {0};
    bool done = (parcel_send(mount_cloner->channel.socket, &out, fds, NAMESPACE_COUNT + order->mount_count) ||
                 fail_errno(error, ERROR_INTERNAL, "cannot hand over the mounts")) &&
                answer_await(mount_cloner->channel.socket, FRAME_TREES, cancel, &answer, error);
    helper_free(mount_cloner);
    for (size_t i = 0; done && i < order->mount_count; i++)
        order->mounts[i].tree = parcel_take_fd(&answer);
    return done;
}
