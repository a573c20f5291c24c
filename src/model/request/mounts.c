#include "model/request/mounts.h"

#include "model/value.h"

static void descend(struct buffer *out, struct slice path)
{
    while (path.length) {
        struct slice name = slice_split(&path, '/');
        if (slice_is(name, "..")) {
            buffer_truncate(out,
                            out->length - smaller(out->length, slice_after_last(buffer_slice(out), '/').length + 1));
        } else if (name.length && !slice_is(name, ".")) {
            buffer_append_byte(out, '/');
            buffer_append(out, name);
        }
    }
}

void path_resolve(struct buffer *out, struct slice base, struct slice path)
{
    buffer_clear(out);
    if (!slice_starts(path, "/"))
        descend(out, base);
    descend(out, path);
    if (out->length == 0)
        buffer_append_byte(out, '/');
}

struct parts {
    struct slice host;
    struct slice guest;
    struct slice mode;
};

static struct parts split_text(struct slice text)
{
    struct parts parts = {text};
    struct slice last = slice_after_last(text, ':');
    if (last.length < text.length && !slice_ends(slice_first(text, text.length - last.length), "::") &&
        !slice_has(last, '/')) {
        parts.mode = last;
        parts.host.length -= last.length + 1;
    }
    const char *alias = memmem(parts.host.data, parts.host.length, "::", 2);
    if (alias) {
        parts.guest = slice_after(parts.host, (size_t)(alias - text.data) + 2);
        parts.host.length = (size_t)(alias - text.data);
    }
    return parts;
}

static bool split_object(yyjson_val *entry, struct parts *parts)
{
    *parts = (struct parts){json_member(entry, "path"), json_member(entry, "guest"), json_member(entry, "mode")};
    size_t nulls =
        (size_t)yyjson_is_null(yyjson_obj_get(entry, "guest")) + yyjson_is_null(yyjson_obj_get(entry, "mode"));
    return yyjson_obj_size(entry) == 1 + nulls + (parts->guest.length > 0) + (parts->mode.length > 0);
}

static bool read_wish(yyjson_val *entry, struct mount_wish *wish, struct error *error)
{
    struct parts parts = split_text(json_text(entry));
    if ((!yyjson_is_str(entry) && !split_object(entry, &parts)) || parts.host.length == 0 ||
        slice_has(parts.host, '\0')) {
        fail(error, ERROR_INVALID_REQUEST, "allowed_files has an entry that is not a mount");
        return with_hint(error, "write \"HOST[::GUEST][:ro|:rw|:review]\", or an object with path, guest and mode");
    }
    wish->is_aliased = parts.guest.length > 0;
    wish->is_writable = slice_is_any_case(parts.mode, "rw") || slice_is_any_case(parts.mode, "read-write");
    wish->is_reviewed = slice_is_any_case(parts.mode, "review");
    if (parts.mode.length && !wish->is_writable && !wish->is_reviewed && !slice_is_any_case(parts.mode, "ro") &&
        !slice_is_any_case(parts.mode, "read-only"))
        return fail(error, ERROR_INVALID_REQUEST, "in allowed_files, the mode must be ro, rw or review, not \"%.*s\"",
                    SHOWN(parts.mode));
    buffer_append(&wish->host, parts.host);
    path_resolve(&wish->guest, slice_of("/sandbox"), wish->is_aliased ? parts.guest : parts.host);
    if (wish->host.failed || wish->guest.failed)
        return fail_no_memory(error);

    struct slice guest = buffer_slice(&wish->guest);
    if (value_is_file_name(slice_after(guest, 1)) && !path_is_within(guest, slice_of("/usr")) &&
        !path_is_within(guest, slice_of("/dev")))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "in allowed_files, nothing can be mounted at %.*s in the sandbox", SHOWN(guest));
    return with_hint(error, "give it another name there, as in %.*s::data", SHOWN(parts.host));
}

bool mount_wishes_read(yyjson_val *entries, struct mount_wishes *wishes, struct error *error)
{
    if (!yyjson_is_arr(entries) || yyjson_arr_size(entries) > MAX_MOUNTS)
        return fail(error, ERROR_INVALID_REQUEST, "allowed_files must be an array of up to %d folders", MAX_MOUNTS);
    wishes->items = calloc(yyjson_arr_size(entries) + 1, sizeof *wishes->items);
    if (!wishes->items)
        return fail_no_memory(error);
    yyjson_arr_iter items = yyjson_arr_iter_with(entries);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct mount_wish *wish = &wishes->items[wishes->count++];
        if (!read_wish(item, wish, error))
            return false;
        for (const struct mount_wish *earlier = wishes->items; earlier < wish; earlier++)
            if (slice_equals(buffer_slice(&earlier->guest), buffer_slice(&wish->guest)))
                return fail(error, ERROR_INVALID_REQUEST, "allowed_files has two folders at %s", wish->guest.data);
    }
    return true;
}

void mount_wishes_write(struct buffer *out, const struct mount_wishes *wishes, const char *folder)
{
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < wishes->count; i++) {
        const struct mount_wish *wish = &wishes->items[i];
        SCOPED_BUFFER struct buffer host = {0};
        bool is_whole = wish->host.data[0] == '/' || !folder;
        buffer_format(&host, "%s%s%s", is_whole ? "" : folder, is_whole ? "" : "/", wish->host.data);
        json_next(out, NULL);
        buffer_format(out, "{\"mode\":\"%s\"", mount_mode(wish->is_writable, wish->is_reviewed));
        json_put_text(out, "path", buffer_slice(&host));
        json_put_text(out, "guest", buffer_slice(&wish->guest));
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
}

void mount_wishes_free(struct mount_wishes *wishes)
{
    for (size_t i = 0; i < wishes->count; i++) {
        buffer_free(&wishes->items[i].host);
        buffer_free(&wishes->items[i].guest);
    }
    free(wishes->items);
    *wishes = (struct mount_wishes){0};
}
