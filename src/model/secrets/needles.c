#include "model/secrets/needles.h"

#include "base/text.h"
#include "model/secrets/escapes.h"

/* A part of a secret that is shorter is not looked for alone. */
#define LEAST_PART 8
/* Only a secret with a long row of backslashes can be read in so many ways at once. */
#define MAX_STATES 128
/* In a row, within an echo. Each n of "\n\n\n" may start one, and must not read all the rest. */
#define MAX_LINE_BREAKS 16
/* A power of two that is more than the length of any reading. */
#define LOOK_AHEAD 8192

/* Of the masks. Before these, the row of each byte has the places where a needle has that byte. */
enum row {
    ROW_FIRSTS = 256,
    ROW_ENDS,
    ROW_COUNT,
};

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
            buffer_wipe(&needle.bytes);
            return;
        }
        needles->shortest = smaller(needles->shortest, needle.bytes.length);
        needles->longest = larger(needles->longest, needle.bytes.length);
    }
}

/* A host takes "Bearer TOKEN" apart, and decodes the "user:password" of "Basic". */
static void add_parts(struct needles *needles, const struct secret *secret)
{
    __attribute__((cleanup(buffer_wipe))) struct buffer decoded = {0};
    struct slice token = slice_after_last(buffer_slice(&secret->value), ' ');
    if (token.length >= LEAST_PART && text_count(buffer_slice(&secret->value), ' ') == 1)
        add(needles, token, secret);
    bool is_basic = base64_decode(&decoded, token) && decoded.length >= LEAST_PART &&
                    utf8_is_valid(buffer_slice(&decoded)) && slice_has(buffer_slice(&decoded), ':');
    needles->list.failed |= decoded.failed;
    if (is_basic)
        add(needles, buffer_slice(&decoded), secret);
}

static uint64_t *mask_of(const struct needles *needles, size_t row)
{
    return (uint64_t *)needles->masks.data + row * needles->words;
}

static void set_bit(struct needles *needles, size_t row, size_t bit)
{
    mask_of(needles, row)[bit / 64] |= UINT64_C(1) << bit % 64;
}

static void make_masks(struct needles *needles)
{
    size_t bit = 0;
    EACH_NEEDLE (needles)
        bit += needle->bytes.length + 1;
    needles->words = bit / 64 + 1;
    size_t size = ROW_COUNT * needles->words * sizeof(uint64_t);
    char *room = buffer_reserve(&needles->masks, size);
    needles->list.failed |= !room;
    if (!room)
        return;
    memset(room, 0, size);
    buffer_commit(&needles->masks, size);
    bit = 0;
    EACH_NEEDLE (needles) {
        set_bit(needles, ROW_FIRSTS, bit);
        for (size_t i = 0; i < needle->bytes.length; i++, bit++) {
            uint8_t byte = (uint8_t)needle->bytes.data[i];
            set_bit(needles, byte, bit);
            set_bit(needles, byte == ' ' ? '+' : byte, bit);
        }
        set_bit(needles, ROW_ENDS, bit++);
    }
}

void needles_make(struct needles *needles, const struct policy *policy)
{
    *needles = (struct needles){.shortest = SIZE_MAX, .is_ascii = true};
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        add(needles, buffer_slice(&secret->value), secret);
        add_parts(needles, secret);
    }
    make_masks(needles);
}

void needles_free(struct needles *needles)
{
    EACH_NEEDLE (needles)
        buffer_wipe(&needle->bytes);
    buffer_free(&needles->list);
    buffer_wipe(&needles->masks);
}

static bool is_line_break(uint32_t value)
{
    return value == '\n' || value == '\r';
}

static bool is_indentation(uint32_t value)
{
    return value == ' ' || value == '\t' || value == '+';
}

/* The bitap algorithm, backwards. Each offset has two rows, whose bits say from which of its bytes on a needle stands
 * there: the second row is for the start of a line, where indentation is skipped. */
struct scan {
    struct needles needles; /* a copy, which no store to the ring can change, so that it stays in registers */
    uint64_t *ring;
    size_t size;     /* of the ring, in offsets */
    uint64_t *spare; /* a row, and a word after it */
};

static uint64_t *rows_at(const struct scan *scan, size_t at)
{
    return scan->ring + (at & (scan->size - 1)) * 2 * scan->needles.words;
}

static uint64_t shifted(const uint64_t *word)
{
    return word[0] >> 1U | word[1] << 63U;
}

