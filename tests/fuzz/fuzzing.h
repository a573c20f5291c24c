/* What the fuzz targets share. A target is a table of parts. An input's first line names a part, of which only the
 * first letter counts, and the rest is that part's. */
#pragma once

#include "model/policy/policy.h"
#include "wire/frame.h"

struct part {
    const char *name;
    bool (*take)(struct slice input); /* whether the input was sound, and so got past the first checks */
};

/* Each target has one, which ends in a zeroed row. */
extern const struct part parts[];

bool fuzz_take(struct slice input);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);
#define CHECK(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))

/* A folder of this process's own, which is removed at its end. */
const char *fuzz_folder(void);

/* These check that the text is one line of JSON in UTF-8. The second is for the members of an object. */
MUST_CHECK yyjson_doc *must_parse(const struct buffer *text);
void check_json(const struct buffer *text);
void check_members(const struct buffer *members);

/* A refusal has a type, and says why. False. */
bool refused(const struct error *error);

/* Reads a ceiling that is known to be sound. Each secret is given SECRET_VALUE. */
#define SECRET_VALUE "hunter2-HUNTER2"
void must_read_policy(struct policy *policy, const char *json);

bool has_text(struct slice text, const char *part);

/* So that a change of text need not change a length too, frames are given as lines: the type, and a tab before each
 * field. "#7" is a number, "=abc" is raw bytes, and anything else is bytes after their length. */
uint64_t number_in(struct slice word);
void put_fields(struct buffer *out, struct slice fields);
void put_frame(struct buffer *out, struct slice line);
