#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

static const char usage[] = "Usage: cloche doctor [FLAGS]\n\n"
                            "Runs a little code on each engine, and says what isolation it gets here and how to get\n"
                            "more. Exit status: 0 if any engine works, else 125.\n";

static const char examples[] = "  cloche doctor --python .venv\n"
                               "  cloche doctor --apparmor | sudo tee /etc/apparmor.d/cloche\n"
                               "  cloche doctor --seccomp > cloche.seccomp.json\n";

#define DESCRIBE_PYTHON                                                                                                \
    "import importlib.util as u, sys\n"                                                                                \
    "have = [name for name in ('numpy', 'pandas', 'matplotlib') if u.find_spec(name)]\n"                               \
    "print(f'CPython {sys.version.split()[0]}', *filter(None, [sys.executable, ' '.join(have)]), sep=', ')"

/* Each prints what it runs on. */
static const struct trial {
    const char *engine;
    const char *language;
    const char *code;
} trials[] = {
    {"wasm", "python", DESCRIBE_PYTHON},
    {"wasm", "javascript", "console.log('QuickJS-ng')"},
    {"wasm", "typescript", "console.log('esbuild and QuickJS-ng' as string)"},
    {"wasm", "rust", "fn main() { println!(\"rustc {}\", cloche::RUSTC_VERSION) }"},
    {"process", "python", DESCRIBE_PYTHON},
    {"process", "javascript", "console.log('Deno', Deno.version.deno)"},
    {"process", "shell", "echo bash $BASH_VERSION"},
    {"vm", "shell", "echo Linux $(uname -r), under QEMU"},
};

static const struct {
    unsigned layer;
    const char *advice;
} wants[] = {
    {ISOLATION_NAMESPACES, "without namespaces there are no child processes, sockets or mounts, and the code can learn "
                           "which host files exist"},
    {ISOLATION_CGROUP, "without a cgroup, memory and CPU time are only sampled; for one, start Cloche with: "
                       "systemd-run --user --scope -p Delegate=yes"},
};

struct examination {
    struct supervisor *supervisor;
    const char *python;
    int cancel;
    bool as_json;
    struct buffer out;
    bool any_works;
};

static void attempt(const struct examination *exam, const struct trial *trial, bool allow_weaker,
                    struct envelope *envelope)
{
    struct draft request = {0};
    draft_text(&request, "engine", slice_of(trial->engine));
    draft_text(&request, "language", slice_of(trial->language));
    draft_text(&request, "code", slice_of(trial->code));
    draft_switch(&request, "allow_weaker", allow_weaker);
    if (exam->python && *exam->python && strcmp(trial->engine, "process") == 0)
        draft_text(&request, "python", slice_of(exam->python));
    supervisor_run_own(exam->supervisor, &request, exam->cancel, envelope);
}

static void put_text(struct buffer *out, const char *key, const struct buffer *text)
{
    json_next(out, key);
    json_write_string_or_null(out, slice_trim(buffer_slice(text)));
}

/* `best` is the run that worked, if either did. */
static void write_json(struct buffer *out, const struct trial *trial, const struct failure *failure,
                       const struct envelope *best, const struct buffer *advice)
{
    json_next(out, NULL);
    buffer_format(out, "{\"engine\":\"%s\",\"language\":\"%s\",\"status\":\"%s\",\"limits\":%s", trial->engine,
                  trial->language,
                  !failure->type              ? "ok"
                  : envelope_is_success(best) ? "weaker"
                                              : "unavailable",
                  best->limits ? best->limits : "{}");
    envelope_write_isolation(out, best->outcome.isolation);
    put_text(out, "runtime", &best->outcome.standard_output.text);
    put_text(out, "message", &failure->message);
    put_text(out, "hint", &failure->hint);
    put_text(out, "advice", advice);
    buffer_append_byte(out, '}');
}

static void write_detail(struct buffer *out, const char *label, struct slice text)
{
    for (text = slice_trim(text); text.length;) {
        buffer_format(out, "    %s: ", label);
        terminal_append_line(out, slice_split(&text, '\n'));
        buffer_append_byte(out, '\n');
    }
}

