#include <inttypes.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/options.h"
#include "cli/saving.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/warm/warm.h"
#include "cli/workspace/reviewing.h"
#include "model/value.h"
#include "supervisor/policy_file.h"
#include "supervisor/replay/recording.h"
#include "supervisor/tasks/capsule.h"

static const char usage[] = "Usage: cloche run [FLAGS] (FILE | -c CODE | - | --request FILE) [-- ARGUMENTS]\n\n"
                            "Runs the code in a fresh sandbox, shows its output, and prints its result as JSON.\n"
                            "Exit status: 0 success, 1 the code failed, 2 a wrong request, 124 a limit,\n"
                            "125 a fault of the host, 130 cancelled.\n";

static const char examples[] = "  cloche run -c 'sum(range(10))'\n"
                               "  cloche run report.ts --input '{\"year\": 2026}' --timeout 2s --json\n"
                               "  cloche run count.py --copy words.txt -- words.txt\n"
                               "  cloche run agent.py --policy policy.toml --mount data --allow-host example.com\n"
                               "  echo '[1, 2].map(n => n * 2)' | cloche run --lang js -\n"
                               "  echo '{\"code\": \"1 + 1\"}' | cloche run --request - --json\n";

struct screen {
    bool mid_line[3]; /* by descriptor */
    int failure;
};

static void show(void *context, int stream, const char *bytes, size_t length)
{
    struct screen *screen = context;
    if (!terminal_write(stream, (struct slice){bytes, length}) && stream == STDOUT_FILENO)
        screen->failure = errno;
    if (length)
        screen->mid_line[stream] = bytes[length - 1] != '\n';
}

static void show_line(struct screen *screen, int stream, struct slice text)
{
    show(screen, stream, "\n", screen->mid_line[stream]);
    show(screen, stream, text.data, text.length);
    show(screen, stream, "\n", screen->mid_line[stream]);
}

static void show_task(void *context, unsigned depth, const struct envelope *task, bool has_ended)
{
    (void)context;
    SCOPED_BUFFER struct buffer line = {0};
    const struct failure *failure = &task->outcome.failure;
    buffer_format(&line, "%*s%s ", 2 * ((int)depth - 1), "", !has_ended ? "start" : failure->type ? "fail " : "done ");
    terminal_append_line(&line, slice_of(task->task_name));
    if (has_ended)
        buffer_format(&line, " (%.1f ms, %" PRIu64 " retries)%s", (double)task->duration / (double)MILLISECOND,
                      task->retries, failure->type ? ": " : "");
    terminal_append_line(&line, utf8_trim_end(slice_first(buffer_slice(&failure->message), 200)));
    terminal_say("%s", buffer_text(&line));
}

static void show_failure(const struct failure *failure, struct screen *screen)
{
    if (failure->traceback.length)
        show_line(screen, STDERR_FILENO, buffer_slice(&failure->traceback));
    else if (failure->exception.length)
        terminal_say("%s: %s", failure->exception.data, buffer_text(&failure->message));
    if (!failure->exception.length || failure->type == ERROR_MEMORY_LIMIT)
        terminal_say("cloche: %s", buffer_text(&failure->message));
    if (failure->hint.length)
        terminal_say("hint: %s", failure->hint.data);
}

static void show_recording(const struct envelope *envelope)
{
    const char *reason = recording_explain(slice_of(envelope->recording));
    if (reason)
        terminal_say("cloche: warning: the run was not recorded, because %s", reason);
    else
        terminal_say("cloche: recorded: cloche replay %s", envelope->run_id);
}

static void show_verdicts(const struct buffer *items)
{
    SCOPED_BUFFER struct buffer list = {0};
    buffer_format(&list, "[%s]", buffer_text(items));
    struct error error;
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&list), "the verdicts", &error);
    size_t passed = 0;
    yyjson_arr_iter verdicts = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *verdict = NULL; (verdict = yyjson_arr_iter_next(&verdicts));) {
        SCOPED_BUFFER struct buffer id = {0};
        json_write_value(&id, yyjson_obj_get(verdict, "id"));
        if (yyjson_is_true(yyjson_obj_get(verdict, "passed")))
            passed++;
        else
            terminal_say("cloche: test %s: %s", buffer_text(&id), json_member(verdict, "reason").data);
    }
    terminal_say("cloche: %zu of %zu tests passed", passed, verdicts.max);
}

static void show_for_a_person(const struct envelope *envelope, struct screen *screen)
{
    const struct outcome *outcome = &envelope->outcome;
    if (outcome->result.length && !slice_is(buffer_slice(&outcome->result), "null"))
        show_line(screen, STDOUT_FILENO, buffer_slice(&outcome->result));
    bool is_cut = capture_is_cut(&outcome->standard_output) || capture_is_cut(&outcome->standard_error);
    bool has_more = outcome->files.length || outcome->files_omitted.length || outcome->outputs.length;
    if (outcome->failure.type || is_cut || has_more || envelope->recording || envelope->tests.length)
        show(screen, STDERR_FILENO, "\n",
             screen->mid_line[STDERR_FILENO] || (screen->mid_line[STDOUT_FILENO] && isatty(STDOUT_FILENO)));
    if (is_cut)
        terminal_say("cloche: the middle was cut from %" PRIu64 " bytes of output; keep more with --max-output",
                     outcome->standard_output.total + outcome->standard_error.total);
    if (outcome->failure.type)
        show_failure(&outcome->failure, screen);
    if (envelope->tests.length)
        show_verdicts(&envelope->tests);
    if (envelope->recording)
        show_recording(envelope);
}

