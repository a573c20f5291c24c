#include "model/needles.h"

#include "base/text.h"
#include "model/escapes.h"

/* A part of a secret that is shorter is not looked for alone. */
#define LEAST_PART 8
/* Only a secret with a long row of backslashes can be read in so many ways at once. */
#define MAX_STATES 128

#define EACH_NEEDLE(needles)                                                                                           \
    for (struct needle *needle = (struct needle *)(needles)->list.data;                                                \
         needle && (char *)needle < (needles)->list.data + (needles)->list.length; needle++)

/* As UTF-8, though it be a surrogate. Returns the length. */
static size_t encode(uint32_t point, char *bytes)
{
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i; i--, point >>= 6U)
        bytes[i] = (char)(0x80U | (point & 0x3FU));
    bytes[0] = (char)(length == 1 ? point : 0xF00U >> length | point);
    return length;
}

static uint32_t take_point(struct slice *text)
{
    bool is_valid = false;
    size_t length = utf8_next(*text, &is_valid);
    uint32_t point = (uint8_t)text->data[0] & (length == 1 ? 0xFFU : 0x7FU >> length);
    for (size_t i = 1; i < length; i++)
        point = point << 6U | ((uint8_t)text->data[i] & 0x3FU);
    *text = slice_after(*text, length);
    return point;
}

/* What becomes of text that is not ASCII. NULs are left out, as they are from the text that is searched. */
enum form {
    FORM_UTF8,
    FORM_LATIN1, /* each byte taken for a character, as most servers read a header */
    FORM_SURROGATES,
    FORM_UTF16_LITTLE,
    FORM_UTF16_BIG,
    FORM_COUNT,
};

static void append_unit(struct buffer *out, uint32_t unit, enum form form)
{
    char bytes[4] = {(char)(form == FORM_UTF16_BIG ? unit >> 8U : unit),
                     (char)(form == FORM_UTF16_BIG ? unit : unit >> 8U)};
    size_t length = form >= FORM_UTF16_LITTLE ? 2 : encode(unit, bytes);
    for (size_t i = 0; i < length; i++)
        if (bytes[i])
            buffer_append_byte(out, bytes[i]);
}

static void append_form(struct buffer *out, struct slice text, enum form form)
{
    if (form == FORM_UTF8)
        buffer_append(out, text);
    for (size_t i = 0; form == FORM_LATIN1 && i < text.length; i++)
        append_unit(out, (uint8_t)text.data[i], form);
    while (form >= FORM_SURROGATES && text.length) {
        uint32_t point = take_point(&text);
        if (point > 0xFFFF)
            append_unit(out, 0xD7C0 + (point >> 10U), form);
        append_unit(out, point > 0xFFFF ? 0xDC00 | (point & 0x3FFU) : point, form);
    }
}

static void wipe(struct buffer *bytes)
{
    if (bytes->data)
        explicit_bzero(bytes->data, bytes->length);
    buffer_free(bytes);
}

static void add(struct needles *needles, struct slice text, const struct secret *secret)
{
    bool is_ascii = true;
    for (size_t i = 0; i < text.length; i++)
        is_ascii &= (uint8_t)text.data[i] < 0x80;
    needles->is_ascii &= is_ascii;
    for (enum form form = FORM_UTF8; text.length && form < (is_ascii ? FORM_LATIN1 : FORM_COUNT); form++) {
        struct needle needle = {.placeholder = buffer_slice(&secret->placeholder)};
        append_form(&needle.bytes, text, form);
        needles->list.failed |= needle.bytes.failed;
        buffer_append(&needles->list, (struct slice){(char *)&needle, sizeof needle});
        if (needles->list.failed) {
            wipe(&needle.bytes);
            return;
        }
        needles->shortest = smaller(needles->shortest, needle.bytes.length);
        needles->longest = larger(needles->longest, needle.bytes.length);
        needles->starts[(uint8_t)needle.bytes.data[0]] = true;
    }
}

