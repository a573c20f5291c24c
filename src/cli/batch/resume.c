#include "cli/batch/resume.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "model/json.h"

/* How the envelope for this line must start. */
static void write_opening(struct buffer *opening, struct slice line)
{
    struct error unreadable;
    SCOPED_JSON yyjson_doc *document = json_parse(without_utf8_mark(line), "", &unreadable);
    yyjson_val *id = yyjson_obj_get(yyjson_doc_get_root(document), "id");
    buffer_append_text(opening, "{\"id\":");
    json_write_value(opening, yyjson_is_ctn(id) ? NULL : id);
    buffer_append_text(opening, ",\"success\":");
}

static bool skip_request(struct lines *input, struct slice answer, const char *path, uint64_t number,
                         struct error *error)
{
    SCOPED_BUFFER struct buffer line = {0};
    SCOPED_BUFFER struct buffer opening = {0};
    enum line_status status = lines_next(input, &line, error);
    if (status == LINE_FAILED)
        return false;
    *error = (struct error){0};
    write_opening(&opening, buffer_slice(&line));
    if (status != LINE_END && !opening.failed && slice_starts(answer, opening.data))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "line %" PRIu64 " of %s is not the answer to request %" PRIu64 " of %s", number,
         path, number, input->name);
    return with_hint(error, "resume with the same requests, or name another --output");
}

/* Finds where the last whole answer ends. What follows was cut short by the interruption. */
static bool skip_answered(FILE *answers, const char *path, struct lines *input, uint64_t *answered, off_t *end,
                          struct error *error)
{
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = 0;
    bool matches = true;
    while (matches && (length = getline(&text, &capacity, answers)) > 0) {
        struct slice answer = {text, (size_t)length};
        if (!slice_ends(answer, "\n") && strncmp(text, "{\"id\":", smaller(answer.length, 6)) == 0)
            break;
        matches = skip_request(input, answer, path, ++*answered, error);
        *end += length;
    }
    free(text);
    return matches && (feof(answers) || fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", path));
}

static bool resume(int file, const char *path, struct lines *input, uint64_t *answered, struct error *error)
{
    FILE *answers = fopen(path, "re");
    if (!answers)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", path);
    off_t end = 0;
    bool matches = skip_answered(answers, path, input, answered, &end, error);
    fclose(answers);
    return matches && (ftruncate(file, end) == 0 || fail_errno(error, ERROR_INVALID_REQUEST, "cannot write %s", path));
}

static bool claim(int file, const char *path, bool resuming, struct lines *input, uint64_t *answered,
                  struct error *error)
{
    struct stat output;
    struct stat requests;
    if (file < 0 || fstat(file, &output) != 0 || fstat(input->fd, &requests) != 0)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot write %s", path);
    if (!S_ISREG(output.st_mode))
        return !resuming || fail(error, ERROR_INVALID_REQUEST, "--resume needs %s to be a regular file", path);
    if (output.st_dev == requests.st_dev && output.st_ino == requests.st_ino)
        return fail(error, ERROR_INVALID_REQUEST, "%s holds the requests: name another --output", path);
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return fail(error, ERROR_INVALID_REQUEST, "another batch is writing %s", path);
    if (resuming)
        return resume(file, path, input, answered, error);
    if (output.st_size == 0)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "%s already exists and is not empty", path);
    return with_hint(error, "go on from its last answer with --resume, or remove it to start again");
}

int resume_open(const char *path, bool resuming, struct lines *input, uint64_t *answered, struct error *error)
{
    SCOPED_FD int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
    return claim(file, path, resuming, input, answered, error) ? take_fd(&file) : -1;
}