/* Gives an offset its rows, or adds to them, for one way to read it. True if a needle starts so. */
static inline __attribute__((always_inline)) bool scan_reading(const struct scan *scan, size_t at,
                                                               struct reading reading, bool is_first)
{
    const struct needles *needles = &scan->needles;
    size_t words = needles->words;
    uint64_t *here = rows_at(scan, at);
    const uint64_t *next = rows_at(scan, at + reading.length);
    const uint64_t *after = next;
    char bytes[4] = {(char)reading.value};
    for (size_t last = reading.is_byte ? 0 : encode(reading.value, bytes) - 1; last; last--, after = scan->spare)
        for (size_t i = 0; i < words; i++)
            scan->spare[i] = shifted(after + i) & mask_of(needles, (uint8_t)bytes[last])[i];

    const uint64_t *mask = mask_of(needles, (uint8_t)bytes[0]);
    const uint64_t *firsts = mask_of(needles, ROW_FIRSTS);
    const uint64_t *ends = mask_of(needles, ROW_ENDS);
    uint64_t if_break = -(uint64_t)is_line_break(reading.value);
    uint64_t if_blank = if_break | -(uint64_t)is_indentation(reading.value);
    uint64_t starts = 0;
    for (size_t i = 0; i < words; i++) {
        uint64_t matched = shifted(after + i) & mask[i];
        starts |= matched & firsts[i];
        here[i] = (is_first ? ends[i] : here[i]) | matched | (next[words + i] & if_break);
        here[words + i] = (is_first ? ends[i] : here[words + i]) | matched | (next[words + i] & if_blank);
    }
    return starts;
}

/* `words` is the scan's own. As a constant, it lets the compiler drop the loops over a row. */
static inline __attribute__((always_inline)) void scan_stretch(struct scan scan, size_t words, struct slice text,
                                                               size_t first, struct buffer *starts)
{
    scan.needles.words = words;
    for (size_t i = 0; i < 2 * words; i++)
        rows_at(&scan, text.length)[i] = mask_of(&scan.needles, ROW_ENDS)[i % words];
    for (size_t at = text.length; at-- > first;) {
        struct reading readings[MAX_READINGS];
        uint8_t byte = (uint8_t)text.data[at];
        bool is_start = scan_reading(&scan, at, (struct reading){1, byte, true}, true);
        size_t count = escape_starts_with(byte) ? escape_read_all(slice_after(text, at), readings) : 0;
        for (size_t i = 1; i < count; i++)
            is_start |= scan_reading(&scan, at, readings[i], false);
        if (is_start)
            buffer_append(starts, (struct slice){(char *)&(size_t){at}, sizeof at});
    }
}

/* An echo of ASCII is all ASCII, however it is escaped. So this cuts `*text` to the end of its last stretch of ASCII
 * that is long enough, which skips nearly all of what is compressed, and returns where that stretch starts. */
static size_t find_stretch(const struct needles *needles, struct slice *text)
{
    while (needles->is_ascii && text->length >= needles->shortest) {
        size_t first = text->length - needles->shortest;
        size_t at = first;
        while (at < text->length && (uint8_t)text->data[at] < 0x80)
            at++;
        if (at == text->length) {
            while (first && (uint8_t)text->data[first - 1] < 0x80)
                first--;
            return first;
        }
        text->length = at;
    }
    return 0;
}

void needles_find_starts(const struct needles *needles, struct slice text, struct buffer *starts)
{
    SCOPED_BUFFER struct buffer room = {0};
    size_t words = needles->words;
    struct scan scan = {*needles, .size = 2};
    while (scan.size <= text.length && scan.size < LOOK_AHEAD)
        scan.size *= 2;
    scan.ring = (uint64_t *)buffer_reserve(&room, (scan.size * 2 * words + words + 1) * sizeof(uint64_t));
    starts->failed |= !scan.ring;
    if (!scan.ring)
        return;
    scan.spare = scan.ring + scan.size * 2 * words;
    scan.spare[words] = 0;
    for (size_t first = 0; text.length >= needles->shortest; text.length = first) {
        first = find_stretch(needles, &text);
        if (words == 1)
            scan_stretch(scan, 1, text, first, starts);
        else
            scan_stretch(scan, words, text, first, starts);
    }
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
        unsigned line_breaks; /* since the last match: after one, blanks are indentation */
    } items[MAX_STATES];
    size_t count;
};

static void states_add(struct states *states, struct state state)
{
    for (size_t i = 0; i < states->count; i++)
        if (states->items[i].matched == state.matched && states->items[i].at == state.at &&
            states->items[i].line_breaks == state.line_breaks)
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
            bool is_break = is_line_break(readings[i].value);
            if (is_break ? state.line_breaks < MAX_LINE_BREAKS : state.line_breaks && is_indentation(readings[i].value))
                states_add(&states,
                           (struct state){state.matched, state.at + readings[i].length, state.line_breaks + is_break});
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
