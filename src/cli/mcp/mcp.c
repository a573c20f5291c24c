/* The verbs for assistants, which read a policy as a ceiling: mcp and skill. */
#include <signal.h>

#include "base/text.h"
#include "cli/mcp/stdio.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "server/mcp/description.h"
#include "server/mcp/mcp.h"
#include "supervisor/policy_file.h"

#define POLICY_HELP "all that the code may use, in TOML; without one, it can only compute"
#define WEAKER_HELP "read the policy even where Landlock is missing"

static const char mcp_usage[] = "Usage: cloche mcp [FLAGS]\n\n"
                                "An MCP server on standard input and output, for an assistant to start. Its tools run\n"
                                "code and commands, and give back files. The policy is their ceiling.\n";

static const char mcp_examples[] = "  cloche mcp --policy /etc/cloche/policy.toml\n"
                                   "  claude mcp add cloche -- cloche mcp --policy \"$PWD/policy.toml\"\n";

static const char skill_usage[] = "Usage: cloche skill [FLAGS]\n\n"
                                  "Prints a SKILL.md that tells an agent how to run code, and which tools, hosts,\n"
                                  "packages and limits the policy gives it, as cloche mcp does.\n";

static const char skill_examples[] = "  cloche skill --policy policy.toml > SKILL.md\n"
                                     "  cloche skill --policy policy.toml --json\n";

static const char skill_head[] =
    "---\n"
    "name: cloche\n"
    "description: Runs Python, JavaScript or TypeScript in a sandbox. Use it to compute, to analyse data, to try code "
    "that is not trusted, and to make many tool calls in one script.\n"
    "---\n\n"
    "# Running code with Cloche\n\n"
    "Use the tool `execute_code` if you have it. Otherwise pipe the code to this command, which prints a JSON envelope "
    "with `success`, `result`, `error`, `stdout` and `stderr`. It has no named sandboxes, and does not cut its output "
    "as the tool does. Keep `--warm`: it makes later runs start faster, and each still gets a fresh sandbox.\n\n"
    "```sh\n"
    "echo '6 * 7' | cloche run --warm";

struct flags {
    const char *policy;
    const char *allow_weaker;
    const char *json;
};

static bool load(struct policy *policy, const struct command_line *line, const struct flags *flags,
                 const char *helper_folder, struct error *error)
{
    if (line->operand)
        return fail(error, ERROR_INVALID_REQUEST, "%s takes only flags: write --policy %s", line->verb, line->operand);
    if (!flags->policy)
        return policy_read_ceiling(policy, slice_of("{}"), slice_of(""), error);
    if (!policy_load_ceiling(policy, flags->policy, flags->allow_weaker, helper_folder, error))
        return false;
    if (policy_complete(policy, error)) {
        /* Applying is a gate, so it needs the ledger and leaves a receipt. */
        policy->has_gates |= description_offers_review(policy);
        return true;
    }
    /* That error is worded for a token's holder. The owner is told the line and the variable. */
    __attribute__((cleanup(policy_free))) struct policy again = {0};
    (void)policy_load(&again, flags->policy, flags->allow_weaker, error);
    return false;
}

int mcp_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct flags flags = {0};
    const struct option options[] = {
        {"--policy", "FILE", POLICY_HELP, &flags.policy},
        {"--allow-weaker", NULL, WEAKER_HELP, &flags.allow_weaker},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"mcp", options, cancel, true};
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, mcp_usage, mcp_examples);
    if (!parsed || !load(&policy, &line, &flags, supervisor->folder, &error))
        return terminal_fail(&error);
    if (isatty(STDIN_FILENO))
        terminal_say("cloche: waiting for MCP messages; this verb is for an assistant to start, and Ctrl-D ends it");
    /* process_spawn() gives every child the default signals again. */
    signal(SIGPIPE, SIG_IGN);
    return mcp_stdio_serve(supervisor, &policy, cancel, &error) ? 0 : terminal_fail(&error);
}

static void write_skill(const struct describer *describer, struct buffer *out)
{
    const struct policy *policy = describer->policy;
    buffer_append_text(out, skill_head);
    if (policy->path.length) {
        SCOPED_BUFFER struct buffer path = {0};
        buffer_append(&path, buffer_slice(&policy->path));
        text_replace(&path, slice_of("'"), slice_of("'\\''"));
        buffer_format(out, " --policy '%s'", buffer_text(&path));
        out->failed |= path.failed;
    }
    buffer_append_text(out, " --lang python --json -\n```\n\n## `execute_code`\n\n");
    description_write(describer, out);
}

int skill_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct flags flags = {0};
    const struct option options[] = {
        {"--policy", "FILE", POLICY_HELP, &flags.policy},
        {"--allow-weaker", NULL, WEAKER_HELP, &flags.allow_weaker},
        {"--json", NULL, "print the tools as MCP lists them, with their schemas", &flags.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"skill", options, cancel, true};
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    SCOPED_BUFFER struct buffer out = {0};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, skill_usage, skill_examples);
    if (!parsed || !load(&policy, &line, &flags, supervisor->folder, &error))
        return terminal_fail(&error);
    (flags.json ? mcp_tools_write : write_skill)(&(struct describer){supervisor, &policy, cancel}, &out);
    buffer_append_text(&out, flags.json ? "\n" : "");
    return terminal_print(&out, &error) ? 0 : terminal_fail(&error);
}
