#include "shell/runner.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "confine/process.h"
#include "model/json.h"
#include "wire/channel.h"

/* The script is kept out of the working folder, yet $0 is its bare name, as if it were run from there. This is on its
 * first line, so that no line's number changes. */
#define SCRIPT_FOLDER "/dev/shm"
#define PROLOGUE "cd /sandbox; unset OLDPWD; "

static struct channel channel;

static _Noreturn void raise_error(const char *type, struct slice message, unsigned long line, const char *hint)
{
    struct buffer claim = {0};
    buffer_format(&claim, "{\"error_type\":\"%s\",\"line\":%lu,\"message\":", type, line);
    json_write_string(&claim, message);
    json_next(&claim, "hint");
    json_write_string_or_null(&claim, slice_of(hint));
    buffer_append_byte(&claim, '}');
    frame_put_raw(&channel.out, FRAME_RAISED, buffer_slice(&claim));
    if (channel_flush(&channel) && file_write_all(RUNNER_HOLDER_FD, (struct slice){&(char){RUNNER_FINISHED}, 1}))
        pause();
    _exit(1);
}

static void save(const char *name, struct slice code)
{
    SCOPED_FD int file = chdir(SCRIPT_FOLDER) == 0 ? open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0700) : -1;
    if (file < 0 || !file_write_all(file, slice_of(PROLOGUE)) || !file_write_all(file, code))
        raise_error("task_error", slice_of("the script does not fit in scratch space"), 0,
                    "raise the limit with --disk");
}

/* Bash runs a line before it reads the next, so a script would be half done when its error was found. */
static void check_syntax(const char *bash, const char *name)
{
    int ends[2];
    int status = 0;
    pid_t child = 0;
    char *arguments[] = {(char *)bash, "-O", "extglob", "-n", "--", (char *)name, NULL};
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    SCOPED_FD int said = ends[0];
    int failure = process_spawn(arguments, environ, ".", (int[]){-1, -1, ends[1]}, 3, &child);
    close(ends[1]);
    struct error ignored;
    SCOPED_BUFFER struct buffer text = {0};
    if (failure || !file_read_from(said, name, MAX_VALUE_SIZE, -1, &text, &ignored) ||
        waitpid(child, &status, 0) != child || status == 0)
        return;
    const char *place = strstr(buffer_text(&text), ": line ");
    char *end = NULL;
    unsigned long line = place ? strtoul(place + strlen(": line "), &end, 10) : 0;
    struct slice rest = end ? slice_after(slice_of(end), strlen(": ")) : buffer_slice(&text);
    raise_error("syntax_error", slice_split(&rest, '\n'), line, NULL);
}

void shell_runner_serve(const char *bash)
{
    struct frame run;
    struct error error;
    channel = channel_make(RUNNER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    if (!file_write_all(RUNNER_HOLDER_FD, (struct slice){&(char){RUNNER_READY}, 1}) ||
        channel_receive(&channel, WAIT_FOREVER, &run) != WAIT_READY)
        _exit(1);
    yyjson_val *job = yyjson_doc_get_root(json_parse(frame_take_bytes(&run), "the job", &error));
    const char *name = json_member(job, "name").data;
    save(name, frame_take_bytes(&run));
    check_syntax(bash, name);

    frame_take_bytes(&run);
    struct slice input = frame_take_bytes(&run);
    struct buffer variable = {0};
    buffer_format(&variable, "CLOCHE_INPUT=%.*s", (int)input.length, input.data);
    if (input.length && !variable.failed)
        putenv(variable.data);
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(job, "env"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        putenv((char *)yyjson_get_str(item));

    struct buffer arguments = {0};
    frame_put_bytes(&arguments, slice_of("bash"));
    frame_put_bytes(&arguments, slice_of("--"));
    frame_put_bytes(&arguments, slice_of(name));
    items = yyjson_arr_iter_with(yyjson_obj_get(job, "argv"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        frame_put_bytes(&arguments, json_text(item));
    char **words = frame_strings(buffer_slice(&arguments));
    if (words && !arguments.failed)
        execv(bash, words);
    fail_errno(&error, ERROR_TASK, "cannot start bash");
    raise_error("task_error", slice_of(error.message), 0,
                errno == E2BIG ? "pass large data with --stdin or --copy" : NULL);
}
