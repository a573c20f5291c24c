/* What the shell's runner does with a script in either kind of sandbox. */
#pragma once

#include "model/json.h"
#include "wire/channel.h"

/* The script is kept out of the working folder, yet $0 is its bare name, as if it were run from there. */
#define SCRIPT_FOLDER "/dev/shm"

struct script {
    yyjson_doc *document;
    yyjson_val *job;
    const char *name;
    struct slice code;
    struct slice input;
    struct slice standard_input; /* in a live sandbox */
};

/* It lasts as long as the frame, and its `document` is to be freed. */
MUST_CHECK bool script_read(struct frame *run, struct script *script);

/* Saves it in SCRIPT_FOLDER, which becomes the current one, and checks its syntax. `prologue` goes on its first line,
 * so that no line's number changes. On failure the answer is in `out`. */
MUST_CHECK bool script_prepare(const struct script *script, const char *bash, const char *prologue, struct buffer *out);

/* Writes bash's arguments as fields. */
void script_list_arguments(const struct script *script, struct buffer *list);

struct claim {
    const char *type;
    struct slice message;
    const char *hint;
    unsigned long line;
    int exit_code;
};

/* Writes FRAME_RAISED. */
void claim_write(struct buffer *out, struct claim claim);
void claim_write_unstarted(struct buffer *out, const char *program, int failure);

/* Sends what is in the channel's `out`, and tells the init that the job is done. */
MUST_CHECK bool answer_send(struct channel *channel);
