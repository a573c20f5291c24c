#include "model/request/files.h"

#include "base/text.h"
#include "model/value.h"
#include "wire/frame.h"

/* With the slash before every other byte, whatever lies beneath a name comes straight after it. */
static int compare_paths(const void *first, const void *second)
{
    const struct slice *a = first;
    const struct slice *b = second;
    for (size_t i = 0; i < a->length && i < b->length; i++)
        if (a->data[i] != b->data[i])
            return a->data[i] == '/' ? -1 : b->data[i] == '/' ? 1 : (uint8_t)a->data[i] - (uint8_t)b->data[i];
    return (a->length > b->length) - (a->length < b->length);
}

static bool check_clashes(struct slice *names, size_t count, struct error *error)
{
    qsort(names, count, sizeof *names, compare_paths);
    for (size_t i = 1; i < count; i++) {
        struct slice name = names[i - 1];
        if (slice_equals(name, names[i]))
            return fail(error, ERROR_INVALID_REQUEST, "files has \"%.*s\" twice", SHOWN(name));
        if (slice_equals(name, slice_first(names[i], name.length)) && names[i].data[name.length] == '/')
            return fail(error, ERROR_INVALID_REQUEST, "files has \"%.*s\" as both a file and a folder", SHOWN(name));
    }
    return true;
}

static bool read_file(struct slice name, yyjson_val *value, struct buffer *out, uint64_t *size, struct error *error)
{
    if (!value_is_file_name(name)) {
        fail(error, ERROR_INVALID_REQUEST, "files has the name \"%.*s\", which is not a relative path", SHOWN(name));
        return with_hint(error, "write it as \"data/in.txt\", with no \"..\" and no slash at either end");
    }
    /* The contents are decoded where they belong. Their length is filled in afterwards. */
    frame_put_bytes(out, name);
    frame_put_bytes(out, slice_of(""));
    size_t start = out->length;
    if (!value_read_bytes(value, out))
        return out->failed
                   ? fail_no_memory(error)
                   : fail(error, ERROR_INVALID_REQUEST, "in files, \"%.*s\" must be text or tagged bytes", SHOWN(name));
    *size += out->length - start;
    if (*size > MAX_FILES_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "files is larger than the limit of 256 MB");
    if (!out->failed)
        memcpy(out->data + start - sizeof(uint32_t), &(uint32_t){(uint32_t)(out->length - start)}, sizeof(uint32_t));
    return true;
}

static bool read_all(yyjson_val *object, struct slice *names, struct buffer *out, uint64_t *size, struct error *error)
{
    size_t count = yyjson_obj_size(object);
    size_t nodes = 0;
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (size_t i = 0; i < count; i++) {
        yyjson_val *key = yyjson_obj_iter_next(&members);
        struct slice name = json_text(key);
        if (slice_starts(name, "./"))
            name = slice_after(name, 2);
        /* Each slash may be a folder to make. */
        nodes += text_count(name, '/');
        if (i >= MAX_FILES_COUNT || nodes > (size_t)10 * MAX_FILES_COUNT)
            return fail(error, ERROR_INVALID_REQUEST, "files has more than the limit of %d names", MAX_FILES_COUNT);
        names[i] = name;
        if (!read_file(name, yyjson_obj_iter_get_val(key), out, size, error))
            return false;
    }
    return check_clashes(names, count, error);
}

bool files_read(yyjson_val *object, struct buffer *out, uint64_t *size, struct error *error)
{
    struct slice *names = calloc(smaller(yyjson_obj_size(object), MAX_FILES_COUNT) + 1, sizeof *names);
    bool sound = names ? read_all(object, names, out, size, error) : fail_no_memory(error);
    free(names);
    return sound;
}
