#include "cli/options.h"

/* The C library's struct has the name of the verbs' own. */
#define option long_option
#include <getopt.h>
#undef option
#include <stdio.h>

#include "base/decode.h"
#include "base/file.h"
#include "base/text.h"
#include "model/value.h"
#include "wire/protocol.h"

#define MAX_FLAGS (MAX_FIELDS + 64)
#define FIRST_FLAG 256 /* getopt's number for it: above any character */

/* One of the verb's own, or a field's. */
struct flag {
    struct option option;
    const struct field *field;
};

struct buffer *command_line_value(struct command_line *line, const char *name)
{
    return &line->values[field_named(slice_of(name)) - request_fields];
}

bool command_line_read(struct command_line *line, const char *path, uint64_t limit, struct buffer *out,
                       struct error *error)
{
    if (strcmp(path, "-") != 0)
        return file_read(path, limit, line->cancel, out, error);
    if (line->has_read_stdin)
        return fail(error, ERROR_INVALID_REQUEST, "standard input (-) is named twice, but can be read only once");
    line->has_read_stdin = true;
    return file_read_from(STDIN_FILENO, "standard input", limit, line->cancel, out, error);
}

bool command_line_read_text(struct command_line *line, const char *path, uint64_t limit, struct buffer *out,
                            struct error *error)
{
    return command_line_read(line, path, limit, out, error) && decode_text(out, error);
}

static bool set_json(struct command_line *line, struct buffer *value, const char *argument, bool is_path,
                     struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (!is_path)
        buffer_append(&text, without_utf8_mark(slice_of(argument)));
    /* The limit is on the value, which indentation or UTF-16 can make several times larger on disk. */
    else if (!command_line_read_text(line, argument, 8 * MAX_VALUE_SIZE, &text, error))
        return with_hint(error, "an input may take 16 MB; pass larger data with --copy");
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&text), is_path ? argument : "--input", error);
    if (!document && !error->hint[0])
        error_set_hint(error, is_path ? "an input is one JSON value; pass other data with --copy or --stdin"
                                      : "a string needs its own quotes, as in --input '\"text\"'");
    return document && value_copy(yyjson_doc_get_root(document), "input", value, error) == VALUE_SOUND;
}

/* A path that stays beneath the current folder keeps its folders; any other has only its last name. */
static bool add_file(struct command_line *line, struct buffer *files, const char *path, struct error *error)
{
    SCOPED_BUFFER struct buffer contents = {0};
    if (!file_read(path, MAX_FILES_SIZE, line->cancel, &contents, error))
        return false;
    struct slice name = slice_of(path);
    while (slice_starts(name, "./"))
        name = slice_after(name, 2);
    json_next(files, NULL);
    json_write_string(files, value_is_file_name(name) ? name : slice_after_last(name, '/'));
    buffer_append_byte(files, ':');
    value_write_bytes(files, buffer_slice(&contents));
    return files->length <= MAX_REQUEST_SIZE * 6 ||
           fail(error, ERROR_INVALID_REQUEST, "the files of --copy are larger than the limit of 256 MB");
}

static bool set_field(struct command_line *line, const struct field *field, const char *argument, bool is_path,
                      struct error *error)
{
    struct buffer *value = &line->values[field - request_fields];
    SCOPED_BUFFER struct buffer contents = {0};
    if (value->length && field->kind != FLAG_LIST && field->kind != FLAG_FILES && field->kind != FLAG_SWITCH)
        return fail(error, ERROR_INVALID_REQUEST, "%s is given twice", field->flag);
    switch (field->kind) {
    case FLAG_SWITCH:
        buffer_append_text(value, value->length ? "" : "true");
        return true;
    case FLAG_BYTES:
        value_write_bytes(value, slice_of(argument));
        return true;
    case FLAG_JSON:
        return set_json(line, value, argument, is_path, error);
    case FLAG_FILES:
        return add_file(line, value, argument, error);
    case FLAG_CONTENTS:
        if (!command_line_read(line, argument, MAX_FILES_SIZE, &contents, error))
            return false;
        value_write_bytes(value, buffer_slice(&contents));
        return true;
    default:
        json_next(value, NULL);
        json_write_string(value, slice_of(argument));
        return utf8_is_valid(slice_of(argument)) ||
               fail(error, ERROR_INVALID_REQUEST, "the value of %s is not UTF-8", field->flag);
    }
}

static size_t list_flags(const struct command_line *line, struct flag *flags)
{
    size_t count = 0;
    for (const struct option *option = line->options; option->flag; option++)
        flags[count++] = (struct flag){*option};
    for (const struct field_use *use = line->uses; use && use->name; use++) {
        const struct field *field = field_named(slice_of(use->name));
        flags[count++] = (struct flag){{field->flag, field->argument, use->help ? use->help : field->help}, field};
    }
    for (const struct field *field = request_fields; field->name && !line->takes_no_request && !line->uses; field++) {
        if (field->flag)
            flags[count++] = (struct flag){{field->flag, field->argument, field->help}, field};
        if (field->kind == FLAG_JSON)
            flags[count++] = (struct flag){{"--input-file", "FILE", "the same, from a file"}, field};
    }
    return count;
}

