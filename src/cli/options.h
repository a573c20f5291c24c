/* A verb's command line: its own flags, and those that stand for fields of the request. */
#pragma once

#include "model/request/fields.h"

/* A flag that is not a field. A table of them ends in a zeroed row. */
struct option {
    const char *flag;
    const char *argument; /* NULL for a switch */
    const char *help;
    const char **value; /* a switch gets its own flag */
};

/* A field that a verb takes. A table of them ends in a zeroed row. */
struct field_use {
    const char *name;
    const char *help; /* NULL for the field's own */
};

struct command_line {
    const char *verb;
    const struct option *options;
    int cancel;
    bool takes_no_request;        /* so only its own flags */
    const struct field_use *uses; /* NULL for every field */
    bool takes_words;             /* any number, in place of an operand and the code's arguments */

    const char *operand; /* the one word that is not a flag */
    struct buffer words; /* each with a NUL */
    bool wants_help;
    bool has_read_stdin;
    struct buffer values[MAX_FIELDS]; /* JSON; for a list or an object, only its items */
    yyjson_doc *fields;
};

/* Reads every word even after an error, so that the verb's own flags are known when it is reported. */
MUST_CHECK bool command_line_parse(struct command_line *line, char **words, struct error *error);

/* Reads a file, or standard input for "-", which can be read only once. */
MUST_CHECK bool command_line_read(struct command_line *line, const char *path, uint64_t limit, struct buffer *out,
                                  struct error *error);

/* The same into an empty buffer, as UTF-8 if a byte order mark says that it is anything else. */
MUST_CHECK bool command_line_read_text(struct command_line *line, const char *path, uint64_t limit, struct buffer *out,
                                       struct error *error);

/* The JSON of the field with this name, to read or to write. */
struct buffer *command_line_value(struct command_line *line, const char *name);

/* Returns the fields as one object, which lasts as long as `line`. NULL on failure. */
MUST_CHECK yyjson_val *command_line_fields(struct command_line *line, struct error *error);

/* Prints `usage`, the flags, and `examples`. */
int command_line_help(const struct command_line *line, const char *usage, const char *examples);

void command_line_free(struct command_line *line);
