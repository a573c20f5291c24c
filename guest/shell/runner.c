#include "shell/runner.h"

#include "base/file.h"
#include "shell/live.h"

#define PROLOGUE "cd /sandbox; unset OLDPWD; "

static void become_bash(const char *bash, const struct script *script, struct buffer *out)
{
    struct buffer variable = {0};
    buffer_format(&variable, "CLOCHE_INPUT=%.*s", (int)script->input.length, script->input.data);
    if (script->input.length && !variable.failed)
        putenv(variable.data);
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(script->job, "env"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        putenv((char *)yyjson_get_str(item));

    SCOPED_BUFFER struct buffer arguments = {0};
    script_list_arguments(script, &arguments);
    SCOPED_FREE char **words = frame_strings(buffer_slice(&arguments));
    if (words && !arguments.failed)
        execv(bash, words);
    claim_write_unstarted(out, "bash", errno);
}

void shell_runner_serve(const char *bash)
{
    struct frame run;
    struct script script;
    struct channel channel = channel_make(RUNNER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    if (!file_write_all(RUNNER_INIT_FD, (struct slice){&(char){RUNNER_READY}, 1}) ||
        channel_receive(&channel, WAIT_FOREVER, &run) != WAIT_READY || !script_read(&run, &script))
        _exit(1);
    if (yyjson_obj_get(script.job, "live"))
        shell_live_serve(bash, &channel, &script);
    if (script_prepare(&script, bash, PROLOGUE, &channel.out))
        become_bash(bash, &script, &channel.out);
    if (answer_send(&channel))
        pause();
    _exit(1);
}
