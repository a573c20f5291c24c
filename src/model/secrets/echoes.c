#include "model/secrets/echoes.h"

#include "model/secrets/escapes.h"

#define MAX_BASE64_DEPTH 3
/* A shorter secret would be found by chance in any large picture. */
#define LEAST_BASE64_SECRET 5
#define NO_SEXTET 64U

struct search {
    const struct needles *needles;
    struct slice text;
    unsigned depth; /* of base64 around the text */
    struct echoes *found;
};

static void search_all(struct search search);

/* Its stand-in is what has been appended since `mark`. */
static void note(struct echoes *found, size_t start, size_t end, size_t mark)
{
    struct echo echo = {start, end, mark, found->stand_ins.length - mark};
    buffer_append(&found->list, (struct slice){(char *)&echo, sizeof echo});
}

static void search_escaped(struct search search)
{
    /* Dashes keep each base64 around the text in step. */
    static const size_t period[MAX_BASE64_DEPTH + 1] = {1, 3, 9, 27};
    struct slice text = search.text;
    size_t covered = 0;
    SCOPED_BUFFER struct buffer starts = {0};
    needles_find_starts(search.needles, text, &starts);
    search.found->list.failed |= starts.failed;
    for (size_t left = starts.length / sizeof(size_t); left--;) {
        size_t at = ((const size_t *)starts.data)[left];
        struct slice placeholder = {0};
        size_t length = needles_match(search.needles, slice_after(text, at), &placeholder);
        if (!length || at + length <= covered)
            continue;
        size_t mark = search.found->stand_ins.length;
        buffer_append(&search.found->stand_ins, placeholder);
        for (size_t i = placeholder.length; i % period[search.depth] != length % period[search.depth]; i++)
            buffer_append_byte(&search.found->stand_ins, '-');
        note(search.found, at, covered = at + length, mark);
    }
}

/* Base64, in either alphabet. A run is a row of its characters, any of them escaped, over any number of lines. */

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* For each byte: one more than its sextet; or that it may be in a run all the same, in an escape or between lines. */
#define AMID (NO_SEXTET + 1)
#define TWO(first, sextet) [first] = (sextet) + 1, [(first) + 1] = (sextet) + 2
#define SIX(first, sextet) TWO(first, sextet), TWO((first) + 2, (sextet) + 2), TWO((first) + 4, (sextet) + 4)
#define TEN(first, sextet) SIX(first, sextet), TWO((first) + 6, (sextet) + 6), TWO((first) + 8, (sextet) + 8)
#define LETTERS(first, sextet) TEN(first, sextet), TEN((first) + 10, (sextet) + 10), SIX((first) + 20, (sextet) + 20)
static const uint8_t classes[256] = {
    LETTERS('A', 0), LETTERS('a', 26), TEN('0', 52), ['+'] = 63,    ['-'] = 63,    ['/'] = 64,
    ['_'] = 64,      ['\\'] = AMID,    ['%'] = AMID, ['&'] = AMID,  ['#'] = AMID,  [';'] = AMID,
    ['{'] = AMID,    ['}'] = AMID,     [' '] = AMID, ['\t'] = AMID, ['\r'] = AMID, ['\n'] = AMID,
};

static unsigned sextet_of(uint32_t value)
{
    return value < COUNT_OF(classes) && classes[value] ? classes[value] - 1U : NO_SEXTET;
}

struct walk {
    struct slice text;
    size_t start; /* of the character that was read last */
    size_t end;
    size_t count;   /* of those that have been read */
    size_t checked; /* up to here, every byte may be in a run */
    bool is_form;   /* so a plus at the start of a line is a space */
    bool may_be_form;
};

/* The run's next character. At its end, NO_SEXTET, and what ended it has been read. */
static unsigned walk_on(struct walk *walk)
{
    for (bool is_new_line = false; walk->end < walk->text.length;) {
        struct reading next = {1, (uint8_t)walk->text.data[walk->end]};
        if (escape_starts_with(next.value))
            next = escape_read(slice_after(walk->text, walk->end));
        walk->start = walk->end;
        walk->end += next.length;
        is_new_line |= next.value == '\n' || next.value == '\r';
        bool is_plus = is_new_line && next.value == '+';
        walk->may_be_form |= is_plus;
        bool is_blank = (next.value <= ' ' && is_space((char)next.value)) || (is_plus && walk->is_form);
        if (!is_new_line || !is_blank) {
            walk->count++;
            return sextet_of(next.value);
        }
    }
    return NO_SEXTET;
}

