/* Which of the files that a guest has left go back to the supervisor, the same on every engine.
 *
 * An init adds what it finds, first in output/ and then in the rest of the working folder. Each is then sent, or named
 * as omitted. */
#pragma once

#include "wire/channel.h"

struct found_file {
    struct found_file *next;
    struct slice name; /* as in the envelope; it ends in a NUL */
    uint64_t size;
    const void *source; /* the init's own */
    bool is_output;
    bool is_omitted;
};

/* A zeroed struct is empty. */
struct delivery {
    struct found_file *first;
    struct found_file *last;
    uint64_t count;
    uint64_t names_size;
    uint64_t output_size;
    bool is_output_cut; /* more is in output/ than could be listed */
    bool is_cut;
    uint64_t unlisted_size;
};

/* Whether the working folder's entries of this name are left alone, with all that is beneath them. */
bool delivery_ignores(struct slice name);

void delivery_add(struct delivery *delivery, bool is_output, struct slice name, uint64_t size, const void *source);

/* For what cannot be given a name, as when it lies too deep. */
void delivery_add_unlisted(struct delivery *delivery, bool is_output, uint64_t size);

/* Appends the file's contents as a field. */
typedef bool file_reader(const struct found_file *file, struct buffer *out);

/* Decides which are omitted. False if output/ holds more than `disk` or the fixed limits allow, and so all of it is. */
MUST_CHECK bool delivery_choose(struct delivery *delivery, uint64_t disk);

/* Then writes FRAME_FILE or FRAME_FILE_OMITTED for the next, and forgets it. False if none was left. */
bool delivery_put_next(struct delivery *delivery, file_reader *read, struct buffer *out);
void delivery_free(struct delivery *delivery);

/* All of that, waiting for the channel. Returns as delivery_choose() does. */
MUST_CHECK bool delivery_send(struct delivery *delivery, uint64_t disk, file_reader *read, struct channel *channel);
