#include "cli/exec/passthrough.h"
#include "cli/exec/publishing.h"
#include "cli/exec/requests.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/workspace/reviewing.h"
#include "supervisor/policy_file.h"

static const char usage[] =
    "Usage: cloche exec [FLAGS] -- COMMAND...\n\n"
    "Runs a command in a fresh sandbox, in the current folder. What it changes there is kept for you to review.\n"
    "Input, output, the terminal and signals pass through. Ctrl-] three times ends a command that ignores Ctrl-C.\n"
    "Exit status: the command's own; or 2 a wrong request, 124 a limit, 125 a fault of the host.\n";

static const char examples[] = "  cloche exec -- pytest -q\n"
                               "  cloche exec --write --timeout 10m -- make test\n"
                               "  cloche exec --engine vm -- bash\n"
                               "  sort names.txt | cloche exec -- ./count.sh > counts.txt\n";

/* Those with no help of their own have it from `cloche run`. */
static const struct field_use fields[] = {
    {"engine", "process or vm (process)"},
    {"python"},
    {"packages"},
    {"env_variables"},
    {"timeout", "wall clock (no limit)"},
    {"cpu", "CPU time (no limit)"},
    {"ram", "memory (half of this machine's; 2GB on vm)"},
    {"disk", "scratch space, and what is added to mounts (a quarter of the memory; 1GB on vm)"},
    {"max_processes", "processes and threads (4096)"},
    {"allow_weaker"},
    {"allowed_files"},
    {"ports", "publish a port of the sandbox on 127.0.0.1, and print its URL"},
    {"allowed_hosts"},
    {"max_requests", "HTTP requests (1000000)"},
    {"requests_per_second", "faster HTTP requests wait (1000)"},
    {"max_sent", "sent by HTTP (4GB)"},
    {"max_received", "received by HTTP (64GB)"},
    {0},
};

static int report_failure(const struct envelope *envelope)
{
    const struct failure *failure = &envelope->outcome.failure;
    terminal_say("cloche: %s", buffer_text(&failure->message));
    if (failure->hint.length)
        terminal_say("hint: %s", failure->hint.data);
    return error_type_exit_status(failure->type);
}

static int report_end(struct sandbox *sandbox, uint64_t process, int cancel)
{
    struct error error;
    struct process *held = NULL;
    const struct envelope *envelope = process_wait(sandbox, process, (struct wait){NEVER, cancel}, &held, &error);
    if (!envelope)
        return terminal_fail(&error);
    const struct outcome *outcome = &envelope->outcome;
    /* But for its hint, such a failure says only what the status does. */
    bool is_own = outcome->failure.type == ERROR_TASK && outcome->ended == ENDED_EXITED && outcome->exit_code;
    int status = outcome->failure.type && (!is_own || outcome->failure.hint.length) ? report_failure(envelope) : 0;
    status = is_own || !outcome->failure.type ? (int)outcome->exit_code : status;
    process_release(held);
    return status;
}

struct exec {
    struct buffer settings;
    struct buffer command;
    struct publishing publishing;
    struct host_terminal terminal;
    struct run_options options;
    const char *may_write;
    const char *is_read_only;
};

static int run_command(struct exec *exec, struct sandbox *sandbox)
{
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    uint64_t process = sandbox_spawn(sandbox, buffer_slice(&exec->command), true, &exec->options, &envelope);
    if (!process)
        return report_failure(&envelope);
    struct passthrough_end end = {0};
    if (publishing_start(&exec->publishing, sandbox, exec->terminal.is_interactive, &end.error))
        end = passthrough_run(sandbox, process, &exec->terminal, exec->options.cancel);
    publishing_stop(&exec->publishing);
    if (end.error.type || end.status)
        return end.error.type ? terminal_fail(&end.error) : end.status;
    return report_end(sandbox, process, exec->options.cancel);
}

static int run_in_sandbox(struct exec *exec, struct supervisor *supervisor)
{
    __attribute__((cleanup(envelope_free))) struct envelope opening = {0};
    __attribute__((cleanup(envelope_free))) struct envelope closing = {0};
    supervisor->interpreters.avoids_current_folder = true;
    struct sandbox *sandbox = sandbox_open(supervisor, buffer_slice(&exec->settings), &exec->options, &opening);
    if (!sandbox)
        return report_failure(&opening);
    int status = run_command(exec, sandbox);
    struct reviewing reviewing = {supervisor, exec->options.cancel, sandbox_settings(sandbox)->allow_weaker};
    sandbox_close(sandbox, &closing);
    sandbox_free(sandbox);
    status = closing.outcome.failure.type ? report_failure(&closing) : status;
    if (closing.changes[0])
        reviewing_offer(&reviewing, closing.changes, exec->terminal.is_interactive);
    return status;
}

static bool check_command(struct command_line *line, struct error *error)
{
    if (!line->operand && command_line_value(line, "args")->length)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "cloche exec needs a command, after its flags and --");
    return with_hint(error, "write it as in: cloche exec -- %s", line->operand ? line->operand : "make test");
}

static bool prepare(struct exec *exec, struct command_line *line, struct error *error)
{
    host_terminal_open(&exec->terminal);
    struct exec_wishes wishes = {command_line_fields(line, error), yyjson_doc_get_root(exec->options.policy->defaults),
                                 exec->may_write      ? "rw"
                                 : exec->is_read_only ? "ro"
                                                      : "review",
                                 exec->terminal.is_interactive};
    if (exec->may_write && exec->is_read_only)
        return fail(error, ERROR_INVALID_REQUEST, "both --write and --read-only are given: give one");
    if (slice_is_any_case(json_member(wishes.flags, "engine"), "wasm")) {
        fail(error, ERROR_INVALID_REQUEST, "the wasm engine runs no other programs");
        return with_hint(error, "use --engine process or --engine vm");
    }
    return wishes.flags && publishing_read(&exec->publishing, yyjson_obj_get(wishes.flags, "ports"), error) &&
           exec_write_requests(&wishes, &exec->settings, &exec->command, error);
}

int exec_verb(struct supervisor *supervisor, char **words, int cancel)
{
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    struct exec exec = {.options = {.cancel = cancel, .policy = &policy, .on_waiting = terminal_announce}};
    const char *policy_path = NULL;
    const struct option options[] = {
        {"--write", NULL, "let the command change the current folder at once, with no review", &exec.may_write},
        {"--read-only", NULL, "let it change nothing there", &exec.is_read_only},
        {"--policy", "FILE", "secrets, and defaults for the other flags, in TOML", &policy_path},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"exec", options, cancel, .uses = fields};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);

    bool allow_weaker = command_line_value(&line, "allow_weaker")->length;
    /* If the first word is a command, the rest were never meant as flags. */
    bool is_ready = (parsed || (line.operand && line.operand == *words)) && check_command(&line, &error) &&
                    (!policy_path || policy_load(&policy, policy_path, allow_weaker, &error)) &&
                    prepare(&exec, &line, &error);
    int status = is_ready ? run_in_sandbox(&exec, supervisor) : terminal_fail(&error);
    buffer_free(&exec.settings);
    buffer_free(&exec.command);
    return status;
}