static int report(const struct envelope *envelope, bool as_json, struct screen *screen)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (as_json)
        envelope_write(&json, envelope);
    buffer_append_byte(&json, '\n');
    if (json.failed)
        screen->failure = ENOMEM;
    else if (as_json)
        show(screen, STDOUT_FILENO, json.data, json.length);
    else
        show_for_a_person(envelope, screen);
    if (!screen->failure)
        return error_type_exit_status(envelope->outcome.failure.type);
    struct error error;
    error_set(&error, ERROR_INTERNAL, screen->failure, "cannot write to standard output");
    return terminal_fail(&error);
}

/* A folder, or nothing at all, stands for the entry point in a capsule.toml. */
static bool name_file(struct command_line *line, struct error *error)
{
    struct stat status;
    const char *path = line->operand ? line->operand : ".";
    bool is_project =
        line->operand ? stat(path, &status) == 0 && S_ISDIR(status.st_mode) : access("capsule.toml", F_OK) == 0;
    SCOPED_BUFFER struct buffer entry = {0};
    if (is_project && !capsule_find_entry(path, command_line_value(line, "allow_weaker")->length, &entry, error))
        return false;
    if (is_project || line->operand)
        json_write_string(command_line_value(line, "file"), is_project ? buffer_slice(&entry) : slice_of(path));
    return true;
}

static bool gather_request(struct command_line *line, const char *request_path, struct buffer *request,
                           struct error *error)
{
    struct buffer *code = command_line_value(line, "code");
    if (line->operand && code->length) {
        fail(error, ERROR_INVALID_REQUEST, "both -c and %s are given: give one", line->operand);
        return with_hint(error, "the code's own arguments go after --");
    }
    if (line->operand && strcmp(line->operand, "-") == 0) {
        SCOPED_BUFFER struct buffer text = {0};
        if (!command_line_read(line, "-", MAX_SOURCE_SIZE, &text, error))
            return false;
        value_write_tagged_bytes(code, buffer_slice(&text));
    } else if ((line->operand || (!code->length && !request_path)) && !name_file(line, error)) {
        return false;
    }
    if (!request_path) {
        buffer_append_text(request, "{}");
        return true;
    }
    return command_line_read_text(line, request_path, MAX_REQUEST_SIZE, request, error);
}

int run_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *request_path = NULL;
    const char *policy_path = NULL;
    const char *verbose = NULL;
    const char *save_path = NULL;
    const char *warm = NULL;
    const struct option options[] = {
        {"--json", NULL, "print the envelope, and nothing else", &as_json},
        {"--request", "FILE", "a whole request as JSON; - for standard input. Other flags override it", &request_path},
        {"--policy", "FILE", "tools, secrets, and defaults for the other flags, in TOML", &policy_path},
        {"--save", "FOLDER", "where rich outputs and files go; else, without --json, a new folder", &save_path},
        {"--verbose", NULL, "show the tree of tasks on stderr as it runs", &verbose},
        {"--warm", NULL, "keep the interpreter and its libraries loaded for later runs; or CLOCHE_WARM=1", &warm},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"run", options, cancel};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);

    SCOPED_BUFFER struct buffer request = {0};
    struct screen screen = {0};
    __attribute__((cleanup(saving_close))) struct saving saving = {0};
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    struct run_options run = {.cancel = cancel,
                              .on_output = as_json ? NULL : show,
                              .on_task = verbose ? show_task : NULL,
                              .context = &screen,
                              .policy = &policy,
                              .on_waiting = terminal_announce};
    bool is_warm = false;
    bool allow_weaker = command_line_value(&line, "allow_weaker")->length;
    if (parsed && warm_heed(supervisor, warm, &is_warm, &error) &&
        (!policy_path || policy_load(&policy, policy_path, allow_weaker, &error)) &&
        gather_request(&line, request_path, &request, &error) &&
        (!save_path || saving_open(&saving, save_path, &error)))
        run.layers.overrides = command_line_fields(&line, &error);
    run.is_only_run = !is_warm;
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    if (run.layers.overrides)
        supervisor_run(supervisor, buffer_slice(&request), &run, &envelope);
    else
        supervisor_refuse(&error, &envelope);
    int status = report(&envelope, as_json, &screen);
    if (!as_json && envelope.changes[0])
        reviewing_offer(&(struct reviewing){supervisor, cancel}, envelope.changes, false);
    if (as_json && !save_path)
        return status;
    bool is_saved = saving_write(&saving, &envelope.outcome, &error);
    saving_name_omitted(&envelope.outcome);
    return is_saved ? status : terminal_fail(&error);
}
