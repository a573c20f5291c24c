#include "wire/files/frames.h"

static bool is_path(struct slice path)
{
    return path.length < MAX_PATH_LENGTH && !slice_has(path, '\0');
}

void file_request_write(struct buffer *out, const struct file_request *request)
{
    frame_put_number(out, request->kind);
    frame_put_number(out, request->number);
    frame_put_bytes(out, request->path);
    frame_put_bytes(out, request->data);
}

bool file_request_read(struct frame *frame, struct file_request *request)
{
    request->kind = (enum file_request_kind)smaller(frame_take_number(frame), FILE_REQUEST_COUNT);
    request->number = frame_take_number(frame);
    request->path = frame_take_bytes(frame);
    request->data = frame_take_bytes(frame);
    return request->kind < FILE_REQUEST_COUNT && is_path(request->path) && slice_starts(request->path, "/") &&
           (request->kind != FILE_MOVE || (is_path(request->data) && slice_starts(request->data, "/"))) &&
           frame_is_spent(frame);
}

void file_event_write(struct buffer *out, const struct file_event *event)
{
    frame_put_number(out, event->kind);
    frame_put_bytes(out, event->path);
}

bool file_event_read(struct frame *frame, struct file_event *event)
{
    event->kind = (enum file_event_kind)smaller(frame_take_number(frame), FILE_EVENT_COUNT);
    event->path = frame_take_bytes(frame);
    for (struct slice rest = event->path; rest.length;) {
        struct slice name = slice_split(&rest, '/');
        if (name.length == 0 || slice_is(name, ".") || slice_is(name, ".."))
            return false;
    }
    return event->kind < FILE_EVENT_COUNT && is_path(event->path) && frame_is_spent(frame);
}

void file_entry_write(struct buffer *out, const struct file_entry *entry)
{
    frame_put_bytes(out, entry->name);
    frame_put_number(out, entry->type);
    frame_put_number(out, entry->type == FILE_REGULAR ? entry->size : 0);
    frame_put_number(out, entry->mode);
    frame_put_number(out, entry->modified);
    frame_put_bytes(out, entry->target);
}

/* A caller may join a name to a path of its own, so none may lead elsewhere. */
bool file_entry_read(struct frame *fields, struct file_entry *entry)
{
    *entry = (struct file_entry){.name = frame_take_bytes(fields)};
    entry->type = (enum file_type)smaller(frame_take_number(fields), FILE_OTHER);
    entry->size = frame_take_number(fields);
    entry->mode = frame_take_number(fields) & 07777;
    entry->modified = frame_take_number(fields);
    entry->target = frame_take_bytes(fields);
    return !fields->broken && is_path(entry->name) && !slice_has(entry->name, '/') && !slice_is(entry->name, ".") &&
           !slice_is(entry->name, "..") && is_path(entry->target) && entry->size <= INT64_MAX;
}
