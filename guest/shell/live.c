/* Each call has a new bash. What lasts is kept here, as the commands that bring it back: see state.sh. */
#include "shell/live.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/file.h"
#include "shell/command.h"

#define RESTORING SCRIPT_FOLDER "/.cloche-restoring"
#define SAVED SCRIPT_FOLDER "/.cloche-saved"
#define PROLOGUE ". " RESTORING "; "
#define SAVED_WHOLE " # saved\n"

static const char saving[] = {
#pragma clang diagnostic ignored "-Wc23-extensions"
#embed "state.sh"
};

struct shell {
    const char *bash;
    struct buffer state;
    struct buffer *out;
};

static void export_variable(struct buffer *state, struct slice variable)
{
    buffer_append_text(state, "builtin export 2>/dev/null '");
    for (size_t i = 0; i < variable.length; i++)
        buffer_append(state, variable.data[i] == '\'' ? slice_of("'\\''") : (struct slice){&variable.data[i], 1});
    buffer_append_text(state, "'\n");
}

static void put_first(struct shell *shell, const char *name, const char *folder, const char *suffix)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&text, "__cloche_first=%s%s", folder, suffix);
    export_variable(&shell->state, buffer_slice(&text));
    buffer_format(&shell->state, "builtin export \"%s=$__cloche_first${%s:+:$%s}\"; builtin unset __cloche_first\n",
                  name, name, name);
}

/* memfd_create() is refused where nothing would count its memory. */
static int store_input(struct slice bytes)
{
    if (!bytes.length)
        return open("/dev/null", O_RDONLY | O_CLOEXEC);
    SCOPED_FD int file = memfd_create("stdin", MFD_CLOEXEC);
    if (file < 0)
        file = open(SCRIPT_FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return file >= 0 && file_write_all(file, bytes) && lseek(file, 0, SEEK_SET) == 0 ? take_fd(&file) : -1;
}

/* The two lists are series of fields. Returns as command_run() does. */
static int run(const struct script *script, const char *program, const struct buffer *arguments,
               const struct buffer *environment, const char *folder)
{
    SCOPED_FREE char **words = frame_strings(buffer_slice(arguments));
    SCOPED_FREE char **variables = frame_strings(buffer_slice(environment));
    if (!words || !*words || !variables || arguments->failed || environment->failed)
        return -ENOMEM;
    SCOPED_FD int input = store_input(script->standard_input);
    struct command command = {words, variables, folder, {input, STDOUT_FILENO, STDERR_FILENO}, program};
    return input < 0 ? -errno : command_run(&command);
}

/* A bash that was killed, or that became another program, has saved nothing. The state is then what it was. */
static void take_state(struct shell *shell)
{
    struct error ignored;
    SCOPED_BUFFER struct buffer saved = {0};
    if (file_read(SAVED, MAX_FILES_SIZE, -1, &saved, &ignored) && slice_ends(buffer_slice(&saved), SAVED_WHOLE)) {
        struct buffer earlier = shell->state;
        shell->state = saved;
        saved = earlier;
    }
    unlink(SAVED);
}

static int run_bash(struct shell *shell, const struct script *script)
{
    SCOPED_BUFFER struct buffer arguments = {0};
    SCOPED_BUFFER struct buffer environment = {0};
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_FD int restoring = open(RESTORING, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (restoring < 0 || !file_write_all(restoring, buffer_slice(&shell->state)) ||
        !file_write_all(restoring, (struct slice){saving, sizeof saving}))
        return -errno;
    if (script->input.length) {
        buffer_append_text(&input, "CLOCHE_INPUT=");
        buffer_append(&input, script->input);
        frame_put_bytes(&environment, buffer_slice(&input));
        environment.failed |= input.failed;
    }
    script_list_arguments(script, &arguments);
    int status = run(script, shell->bash, &arguments, &environment, SCRIPT_FOLDER);
    take_state(shell);
    return status;
}

static void run_script(struct shell *shell, const struct script *script)
{
    if (script_prepare(script, shell->bash, PROLOGUE, shell->out)) {
        SCOPED_BUFFER struct buffer message = {0};
        int status = run_bash(shell, script);
        buffer_format(&message, "%s exited with status %d", script->name, status);
        if (status < 0)
            claim_write_unstarted(shell->out, "bash", -status);
        else if (status > 0)
            claim_write(shell->out, (struct claim){"task_error", buffer_slice(&message), .exit_code = status});
        else
            frame_put_raw(shell->out, FRAME_RETURNED, slice_of("null"));
    }
    SCOPED_FD int folder = open(SCRIPT_FOLDER, O_PATH | O_CLOEXEC);
    unlinkat(folder, script->name, 0);
    unlink(RESTORING);
}

static void answer(struct shell *shell, const struct script *script)
{
    struct slice packages = json_member(script->job, "new_packages");
    if (packages.length) {
        put_first(shell, "PATH", packages.data, "/bin");
        put_first(shell, "PYTHONPATH", packages.data, "");
    }
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(script->job, "env"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        export_variable(&shell->state, json_text(item));
    /* A sandbox is opened with an empty script. */
    if (script->code.length)
        run_script(shell, script);
    else
        frame_put_raw(shell->out, FRAME_RETURNED, slice_of("null"));
}

static bool receive(struct channel *channel, struct script *script)
{
    struct frame frame = {0};
    while (frame.type != FRAME_RUN)
        if (channel_receive(channel, WAIT_FOREVER, &frame) != WAIT_READY)
            return false;
    return script_read(&frame, script);
}

void shell_live_serve(const char *bash, struct channel *channel, struct script *script)
{
    struct shell shell = {bash, .out = &channel->out};
    /* It is heeded only while a program runs. */
    signal(SIGINT, SIG_IGN);
    buffer_append_text(&shell.state, "cd /sandbox; unset OLDPWD\n");
    for (char **variable = environ; *variable; variable++)
        export_variable(&shell.state, slice_of(*variable));
    do {
        answer(&shell, script);
        json_free(&script->document);
    } while (!shell.state.failed && answer_send(channel) && receive(channel, script));
    _exit(1);
}
