#include "wire/zygote.h"

void blueprint_write(struct buffer *out, const struct blueprint *blueprint)
{
    size_t mark = frame_begin(out, FRAME_BLUEPRINT);
    frame_put_number(out, blueprint->kind);
    frame_put_number(out, blueprint->allow_weaker);
    frame_put_number(out, blueprint->has_cgroups);
    frame_put_bytes(out, blueprint->arguments);
    frame_put_bytes(out, blueprint->environment);
    frame_put_bytes(out, blueprint->folders);
    frame_put_bytes(out, blueprint->temporary);
    frame_end(out, mark);
}

bool blueprint_read(struct frame *frame, struct blueprint *blueprint)
{
    blueprint->kind = (enum template_kind)smaller(frame_take_number(frame), TEMPLATE_SHELL);
    blueprint->allow_weaker = frame_take_number(frame);
    blueprint->has_cgroups = frame_take_number(frame);
    blueprint->arguments = frame_take_bytes(frame);
    blueprint->environment = frame_take_bytes(frame);
    blueprint->folders = frame_take_bytes(frame);
    blueprint->temporary = frame_take_bytes(frame);
    return frame->type == FRAME_BLUEPRINT && frame_is_spent(frame);
}

static bool has_file(const struct order *order, size_t file)
{
    return order->cgroup_version == 1 || (order->cgroup_version && file != CGROUP_JOIN_CPU);
}

bool order_send(int socket, const struct order *order)
{
    SCOPED_BUFFER struct buffer out = {0};
    int fds[1 + CGROUP_FILE_COUNT + MAX_ORDERED_MOUNTS] = {order->link};
    size_t count = 1;
    size_t mark = frame_begin(&out, FRAME_ORDER);
    frame_put_number(&out, order->cgroup_version);
    frame_put_number(&out, order->is_rerun);
    frame_put_number(&out, order->has_home);
    frame_put_number(&out, order->is_spare);
    for (size_t file = 0; file < CGROUP_FILE_COUNT; file++)
        fds[count++] = has_file(order, file) ? order->cgroup[file] : -1;
    for (const struct ordered_mount *mount = order->mounts; mount < order->mounts + order->mount_count; mount++) {
        fds[count++] = mount->tree;
        frame_put_bytes(&out, mount->host);
        frame_put_bytes(&out, mount->guest);
        frame_put_number(&out, mount->is_writable);
        frame_put_number(&out, mount->is_for_rerun);
        frame_put_number(&out, mount->is_private);
        frame_put_number(&out, mount->view_count);
        frame_put_number(&out, mount->spent);
    }
    frame_end(&out, mark);
    return parcel_send(socket, &out, fds, count);
}

bool order_read(struct parcel *parcel, struct order *order)
{
    struct frame *frame = &parcel->frame;
    order->link = parcel_take_fd(parcel);
    order->cgroup_version = frame_take_number(frame);
    order->is_rerun = frame_take_number(frame);
    order->has_home = frame_take_number(frame);
    order->is_spare = frame_take_number(frame);
    for (size_t file = 0; file < CGROUP_FILE_COUNT; file++)
        order->cgroup[file] = has_file(order, file) ? parcel_take_fd(parcel) : -1;
    for (order->mount_count = 0; frame->rest.length && !frame->broken && order->mount_count < MAX_ORDERED_MOUNTS;) {
        struct ordered_mount *mount = &order->mounts[order->mount_count++];
        mount->tree = parcel_take_fd(parcel);
        mount->host = frame_take_bytes(frame);
        mount->guest = frame_take_bytes(frame);
        mount->is_writable = frame_take_number(frame);
        mount->is_for_rerun = frame_take_number(frame);
        mount->is_private = frame_take_number(frame);
        mount->view_count = smaller(frame_take_number(frame), MAX_VIEWS);
        mount->spent = frame_take_number(frame);
    }
    return frame->type == FRAME_ORDER && frame_is_spent(frame);
}

void order_close(struct order *order)
{
    close_fd(&order->link);
    for (size_t file = 0; file < CGROUP_FILE_COUNT; file++)
        if (has_file(order, file))
            close_fd(&order->cgroup[file]);
    for (size_t i = 0; i < order->mount_count; i++)
        close_fd(&order->mounts[i].tree);
}