/* Skips what cannot be the start of a run of `least` characters, by looking at where that would end. */
static bool walk_to_run(struct walk *walk, size_t least)
{
    for (size_t at = walk->end + least; at <= walk->text.length; at = walk->end + least) {
        size_t checked = larger(walk->end, walk->checked);
        while (at > checked && classes[(uint8_t)walk->text.data[at - 1]])
            at--;
        walk->checked = walk->end + least;
        if (at == checked)
            return true;
        walk->end = at;
    }
    return false;
}

/* It reads up to three bytes past the end, which then count for nothing. */
static void decode_sextets(struct buffer *out, struct slice sextets)
{
    size_t length = sextets.length * 3 / 4;
    char *room = buffer_reserve(out, length + 3);
    const uint8_t *at = (const uint8_t *)sextets.data;
    for (size_t i = 0; room && i < length; i += 3, at += 4) {
        unsigned bits = (unsigned)at[0] << 18U | (unsigned)at[1] << 12U | (unsigned)at[2] << 6U | at[3];
        room[i] = (char)(bits >> 16U);
        room[i + 1] = (char)(bits >> 8U);
        room[i + 2] = (char)bits;
    }
    if (room)
        buffer_commit(out, length);
}

/* In place of the characters that hold a bit of the echo. What stands around it decodes as it did, if the stand-in's
 * length is the same modulo 3. */
static void encode_stand_in(struct buffer *out, const struct echo *echo, struct slice stand_in, struct slice sextets)
{
    unsigned held = (unsigned)(echo->start * 8 % 6);
    unsigned bits = (unsigned)(uint8_t)sextets.data[echo->start * 8 / 6] >> (6 - held);
    for (size_t i = 0; i < stand_in.length || i % 3 != (echo->end - echo->start) % 3; i++) {
        bits = bits << 8U | (uint8_t)(i < stand_in.length ? stand_in.data[i] : '-');
        for (held += 8; held >= 6; held -= 6)
            buffer_append_byte(out, alphabet[bits >> (held - 6) & 63U]);
    }
    if (held) {
        unsigned after = (uint8_t)sextets.data[echo->end * 8 / 6] & 63U >> held;
        buffer_append_byte(out, alphabet[(bits << (6 - held) | after) & 63U]);
    }
}

/* The encoding starts after `phase` characters of the run, which may have a word in front. */
static void search_phase(struct search search, struct walk walk, struct slice sextets, size_t phase)
{
    SCOPED_BUFFER struct buffer view = {0};
    SCOPED_ECHOES struct echoes inner = {0};
    sextets = slice_after(sextets, phase);
    decode_sextets(&view, sextets);
    if (view.length)
        search_all((struct search){search.needles, buffer_slice(&view), search.depth + 1, &inner});
    search.found->list.failed |= view.failed || inner.list.failed;
    EACH_ECHO (&inner) {
        if (echo->end - echo->start < LEAST_BASE64_SECRET)
            continue;
        while (walk.count <= phase + echo->start * 8 / 6)
            walk_on(&walk);
        size_t start = walk.start;
        size_t mark = search.found->stand_ins.length;
        while (walk.count < phase + (echo->end * 8 + 5) / 6)
            walk_on(&walk);
        encode_stand_in(&search.found->stand_ins, echo, echo_stand_in(&inner, echo), sextets);
        note(search.found, start, walk.end, mark);
    }
}

/* True if the text is to be read as a form too. */
static bool search_base64(struct search search, bool is_form)
{
    SCOPED_BUFFER struct buffer sextets = {0};
    size_t least = (larger(search.needles->shortest, LEAST_BASE64_SECRET) * 8 + 5) / 6;
    char *room = search.text.length < least ? NULL : buffer_reserve(&sextets, search.text.length + 3);
    search.found->list.failed |= sextets.failed;
    struct walk walk = {search.text, .is_form = is_form};
    while (room && walk_to_run(&walk, least)) {
        struct walk run = {search.text, .end = walk.end, .is_form = is_form};
        size_t count = 0;
        for (unsigned sextet = 0; (sextet = walk_on(&walk)) != NO_SEXTET;)
            room[count++] = (char)sextet;
        memset(room + count, 0, 3);
        for (size_t phase = 0; phase < 4 && phase + least <= count; phase++)
            search_phase(search, run, (struct slice){room, count}, phase);
    }
    return walk.may_be_form && slice_has(search.text, '%');
}

