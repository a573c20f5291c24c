#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "confine/process.h"
#include "packages/script.h"
#include "supervisor/rust_spec.h"

static const char usage[] =
    "Usage: cloche rust install [FLAGS]\n\n"
    "Fetches a pinned rustc for WebAssembly (160 MB), builds the cloche crate with it, and tries\n"
    "it. It needs no root, and does only what has not been done.\n";

static const char examples[] = "  cloche rust install\n"
                               "  cloche run --lang rust -c 'fn main() { cloche::result(6 * 7) }'\n";

#define TRIAL "{\"language\":\"rust\",\"code\":\"fn main() { print!(\\\"{}\\\", cloche::RUSTC_VERSION) }\"}"

static bool run_installer(const char *libexec, const char *rustc, int cancel, struct buffer *folder,
                          struct error *error)
{
    SCOPED_BUFFER struct buffer found = {0};
    SCOPED_FREE char *here = realpath(".", NULL);
    if (rustc && strchr(rustc, '/'))
        buffer_format(&found, "%s/%s", rustc[0] == '/' || !here ? "" : here, rustc);
    else if (rustc && !process_find(rustc, &found))
        return fail(error, ERROR_INVALID_REQUEST, "%s is not on PATH", rustc);
    return rust_locate(folder, error) &&
           script_run(libexec, "rust.install", "the installer of the Rust toolchain",
                      (const char *[]){folder->data, buffer_text(&found), NULL}, STDERR_FILENO, cancel, error);
}

static bool install(struct supervisor *supervisor, const char *rustc, bool as_json, int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer folder = {0};
    SCOPED_BUFFER struct buffer out = {0};
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    if (!run_installer(supervisor->folder, rustc, cancel, &folder, error))
        return false;
    supervisor_run(supervisor, slice_of(TRIAL), &(struct run_options){.cancel = cancel, .is_own = true}, &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (failure->type) {
        fail(error, failure->type == ERROR_CANCELLED ? ERROR_CANCELLED : ERROR_UNAVAILABLE,
             "the toolchain cannot run a first program: %s", buffer_text(&failure->message));
        return with_hint(error, "%s", rustc ? "leave out --rustc, for the pinned one" : buffer_text(&failure->hint));
    }
    const struct buffer *version = &envelope.outcome.standard_output.text;
    if (as_json) {
        buffer_append_byte(&out, '{');
        json_put_text(&out, "rustc", buffer_slice(version));
        json_put_text(&out, "folder", buffer_slice(&folder));
        buffer_append_text(&out, "}\n");
    } else {
        buffer_format(&out, "Rust runs on rustc %s, from %s\n", buffer_text(version), folder.data);
    }
    return terminal_print(&out, error);
}

int rust_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *rustc = NULL;
    const struct option options[] = {
        {"--rustc", "PATH", "use your own rustc, which must have the target wasm32-wasip1, and fetch nothing", &rustc},
        {"--json", NULL, "print rustc's version and the folder as JSON", &as_json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"rust", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    if (parsed && !slice_is(slice_of(line.operand), "install"))
        parsed = fail(&error, ERROR_INVALID_REQUEST, "cloche rust does one thing: write cloche rust install");
    return parsed && install(supervisor, rustc, as_json, cancel, &error) ? 0 : terminal_fail(&error);
}