static bool fail_unknown(const struct command_line *line, struct slice flag, struct error *error)
{
    struct flag flags[MAX_FLAGS];
    const char *nearest = line->takes_no_request || line->uses ? NULL : field_nearest(slice_after(flag, 2))->flag;
    for (size_t i = 0, count = list_flags(line, flags); i < count; i++)
        if (!nearest || text_distance(flag, slice_of(flags[i].option.flag)) < text_distance(flag, slice_of(nearest)))
            nearest = flags[i].option.flag;
    fail(error, ERROR_INVALID_REQUEST, "unknown flag %.*s; the nearest is %s", SHOWN(flag), nearest);
    return with_hint(error, "see cloche %s --help; the code's own arguments go after --", line->verb);
}

/* Takes what getopt has `found` at argv[at]. With `only_own`, a field's flag is skipped. */
static bool take_flag(struct command_line *line, const struct flag *flags, char **argv, int at, int found,
                      bool only_own, struct error *error)
{
    struct slice word = slice_of(argv[at]);
    struct slice name = slice_starts(word, "--") ? slice_split(&word, '=') : word;
    int number = (found < FIRST_FLAG ? optopt : found) - FIRST_FLAG;
    /* getopt takes any abbreviation, which a new flag could break, and perhaps the next word with it. */
    if (number < 0 || !slice_is(name, flags[number].option.flag)) {
        bool is_help = strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0;
        line->wants_help |= is_help;
        optind = at + 1;
        return is_help || fail_unknown(line, name, error);
    }
    if (found < FIRST_FLAG)
        return fail(error, ERROR_INVALID_REQUEST, "%.*s %s value", SHOWN(name),
                    flags[number].option.argument ? "needs a" : "takes no");
    if (flags[number].field)
        return only_own || set_field(line, flags[number].field, optarg, slice_is(name, "--input-file"), error);
    *flags[number].option.value = optarg ? optarg : argv[at];
    return true;
}

static bool take_operand(struct command_line *line, const char *word, struct error *error)
{
    if (line->takes_words) {
        buffer_append(&line->words, (struct slice){word, strlen(word) + 1});
        return !line->words.failed || fail_no_memory(error);
    }
    if (line->operand) {
        fail(error, ERROR_INVALID_REQUEST, "cloche %s takes one file, but got both %s and %s", line->verb,
             line->operand, word);
        return with_hint(error, "the code's own arguments go after --");
    }
    line->operand = word;
    return true;
}

bool command_line_parse(struct command_line *line, char **words, struct error *error)
{
    struct flag flags[MAX_FLAGS];
    struct long_option names[MAX_FLAGS + 1] = {0};
    for (size_t i = 0, count = list_flags(line, flags); i < count; i++) {
        const struct option *own = &flags[i].option;
        names[i] =
            (struct long_option){own->flag + strspn(own->flag, "-"), own->argument != NULL, NULL, FIRST_FLAG + (int)i};
    }
    char **argv = words - 1;
    int argc = 1;
    while (argv[argc])
        argc++;
    bool sound = true;
    struct error later;
    /* In order, and with no clusters of letters: -c is a name like any other. */
    optind = opterr = 0;
    for (int at = 1, found = 0; (found = getopt_long_only(argc, argv, "-", names, NULL)) != -1; at = optind)
        sound &= found == 1 ? take_operand(line, optarg, sound ? error : &later)
                            : take_flag(line, flags, argv, at, found, !sound, sound ? error : &later);
    struct buffer *args = command_line_value(line, "args");
    for (words = argv + optind; *words && line->takes_words; words++)
        sound &= take_operand(line, *words, sound ? error : &later);
    for (; *words; words++) {
        json_next(args, NULL);
        value_write_bytes(args, slice_of(*words));
    }
    return sound;
}

yyjson_val *command_line_fields(struct command_line *line, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append_byte(&text, '{');
    for (const struct field *field = request_fields; field->name; field++) {
        struct buffer *value = &line->values[field - request_fields];
        bool is_list = field->kind == FLAG_LIST || strcmp(field->name, "args") == 0;
        text.failed |= value->failed;
        if (value->length == 0)
            continue;
        json_next(&text, field->name);
        buffer_append_text(&text, is_list ? "[" : field->kind == FLAG_FILES ? "{" : "");
        buffer_append(&text, buffer_slice(value));
        buffer_append_text(&text, is_list ? "]" : field->kind == FLAG_FILES ? "}" : "");
        buffer_free(value);
    }
    buffer_append_byte(&text, '}');
    if (text.failed)
        fail_no_memory(error);
    else
        line->fields = json_parse(buffer_slice(&text), "the command line", error);
    return yyjson_doc_get_root(line->fields);
}

int command_line_help(const struct command_line *line, const char *usage, const char *examples)
{
    printf("%s\nFlags:\n", usage);
    struct flag flags[MAX_FLAGS];
    for (const struct flag *flag = flags, *end = flags + list_flags(line, flags); flag < end; flag++) {
        const struct option *own = &flag->option;
        if (own->help && (!flag->field || flag->field->kind != FLAG_BYTES || strcmp(line->verb, "run") == 0))
            printf("  %s %-*s %s\n", own->flag, 25 - (int)strlen(own->flag), own->argument ? own->argument : "",
                   own->help);
    }
    printf("\nExamples:\n%s", examples);
    return 0;
}

void command_line_free(struct command_line *line)
{
    for (size_t i = 0; i < MAX_FIELDS; i++)
        buffer_free(&line->values[i]);
    buffer_free(&line->words);
    json_free(&line->fields);
}
