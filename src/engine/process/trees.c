#include "engine/process/trees.h"

#include <poll.h>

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

static void list(struct mount_list mounts, bool is_for_rerun, struct order *order, struct buffer *out, int *folders)
{
    for (const struct mount *mount = mounts.items; mount && mount < mounts.items + mounts.count; mount++) {
        folders[order->mount_count] = mount->folder;
        order->mounts[order->mount_count++] =
            (struct ordered_mount){-1, buffer_slice(&mount->host), mount->guest, mount->is_writable, is_for_rerun};
        frame_put_bytes(out, buffer_slice(&mount->host));
        frame_put_bytes(out, slice_of(mount_name(mount)));
        frame_put_number(out, mount->is_writable && !is_for_rerun);
    }
}

bool trees_fetch(const char *program, const struct recipe *recipe, int cancel, struct order *order, struct error *error)
{
    if (recipe->rerun_mounts.count + recipe->mounts.count > MAX_ORDERED_MOUNTS)
        return fail(error, ERROR_INVALID_REQUEST, "a task and its top level may have %d mounts together",
                    MAX_ORDERED_MOUNTS);
    SCOPED_BUFFER struct buffer out = {0};
    int folders[MAX_ORDERED_MOUNTS];
    size_t mark = frame_begin(&out, FRAME_TREES);
    list(recipe->rerun_mounts, true, order, &out, folders);
    list(recipe->mounts, false, order, &out, folders);
    frame_end(&out, mark);

    struct helper *mount_cloner = helper_spawn((char *[]){(char *)program, "clone-mounts", NULL}, error);
    if (!mount_cloner)
        return false;
    SCOPED_PARCEL struct parcel answer = {0};
    bool done = (parcel_send(mount_cloner->channel.socket, &out, folders, order->mount_count) ||
                 fail_errno(error, ERROR_INTERNAL, "cannot hand over the mounts")) &&
                answer_await(mount_cloner->channel.socket, FRAME_TREES, cancel, &answer, error);
    helper_free(mount_cloner);
    for (size_t i = 0; done && i < order->mount_count; i++)
        order->mounts[i].tree = parcel_take_fd(&answer);
    return done;
}