static int compare(const void *a, const void *b)
{
    const struct echo *left = a;
    const struct echo *right = b;
    return left->start != right->start ? (left->start > right->start) - (left->start < right->start)
                                       : (left->end < right->end) - (left->end > right->end);
}

/* Echoes that overlap become one. */
static void settle(struct echoes *found)
{
    found->list.failed |= found->stand_ins.failed;
    if (!found->list.length)
        return;
    struct echo *last = (struct echo *)found->list.data;
    qsort(last, found->list.length / sizeof *last, sizeof *last, compare);
    EACH_ECHO (found) {
        if (echo->start < last->end)
            last->end = larger(last->end, echo->end);
        else
            *++last = *echo;
    }
    buffer_truncate(&found->list, (size_t)((char *)(last + 1) - found->list.data));
}

static void search_narrow(struct search search)
{
    search_escaped(search);
    if (search.depth < MAX_BASE64_DEPTH && search_base64(search, false))
        search_base64(search, true);
}

/* UTF-16 and UTF-32, in either order and at any offset: without its NULs, such text is much like any other. */

static void note_wide(struct echoes *found, struct slice text, size_t start, size_t end, struct slice stand_in)
{
    size_t mark = found->stand_ins.length;
    bool is_utf32 = start + 2 < end && !text.data[start + 1] && !text.data[start + 2];
    struct slice padding = {"\0\0\0", is_utf32 ? 3 : 1};
    for (size_t i = 0; i < stand_in.length; i++) {
        buffer_append(&found->stand_ins, slice_first(padding, i ? padding.length : 0));
        buffer_append_byte(&found->stand_ins, stand_in.data[i]);
    }
    note(found, start, end, mark);
}

static void search_stretch(struct search search, size_t at, size_t end)
{
    SCOPED_BUFFER struct buffer view = {0};
    SCOPED_ECHOES struct echoes inner = {0};
    const char *text = search.text.data;
    char *room = buffer_reserve(&view, end - at);
    size_t length = 0;
    for (size_t i = at; room && i < end; i++)
        if (text[i])
            room[length++] = text[i];
    if (room)
        search_narrow((struct search){search.needles, {room, length}, search.depth, &inner});
    settle(&inner);
    search.found->list.failed |= view.failed || inner.list.failed;
    size_t passed = 0;
    EACH_ECHO (&inner) {
        for (; passed < echo->start || !text[at]; at++)
            passed += text[at] != 0;
        size_t start = at;
        for (; passed < echo->end; at++)
            passed += text[at] != 0;
        note_wide(search.found, search.text, start, at, echo_stand_in(&inner, echo));
    }
}

/* Only where the NULs are close together, which spares most of what is binary. */
static void search_wide(struct search search)
{
    struct slice text = search.text;
    size_t reach = search.needles->is_ascii ? 4 : search.needles->longest + 4;
    const char *nul = NULL;
    for (size_t at = 0; at < text.length && (nul = memchr(text.data + at, 0, text.length - at));) {
        size_t first = (size_t)(nul - text.data);
        size_t last = first;
        for (at = first + 1; at < text.length && at - last <= reach; at++)
            last = text.data[at] ? last : at;
        first -= smaller(first, reach);
        if (at - first > search.needles->shortest)
            search_stretch(search, first, at);
    }
}

static void search_all(struct search search)
{
    search_narrow(search);
    search_wide(search);
    settle(search.found);
}

bool echoes_find(struct echoes *echoes, const struct needles *needles, struct slice text)
{
    if (!needles->list.failed && text.length >= needles->shortest)
        search_all((struct search){needles, text, 0, echoes});
    return !needles->list.failed && !echoes->list.failed;
}

void echoes_free(struct echoes *echoes)
{
    buffer_free(&echoes->list);
    buffer_free(&echoes->stand_ins);
}
