#include "supervisor/returned_files.h"

#include "base/text.h"
#include "model/value.h"
#include "supervisor/verdict.h"

/* In JSON a control character takes six bytes. Past this much of that, such a file goes in base64. */
#define MAX_ESCAPES (32 * MEGABYTE)
/* The most files in base64, with their names. A JavaScript string holds this, and the rest of the envelope. */
#define MAX_ENCODED_FILES (420 * MEGABYTE)

static bool has_room(const struct job *job, struct slice name, uint64_t size, struct error *error)
{
    struct outcome *outcome = &job->envelope->outcome;
    if (size + json_string_size(name) + outcome->files.length + outcome->files_omitted.length <= MAX_ENCODED_FILES)
        return true;
    buffer_free(&outcome->files);
    return verdict_on_limit(job, ENDING_FILES, error);
}

static bool add_file(struct returned_files *files, const struct job *job, struct slice name, struct slice contents,
                     struct error *error)
{
    struct buffer *out = &job->envelope->outcome.files;
    uint64_t as_bytes = (uint64_t)contents.length / 3 * 4;
    uint64_t as_text = utf8_is_valid(contents) ? json_string_size(contents) : UINT64_MAX;
    /* A small text stays one, whatever came before it. */
    uint64_t escapes = as_text - smaller(as_text, as_bytes + 64);
    bool is_text = escapes <= MAX_ESCAPES - files->escapes;
    if (!has_room(job, name, is_text ? as_text : as_bytes, error))
        return false;
    files->escapes += is_text ? escapes : 0;
    json_next(out, NULL);
    json_write_string(out, name);
    buffer_append_byte(out, ':');
    (is_text ? json_write_string : value_write_tagged_bytes)(out, contents);
    return true;
}

static bool add_omission(const struct job *job, struct slice name, uint64_t size, struct error *error)
{
    struct buffer *out = &job->envelope->outcome.files_omitted;
    if (!has_room(job, name, 0, error))
        return false;
    json_next(out, NULL);
    buffer_append_text(out, "{\"name\":");
    json_write_string(out, name);
    json_next(out, "size");
    /* A sparse file may be larger than JavaScript counts. */
    buffer_append_number(out, smaller(size, (UINT64_C(1) << 53) - 1));
    buffer_append_byte(out, '}');
    return true;
}

bool returned_files_take(struct returned_files *files, const struct job *job, struct frame frame, struct error *error)
{
    bool is_omitted = frame.type == FRAME_FILE_OMITTED;
    struct slice name = frame_take_bytes(&frame);
    struct slice contents = is_omitted ? (struct slice){0} : frame_take_bytes(&frame);
    uint64_t size = is_omitted ? frame_take_number(&frame) : 0;
    /* An omitted name is only shown, and one more than the limit stands for all the rest. */
    bool is_sound = is_omitted ? name.length < MAX_PATH_LENGTH : value_is_file_name(name);
    if (!is_sound || !frame_is_spent(&frame) || ++files->count > (uint64_t)MAX_FILES_COUNT + is_omitted)
        return fail(error, ERROR_INTERNAL, "the sandbox's init sent a file that it should not have");
    return is_omitted ? add_omission(job, name, size, error) : add_file(files, job, name, contents, error);
}
