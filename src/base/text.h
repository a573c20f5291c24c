/* Encodings of text: UTF-8 and base64. */
#pragma once

#include "base/buffer.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* Measures the character at the start of `text`, which is not empty. If it is malformed, `*valid` is false and
 * the length is that of the bytes that one U+FFFD stands for. */
size_t utf8_next(struct slice text, bool *valid);

/* The length of the longest start of `text` that is UTF-8. */
size_t utf8_valid_length(struct slice text);

static inline bool utf8_is_valid(struct slice text)
{
    return utf8_valid_length(text) == text.length;
}

/* Drop the part of a character that a cut has left at one end. */
struct slice utf8_trim_end(struct slice text);
struct slice utf8_trim_start(struct slice text);

size_t text_count(struct slice text, char byte);

/* The line, from 1, that `offset` is on. */
size_t text_line_at(struct slice text, size_t offset);

/* How many edits turn one short word into the other, ignoring case. */
size_t text_distance(struct slice a, struct slice b);

/* The one of `choices`, which are separated by spaces, that is most like `word`. */
struct slice text_nearest(struct slice word, const char *choices);

/* Whether `text` is not empty, and has only ASCII letters, digits and bytes of `others`. */
bool text_is_made_of(struct slice text, const char *others);

/* In any case. The `names` are separated by spaces. */
bool name_is_among(struct slice name, const char *names);

void text_replace(struct buffer *text, struct slice old, struct slice replacement);

/* Whether an envelope holds an output of this type as text, and not in base64. */
static inline bool mime_is_text(struct slice mime)
{
    return slice_starts(mime, "text/") || slice_ends(mime, "json") || slice_ends(mime, "xml");
}

void base64_encode(struct buffer *out, struct slice bytes);
MUST_CHECK bool base64_decode(struct buffer *out, struct slice text);

/* The alphabet of URLs, with no padding. */
void base64url_encode(struct buffer *out, struct slice bytes);
MUST_CHECK bool base64url_decode(struct buffer *out, struct slice text);
