/* The files of include/cloche.h. */
#include "api_types.h"
#include "supervisor/sandbox/files.h"

static cloche_envelope *answer_with_data(struct envelope *envelope, struct buffer *data)
{
    cloche_envelope *answer = api_answer(envelope);
    if (answer)
        answer->data = *data;
    else
        buffer_free(data);
    return answer;
}

cloche_envelope *cloche_sandbox_write_file(cloche_sandbox *sandbox, const char *path, const void *data, size_t length,
                                           const cloche_control *control)
{
    struct envelope envelope;
    sandbox_write_file((struct sandbox *)sandbox, path, (struct slice){data, length}, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_read_file(cloche_sandbox *sandbox, const char *path, const cloche_control *control)
{
    struct envelope envelope;
    struct buffer data = {0};
    sandbox_read_file((struct sandbox *)sandbox, path, &data, api_options(control), &envelope);
    return answer_with_data(&envelope, &data);
}

cloche_envelope *cloche_sandbox_list_files(cloche_sandbox *sandbox, const char *path, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_list_files((struct sandbox *)sandbox, path, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_stat(cloche_sandbox *sandbox, const char *path, bool follow_link,
                                     const cloche_control *control)
{
    struct envelope envelope;
    sandbox_stat((struct sandbox *)sandbox, path, follow_link, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_make_folder(cloche_sandbox *sandbox, const char *path, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_make_folder((struct sandbox *)sandbox, path, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_move(cloche_sandbox *sandbox, const char *path, const char *to,
                                     const cloche_control *control)
{
    struct envelope envelope;
    sandbox_move((struct sandbox *)sandbox, path, to, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_sandbox_remove(cloche_sandbox *sandbox, const char *path, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_remove((struct sandbox *)sandbox, path, api_options(control), &envelope);
    return api_answer(&envelope);
}

static cloche_envelope *answer_with_file(struct envelope *envelope, struct sandbox_file *opened, cloche_file **file)
{
    cloche_envelope *answer = api_answer(envelope);
    *file = answer ? (cloche_file *)opened : NULL;
    if (!answer)
        sandbox_file_free(opened);
    return answer;
}

cloche_envelope *cloche_sandbox_open_file(cloche_sandbox *sandbox, const char *path, const cloche_control *control,
                                          cloche_file **file)
{
    struct envelope envelope;
    struct sandbox_file *opened = sandbox_open_file((struct sandbox *)sandbox, path, api_options(control), &envelope);
    return answer_with_file(&envelope, opened, file);
}

cloche_envelope *cloche_sandbox_create_file(cloche_sandbox *sandbox, const char *path, const cloche_control *control,
                                            cloche_file **file)
{
    struct envelope envelope;
    struct sandbox_file *opened =
        sandbox_create_file((struct sandbox *)sandbox, path, 0, api_options(control), &envelope);
    return answer_with_file(&envelope, opened, file);
}

cloche_envelope *cloche_file_read(cloche_file *file, const cloche_control *control)
{
    struct envelope envelope;
    struct buffer data = {0};
    sandbox_file_read((struct sandbox_file *)file, &data, api_options(control), &envelope);
    return answer_with_data(&envelope, &data);
}

cloche_envelope *cloche_file_write(cloche_file *file, const void *data, size_t length, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_file_write((struct sandbox_file *)file, (struct slice){data, length}, api_options(control), &envelope);
    return api_answer(&envelope);
}

cloche_envelope *cloche_file_commit(cloche_file *file, const cloche_control *control)
{
    struct envelope envelope;
    sandbox_file_commit((struct sandbox_file *)file, api_options(control), &envelope);
    return api_answer(&envelope);
}

void cloche_file_free(cloche_file *file)
{
    sandbox_file_free((struct sandbox_file *)file);
}

cloche_envelope *cloche_sandbox_watch(cloche_sandbox *sandbox, const char *path, bool recursive,
                                      const cloche_control *control, cloche_watch **watch)
{
    struct envelope envelope;
    struct sandbox_watch *made =
        sandbox_watch((struct sandbox *)sandbox, path, recursive, api_options(control), &envelope);
    cloche_envelope *answer = api_answer(&envelope);
    *watch = answer ? (cloche_watch *)made : NULL;
    if (!answer)
        sandbox_watch_free(made);
    return answer;
}

cloche_envelope *cloche_watch_read(cloche_watch *watch, int timeout_ms, const cloche_control *control)
{
    struct envelope envelope;
    uint64_t deadline = timeout_ms < 0 ? NEVER : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    sandbox_watch_read((struct sandbox_watch *)watch, deadline, api_options(control), &envelope);
    return api_answer(&envelope);
}

void cloche_watch_free(cloche_watch *watch)
{
    sandbox_watch_free((struct sandbox_watch *)watch);
}
