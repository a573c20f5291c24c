/* Stands between a guest's output and a person's terminal. Text, colours, the cursor and the screen's modes pass. Any
 * other control is dropped, so nothing makes the terminal answer, or reaches its clipboard, title, window or history.
 * A sequence is passed whole or not at all, so two streams may share a terminal. The terminal must speak UTF-8. */
#pragma once

#include "base/buffer.h"

#define MAX_ESCAPE_LENGTH 128

enum escape_state {
    ESCAPE_TEXT,
    ESCAPE_CHARACTER, /* part way through one of UTF-8 */
    ESCAPE_SHORT,     /* after ESC */
    ESCAPE_CONTROL,   /* after ESC [ */
    ESCAPE_STRING,    /* OSC, DCS and their kin, which are all dropped */
};

/* Starts zeroed, but for `has_keyboard`. */
struct escape_filter {
    bool has_keyboard; /* what is typed goes to the guest, so it may change what keys and the mouse send */
    enum escape_state state;
    char held[MAX_ESCAPE_LENGTH];
    size_t length;
    uint32_t changed; /* a bit for each setting that is not as it was */
};

/* Appends what may be shown of the next `bytes`. */
void escape_filter_feed(struct escape_filter *filter, struct slice bytes, struct buffer *out);

/* Appends what undoes the settings that the guest has left; or, after that, what brings its modes back. */
void escape_filter_undo(const struct escape_filter *filter, struct buffer *out);
void escape_filter_redo(const struct escape_filter *filter, struct buffer *out);