static void write_text(struct buffer *out, const struct trial *trial, const struct failure *failure,
                       const struct envelope *best, const struct buffer *advice)
{
    bool works = envelope_is_success(best);
    buffer_format(out, "%s, %s: %s\n", trial->engine, trial->language,
                  !failure->type ? "ok"
                  : works        ? "only with --allow-weaker"
                                 : "unavailable");
    SCOPED_BUFFER struct buffer layers = {0};
    for (size_t bit = 0; works && isolation_name(bit); bit++)
        if (best->outcome.isolation & 1U << bit)
            buffer_format(&layers, "%s%s", layers.length ? ", " : "", isolation_name(bit));
    write_detail(out, "runs on", buffer_slice(&best->outcome.standard_output.text));
    write_detail(out, "held by", buffer_slice(&layers));
    write_detail(out, "because", buffer_slice(&failure->message));
    write_detail(out, "fix", buffer_slice(&failure->hint));
    write_detail(out, "note", buffer_slice(advice));
}

static void examine(struct examination *exam, const struct trial *trial)
{
    __attribute__((cleanup(envelope_free))) struct envelope strong;
    __attribute__((cleanup(envelope_free))) struct envelope weak = {0};
    attempt(exam, trial, false, &strong);
    if (strong.outcome.failure.type == ERROR_UNAVAILABLE)
        attempt(exam, trial, true, &weak);
    const struct envelope *best = envelope_is_success(&weak) ? &weak : &strong;
    SCOPED_BUFFER struct buffer advice = {0};
    bool is_first_native = strcmp(trial->engine, "process") == 0 && strcmp(trial->language, "python") == 0;
    for (size_t i = 0; is_first_native && envelope_is_success(best) && i < COUNT_OF(wants); i++)
        if (!(best->outcome.isolation & wants[i].layer))
            buffer_format(&advice, "%s\n", wants[i].advice);
    exam->any_works |= envelope_is_success(best);
    (exam->as_json ? write_json : write_text)(&exam->out, trial, &strong.outcome.failure, best, &advice);
}

static bool write_profile(const char *folder, bool is_for_apparmor, struct buffer *out, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (is_for_apparmor && !text_is_made_of(slice_of(folder), "/._-+ ~"))
        return fail(error, ERROR_UNAVAILABLE,
                    "the path %s has a character that AppArmor could misread: install Cloche elsewhere", folder);
    buffer_format(&path, "%s/cloche.%s", folder, is_for_apparmor ? "apparmor" : "seccomp.json");
    if (!file_read(buffer_text(&path), MEGABYTE, -1, out, error))
        return false;
    text_replace(out, slice_of("@LIBEXEC@"), slice_of(folder));
    return true;
}

int doctor_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *wants_apparmor = NULL;
    const char *wants_seccomp = NULL;
    struct examination exam = {supervisor, .cancel = cancel};
    const struct option options[] = {
        {"--json", NULL, "print an array, with an object for each engine and language", &as_json},
        {"--python", "PATH", "the interpreter or virtual environment to try", &exam.python},
        {"--apparmor", NULL, "print the profile that lets the process engine work on Ubuntu 24.04", &wants_apparmor},
        {"--seccomp", NULL, "print the profile that lets it work in Docker and Podman", &wants_seccomp},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"doctor", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    if (parsed && line.operand)
        fail(&error, ERROR_INVALID_REQUEST, "cloche doctor takes only flags, and not %s", line.operand);
    else if (parsed && wants_apparmor && wants_seccomp)
        fail(&error, ERROR_INVALID_REQUEST, "cloche doctor prints one profile at a time: give --apparmor or --seccomp");
    bool wants_profile = wants_apparmor || wants_seccomp;
    exam.as_json = as_json && !wants_profile;
    buffer_append_text(&exam.out, exam.as_json ? "[" : "");
    exam.any_works =
        !error.type && wants_profile && write_profile(supervisor->folder, wants_apparmor, &exam.out, &error);
    for (size_t i = 0; !error.type && !wants_profile && i < COUNT_OF(trials); i++) {
        examine(&exam, &trials[i]);
        if (wait_is_cancelled(cancel))
            fail(&error, ERROR_CANCELLED, "cancelled");
    }
    buffer_append_text(&exam.out, exam.as_json ? "]\n" : "");
    if (!error.type && (exam.out.failed || !terminal_write(STDOUT_FILENO, buffer_slice(&exam.out))))
        fail_errno(&error, ERROR_INTERNAL, "cannot write to standard output");
    buffer_free(&exam.out);
    return error.type ? terminal_fail(&error) : exam.any_works ? 0 : error_type_exit_status(ERROR_UNAVAILABLE);
}
