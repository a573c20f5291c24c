#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "engine/vm/image.h"

static const char usage[] =
    "Usage: cloche vm build [FLAGS]\n\n"
    "Makes the vm engine's image from pinned packages, boots it, and stores a snapshot for each\n"
    "language. It needs no root, and does only what has not been done.\n";

static const char examples[] = "  cloche vm build\n"
                               "  cloche run --engine vm -c '6 * 7'\n";

/* Each run makes the snapshot that it lacks. The code is Cloche's own, so emulation will do. */
static bool try_language(struct supervisor *supervisor, const char *language, int cancel, struct envelope *envelope,
                         struct error *error)
{
    struct draft request = {0};
    terminal_say("-- the snapshot for %s", language);
    draft_text(&request, "engine", slice_of("vm"));
    draft_text(&request, "language", slice_of(language));
    draft_text(&request, "code", slice_of(""));
    draft_switch(&request, "allow_weaker", true);
    envelope_free(envelope);
    supervisor_run_own(supervisor, &request, cancel, envelope);
    const struct failure *failure = &envelope->outcome.failure;
    if (!failure->type)
        return true;
    fail(error, failure->type, "%s", buffer_text(&failure->message));
    return with_hint(error, "%s", buffer_text(&failure->hint));
}

static bool build(struct supervisor *supervisor, bool as_json, int cancel, struct error *error)
{
    __attribute__((cleanup(image_free))) struct image image;
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer out = {0};
    struct digest digest;
    if (!image_locate(&image, supervisor->folder, error) ||
        !image_run_builder(supervisor->folder, (const char *[]){"image", image.store.data, image.folder.data},
                           STDERR_FILENO, cancel, error) ||
        !runtime_hash_folder(image.folder.data, &digest, error) ||
        !try_language(supervisor, "python", cancel, &envelope, error) ||
        !try_language(supervisor, "javascript", cancel, &envelope, error) ||
        !try_language(supervisor, "shell", cancel, &envelope, error))
        return false;
    bool is_emulated = envelope.outcome.isolation & ISOLATION_EMULATION;
    if (as_json) {
        buffer_format(&out, "{\"digest\":\"%s\",\"emulated\":%s", digest.hex, is_emulated ? "true" : "false");
        json_put_text(&out, "folder", buffer_slice(&image.folder));
        buffer_append_text(&out, "}\n");
    } else {
        buffer_format(&out, "the image %s is in %s\n%s", digest.hex, image.folder.data,
                      is_emulated ? "KVM does not work here, so runs need --allow-weaker, and are emulated\n" : "");
    }
    return terminal_print(&out, error);
}

int vm_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *ignored = NULL;
    const struct option options[] = {
        {"--json", NULL, "print the image's digest and folder as JSON", &as_json},
        {"--allow-weaker", NULL, "changes nothing: where there is no KVM, the snapshots are for emulation", &ignored},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"vm", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    if (parsed && !slice_is(slice_of(line.operand), "build"))
        parsed = fail(&error, ERROR_INVALID_REQUEST, "cloche vm does one thing: write cloche vm build");
    return parsed && build(supervisor, as_json, cancel, &error) ? 0 : terminal_fail(&error);
}
