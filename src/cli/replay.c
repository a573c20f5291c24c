#include "supervisor/replay/replay.h"

#include <inttypes.h>

#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "ledger/recordings.h"

static const char usage[] = "Usage: cloche replay [FLAGS] (RUN_ID | FILE)\n\n"
                            "Runs a recorded run again from its recorded clock, random numbers and host replies,\n"
                            "with no effect, and compares the result, the output and the fuel. The start of an id\n"
                            "will do. Exit status: 0 the same, 1 it differs, 2 the recording was refused.\n";

static const char examples[] = "  cloche run agent.py --policy policy.toml --record\n"
                               "  cloche replay 5f3a\n"
                               "  cloche replay incident.recording --json\n";

struct view {
    bool as_json;
    uint64_t count;
    uint64_t fuel;
    bool lacks_fuel;
    struct buffer sandboxes; /* as JSON, each; as text, only those that were cut */
    struct buffer differences;
};

static void put_text(struct buffer *out, const char *key, struct slice text)
{
    json_next(out, key);
    json_write_string_or_null(out, text);
}

static void put_fuel(struct buffer *out, uint64_t fuel, bool is_known)
{
    json_next(out, "fuel_consumed");
    if (is_known)
        buffer_append_number(out, fuel);
    else
        buffer_append_text(out, "null");
}

static struct slice name_of(const struct scene *scene)
{
    return scene->task.length ? slice_first(scene->task, 100) : slice_of("main");
}

static void add_json(struct view *view, const struct scene *scene)
{
    json_next(&view->sandboxes, NULL);
    buffer_append_byte(&view->sandboxes, '{');
    put_text(&view->sandboxes, "task_name", name_of(scene));
    put_text(&view->sandboxes, "cut", slice_of(scene->cut));
    put_fuel(&view->sandboxes, scene->fuel, scene->has_fuel);
    buffer_append_byte(&view->sandboxes, '}');
    for (size_t i = 0; i < scene->difference_count; i++) {
        json_next(&view->differences, NULL);
        buffer_append_byte(&view->differences, '{');
        put_text(&view->differences, "what", slice_of(scene->differences[i].what));
        put_text(&view->differences, "recorded", slice_of(scene->differences[i].recorded));
        put_text(&view->differences, "replayed", slice_of(scene->differences[i].replayed));
        buffer_append_byte(&view->differences, '}');
    }
}

static void begin_line(struct buffer *out, uint64_t number, const struct scene *scene)
{
    buffer_format(out, "  sandbox %" PRIu64 " (", number);
    terminal_append_line(out, name_of(scene));
    buffer_append_text(out, "): ");
}

static void add_text(struct view *view, const struct scene *scene)
{
    if (scene->cut) {
        begin_line(&view->sandboxes, view->count, scene);
        if (scene->has_fuel)
            buffer_format(&view->sandboxes, "was stopped (%s), so the replay stops at the same point\n", scene->cut);
        else
            buffer_append_text(&view->sandboxes, "was killed, so only what it did until then is compared, not fuel\n");
    }
    for (const struct difference *it = scene->differences; it < scene->differences + scene->difference_count; it++) {
        begin_line(&view->differences, view->count, scene);
        buffer_format(&view->differences, "%s was %s, and is now %s\n", it->what, it->recorded, it->replayed);
    }
}

static void on_scene(void *context, const struct scene *scene)
{
    struct view *view = context;
    view->count++;
    view->fuel += scene->has_fuel ? scene->fuel : 0;
    view->lacks_fuel |= !scene->has_fuel;
    (view->as_json ? add_json : add_text)(view, scene);
}

static void write_json(struct buffer *out, const struct view *view, const struct recording *recording,
                       struct slice result)
{
    buffer_append_byte(out, '{');
    put_text(out, "run_id", recording->run_id);
    buffer_format(out, ",\"same\":%s,\"result\":", view->differences.length ? "false" : "true");
    buffer_append(out, result.length ? result : slice_of("null"));
    put_text(out, "error_type", slice_first(recording->error_type, 100));
    put_fuel(out, view->fuel, !view->lacks_fuel);
    buffer_format(out, ",\"sandboxes\":[%s],\"differences\":[%s]}\n", buffer_text(&view->sandboxes),
                  buffer_text(&view->differences));
}

static void write_text(struct buffer *out, const struct view *view, const struct recording *recording,
                       struct slice result)
{
    if (view->differences.length) {
        buffer_format(out, "different: %.*s did not repeat\n%s", SHOWN(recording->run_id), view->differences.data);
        return;
    }
    buffer_format(out, "same: %.*s repeated, in %" PRIu64 " sandbox%s", SHOWN(recording->run_id), view->count,
                  view->count == 1 ? "" : "es");
    if (!view->lacks_fuel)
        buffer_format(out, " and %" PRIu64 " units of fuel", view->fuel);
    buffer_format(out, "\n%s  %s: ", buffer_text(&view->sandboxes), recording->error_type.length ? "error" : "result");
    terminal_append_line(out, recording->error_type.length ? slice_first(recording->error_type, 100)
                              : result.length              ? result
                                                           : slice_of("null"));
    buffer_append_byte(out, '\n');
}

/* A word that could be the start of an id is one: a file of that name is ./NAME. */
static bool load(struct command_line *line, struct buffer *file, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    const char *word = line->operand;
    if (!word) {
        fail(error, ERROR_INVALID_REQUEST, "give the id of a recorded run, or a recording's file");
        return with_hint(error, "cloche log lists the ids");
    }
    bool is_id = word[strspn(word, "0123456789abcdef")] == '\0';
    return (!is_id || recordings_find(word, &path, error)) &&
           command_line_read(line, is_id ? path.data : word, MAX_RECORDING_FILE_SIZE, file, error);
}

static bool show(const struct view *view, const struct recording *recording, struct slice result, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    (view->as_json ? write_json : write_text)(&out, view, recording, result);
    if (out.failed || view->sandboxes.failed || view->differences.failed)
        return fail_no_memory(error);
    return terminal_write(STDOUT_FILENO, buffer_slice(&out)) ||
           fail_errno(error, ERROR_INTERNAL, "cannot write to standard output");
}

int replay_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *allow_weaker = NULL;
    const struct option options[] = {
        {"--json", NULL, "print JSON", &as_json},
        {"--allow-weaker", NULL, "run even where Landlock is missing", &allow_weaker},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"replay", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);

    SCOPED_BUFFER struct buffer file = {0};
    SCOPED_BUFFER struct buffer result = {0};
    struct recording recording;
    struct view view = {as_json != NULL};
    struct replay replay = {supervisor, allow_weaker != NULL, cancel, on_scene, &view};
    bool done = parsed && load(&line, &file, &error) && recording_read(buffer_slice(&file), &recording, &error) &&
                replay_run(&replay, &recording, &result, &error) &&
                show(&view, &recording, buffer_slice(&result), &error);
    bool differs = view.differences.length;
    buffer_free(&view.sandboxes);
    buffer_free(&view.differences);
    return done ? differs : terminal_fail(&error);
}