/* A host takes "Bearer TOKEN" apart, and decodes the "user:password" of "Basic". */
static void add_parts(struct needles *needles, const struct secret *secret)
{
    __attribute__((cleanup(wipe))) struct buffer decoded = {0};
    struct slice token = slice_after_last(buffer_slice(&secret->value), ' ');
    if (token.length >= LEAST_PART && text_count(buffer_slice(&secret->value), ' ') == 1)
        add(needles, token, secret);
    bool is_basic = base64_decode(&decoded, token) && decoded.length >= LEAST_PART &&
                    utf8_is_valid(buffer_slice(&decoded)) && slice_has(buffer_slice(&decoded), ':');
    needles->list.failed |= decoded.failed;
    if (is_basic)
        add(needles, buffer_slice(&decoded), secret);
}

void needles_make(struct needles *needles, const struct policy *policy)
{
    *needles = (struct needles){.shortest = SIZE_MAX, .is_ascii = true};
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        add(needles, buffer_slice(&secret->value), secret);
        add_parts(needles, secret);
    }
}

void needles_free(struct needles *needles)
{
    EACH_NEEDLE (needles)
        wipe(&needle->bytes);
    buffer_free(&needles->list);
}

/* A form spells a space as a plus. */
static bool is_same(char wanted, char found)
{
    return wanted == found || (wanted == ' ' && found == '+');
}

/* How many bytes at the start of `rest` a reading stands for, or 0. */
static size_t measure(struct reading reading, struct slice rest)
{
    char bytes[4] = {(char)reading.value};
    size_t length = reading.is_byte ? 1 : encode(reading.value, bytes);
    return length <= rest.length && is_same(rest.data[0], bytes[0]) && memcmp(rest.data + 1, bytes + 1, length - 1) == 0
               ? length
               : 0;
}

/* The ways in which the text has matched so far. The one that has matched least goes on first, so those that meet again
 * are joined, and none is followed twice. */
struct states {
    struct state {
        size_t matched;
        size_t at;
        bool is_new_line; /* so blanks are its indentation */
    } items[MAX_STATES];
    size_t count;
};

static void states_add(struct states *states, struct state state)
{
    for (size_t i = 0; i < states->count; i++)
        if (states->items[i].matched == state.matched && states->items[i].at == state.at &&
            states->items[i].is_new_line == state.is_new_line)
            return;
    if (states->count < MAX_STATES)
        states->items[states->count++] = state;
}

static struct state states_take(struct states *states)
{
    struct state *least = states->items;
    for (struct state *item = least; item < states->items + states->count; item++)
        least =
            item->matched < least->matched || (item->matched == least->matched && item->at < least->at) ? item : least;
    struct state taken = *least;
    *least = states->items[--states->count];
    return taken;
}

static size_t match_from(struct slice needle, struct slice text, struct state first)
{
    struct states states;
    size_t longest = 0;
    states.count = 0;
    for (states_add(&states, first); states.count;) {
        struct state state = states_take(&states);
        struct reading readings[MAX_READINGS];
        longest = state.matched == needle.length ? larger(longest, state.at) : longest;
        if (state.matched == needle.length || state.at == text.length)
            continue;
        size_t count = escape_read_all(slice_after(text, state.at), readings);
        for (size_t i = 0; i < count; i++) {
            size_t length = measure(readings[i], slice_after(needle, state.matched));
            if (length)
                states_add(&states, (struct state){state.matched + length, state.at + readings[i].length});
            uint32_t value = readings[i].value;
            if (value == '\n' || value == '\r' ||
                (state.is_new_line && (value == ' ' || value == '\t' || value == '+')))
                states_add(&states, (struct state){state.matched, state.at + readings[i].length, true});
        }
    }
    return longest;
}

size_t needles_match(const struct needles *needles, struct slice text, struct slice *placeholder)
{
    struct reading readings[MAX_READINGS];
    size_t count = escape_read_all(text, readings);
    size_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        if (readings[i].value < 0x80 && !needles->starts[readings[i].value])
            continue;
        EACH_NEEDLE (needles) {
            struct slice bytes = buffer_slice(&needle->bytes);
            size_t matched = measure(readings[i], bytes);
            size_t length = matched ? match_from(bytes, text, (struct state){matched, readings[i].length}) : 0;
            *placeholder = length > longest ? needle->placeholder : *placeholder;
            longest = larger(longest, length);
        }
    }
    return longest;
}
