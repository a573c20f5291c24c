#include "shell/script.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "confine/process.h"

void claim_write(struct buffer *out, struct claim claim)
{
    size_t mark = frame_begin(out, FRAME_RAISED);
    buffer_format(out, "{\"error_type\":\"%s\",\"line\":%lu,\"message\":", claim.type, claim.line);
    json_write_string(out, claim.message);
    json_next(out, "hint");
    json_write_string_or_null(out, slice_of(claim.hint));
    if (claim.exit_code)
        buffer_format(out, ",\"exit_code\":%d", claim.exit_code);
    buffer_append_byte(out, '}');
    frame_end(out, mark);
}

void claim_write_unstarted(struct buffer *out, const char *program, int failure)
{
    SCOPED_BUFFER struct buffer message = {0};
    buffer_format(&message, "cannot start %s: %s", program, strerror(failure));
    const char *hint = failure == E2BIG    ? "pass large data with --stdin or --copy"
                       : failure == EAGAIN ? "raise the limit on processes and threads with --max-processes"
                       : failure == ENOSPC ? "raise the limit on scratch space with --disk"
                                           : NULL;
    claim_write(out, (struct claim){"task_error", buffer_slice(&message), hint});
}

bool answer_send(struct channel *channel)
{
    return channel_flush(channel) && file_write_all(RUNNER_INIT_FD, (struct slice){&(char){RUNNER_FINISHED}, 1});
}

bool script_read(struct frame *run, struct script *script)
{
    struct error ignored;
    script->document = json_parse(frame_take_bytes(run), "the job", &ignored);
    script->job = yyjson_doc_get_root(script->document);
    script->name = json_member(script->job, "name").data;
    script->code = frame_take_bytes(run);
    frame_take_bytes(run);
    script->input = frame_take_bytes(run);
    frame_take_bytes(run);
    script->standard_input = frame_take_bytes(run);
    return script->document;
}

static bool save(const struct script *script, const char *prologue, struct buffer *out)
{
    SCOPED_FD int file =
        chdir(SCRIPT_FOLDER) == 0 ? open(script->name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700) : -1;
    if (file >= 0 && file_write_all(file, slice_of(prologue)) && file_write_all(file, script->code))
        return true;
    claim_write(out, (struct claim){"task_error", slice_of("the script does not fit in scratch space"),
                                    "raise the limit with --disk"});
    return false;
}

/* Bash runs a line before it reads the next, so a script would be half done when its error was found. */
static bool check_syntax(const char *bash, const char *name, struct buffer *out)
{
    int ends[2];
    int status = 0;
    pid_t child = 0;
    char *arguments[] = {(char *)bash, "-O", "extglob", "-n", "--", (char *)name, NULL};
    if (pipe2(ends, O_CLOEXEC) != 0)
        return true;
    SCOPED_FD int said = ends[0];
    int failure = process_spawn(arguments, environ, ".", (int[]){-1, -1, ends[1]}, 3, &child);
    close(ends[1]);
    struct error ignored;
    SCOPED_BUFFER struct buffer text = {0};
    if (failure || !file_read_from(said, name, MAX_VALUE_SIZE, -1, &text, &ignored) ||
        waitpid(child, &status, 0) != child || status == 0)
        return true;
    const char *place = strstr(buffer_text(&text), ": line ");
    char *end = NULL;
    unsigned long line = place ? strtoul(place + strlen(": line "), &end, 10) : 0;
    struct slice rest = end ? slice_after(slice_of(end), strlen(": ")) : buffer_slice(&text);
    claim_write(out, (struct claim){"syntax_error", slice_split(&rest, '\n'), .line = line});
    return false;
}

bool script_prepare(const struct script *script, const char *bash, const char *prologue, struct buffer *out)
{
    return save(script, prologue, out) && check_syntax(bash, script->name, out);
}

void script_list_arguments(const struct script *script, struct buffer *list)
{
    frame_put_bytes(list, slice_of("bash"));
    frame_put_bytes(list, slice_of("--"));
    frame_put_bytes(list, slice_of(script->name));
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(script->job, "argv"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        frame_put_bytes(list, json_text(item));
}
