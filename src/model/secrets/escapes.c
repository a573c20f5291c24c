#include "model/secrets/escapes.h"

#define MAX_DEPTH 3
#define MAX_DIGITS 8
#define MAX_NAME 16
#define LAST_CODE_POINT 0x10FFFF

/* HTML's names for ASCII's marks, each after its mark. */
static const char *const mark_names[] = {
    "&amp",    "<lt",
    ">gt",     "\"quot",
    "'apos",   "&AMP",
    "<LT",     ">GT",
    "\"QUOT",  "!excl",
    "#num",    "$dollar",
    "%percnt", "(lpar",
    ")rpar",   "*ast",
    "*midast", "+plus",
    ",comma",  ".period",
    "/sol",    ":colon",
    ";semi",   "=equals",
    "?quest",  "@commat",
    "[lsqb",   "[lbrack",
    "\\bsol",  "]rsqb",
    "]rbrack", "^Hat",
    "_lowbar", "_UnderBar",
    "`grave",  "{lcub",
    "{lbrace", "|verbar",
    "|vert",   "}rcub",
    "}rbrace", " nbsp",
    "\tTab",   "\nNewLine",
    "-hyphen", "`DiacriticalGrave",
};

/* From U+00A1. */
static const char *const latin_names[] = {
    "iexcl",  "cent",   "pound",  "curren", "yen",    "brvbar", "sect",   "uml",    "copy",   "ordf",   "laquo",
    "not",    "shy",    "reg",    "macr",   "deg",    "plusmn", "sup2",   "sup3",   "acute",  "micro",  "para",
    "middot", "cedil",  "sup1",   "ordm",   "raquo",  "frac14", "frac12", "frac34", "iquest", "Agrave", "Aacute",
    "Acirc",  "Atilde", "Auml",   "Aring",  "AElig",  "Ccedil", "Egrave", "Eacute", "Ecirc",  "Euml",   "Igrave",
    "Iacute", "Icirc",  "Iuml",   "ETH",    "Ntilde", "Ograve", "Oacute", "Ocirc",  "Otilde", "Ouml",   "times",
    "Oslash", "Ugrave", "Uacute", "Ucirc",  "Uuml",   "Yacute", "THORN",  "szlig",  "agrave", "aacute", "acirc",
    "atilde", "auml",   "aring",  "aelig",  "ccedil", "egrave", "eacute", "ecirc",  "euml",   "igrave", "iacute",
    "icirc",  "iuml",   "eth",    "ntilde", "ograve", "oacute", "ocirc",  "otilde", "ouml",   "divide", "oslash",
    "ugrave", "uacute", "ucirc",  "uuml",   "yacute", "thorn",  "yuml",
};

/* What follows an escape's first character. It is itself escaped `depth` deep at most. */
struct cursor {
    struct slice text;
    size_t at;
    unsigned depth;
};

static struct reading read_deep(struct slice text, unsigned depth);

/* Its length is 0 at the end of the text. */
static struct reading peek(const struct cursor *cursor)
{
    return cursor->at < cursor->text.length ? read_deep(slice_after(cursor->text, cursor->at), cursor->depth)
                                            : (struct reading){0};
}

static bool take(struct cursor *cursor, char wanted)
{
    struct reading next = peek(cursor);
    bool is_it = next.value == (uint8_t)wanted;
    cursor->at += is_it ? next.length : 0;
    return is_it;
}

/* From 0 to 35, or more for what is no digit or letter. */
static uint32_t digit_of(uint32_t value)
{
    return value - '0' < 10 ? value - '0' : (value | 0x20U) - 'a' < 26 ? (value | 0x20U) - 'a' + 10 : UINT32_MAX;
}

static bool take_number(struct cursor *cursor, uint32_t base, unsigned least, unsigned most, uint32_t *value)
{
    unsigned count = 0;
    *value = 0;
    for (struct reading next; count < most && digit_of((next = peek(cursor)).value) < base; count++) {
        *value = *value * base + digit_of(next.value);
        cursor->at += next.length;
    }
    return count >= least && *value <= LAST_CODE_POINT;
}

static bool take_backslashed(struct cursor *cursor, struct reading *reading)
{
    struct reading next = peek(cursor);
    uint32_t *value = &reading->value;
    reading->is_byte = next.value == 'x' || digit_of(next.value) < 4;
    if (digit_of(next.value) < 4)
        return take_number(cursor, 8, 3, 3, value);
    cursor->at += next.length;
    switch (next.value) {
    case 'x':
        return take_number(cursor, 16, 2, 2, value);
    case 'u':
        return take(cursor, '{') ? take_number(cursor, 16, 1, MAX_DIGITS, value) && take(cursor, '}')
                                 : take_number(cursor, 16, 4, 4, value);
    case 'U':
        return take_number(cursor, 16, MAX_DIGITS, MAX_DIGITS, value);
    case 'n':
    case 'r':
    case 't':
        *value = next.value == 'n' ? '\n' : next.value == 'r' ? '\r' : '\t';
        return true;
    default:
        *value = next.value;
        return next.value >= ' ' && next.value <= '~' && digit_of(next.value) == UINT32_MAX;
    }
}

static bool take_percented(struct cursor *cursor, struct reading *reading)
{
    reading->is_byte = !take(cursor, 'u');
    unsigned digits = reading->is_byte ? 2 : 4;
    return take_number(cursor, 16, digits, digits, &reading->value);
}

static uint32_t look_up(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(mark_names); i++)
        if (mark_names[i][1] == *name && strcmp(mark_names[i] + 1, name) == 0)
            return (uint8_t)mark_names[i][0];
    for (uint32_t i = 0; i < COUNT_OF(latin_names); i++)
        if (*latin_names[i] == *name && strcmp(latin_names[i], name) == 0)
            return 0xA1 + i;
    return 0;
}

/* The path of a URL may keep the ampersand, and escape these. */
static bool take_mark(struct cursor *cursor, char mark, const char *escaped)
{
    if (take(cursor, mark))
        return true;
    bool is_escaped = slice_is_any_case(slice_first(slice_after(cursor->text, cursor->at), 3), escaped);
    cursor->at += is_escaped ? 3 : 0;
    return is_escaped;
}

static bool take_entity(struct cursor *cursor, struct reading *reading)
{
    reading->is_byte = false;
    if (take_mark(cursor, '#', "%23")) {
        bool is_hex = take(cursor, 'x') || take(cursor, 'X');
        bool is_number = take_number(cursor, is_hex ? 16 : 10, 1, MAX_DIGITS, &reading->value);
        take_mark(cursor, ';', "%3B");
        return is_number;
    }
    char name[MAX_NAME + 1] = "";
    size_t length = 0;
    for (struct reading next; length < MAX_NAME && digit_of((next = peek(cursor)).value) != UINT32_MAX; length++) {
        name[length] = (char)next.value;
        cursor->at += next.length;
    }
    return length > 1 && take_mark(cursor, ';', "%3B") && (reading->value = look_up(name));
}

/* If `*reading` is the first character of an escape, makes it the whole. The rest is escaped `depth` deep at most: an
 * encoder that changes it changes the first character too. */
static bool extend(struct slice text, unsigned depth, struct reading *reading)
{
    struct cursor cursor = {text, reading->length, depth};
    struct reading whole = {0};
    bool is_escape = reading->value == '\\'  ? take_backslashed(&cursor, &whole)
                     : reading->value == '%' ? take_percented(&cursor, &whole)
                                             : take_entity(&cursor, &whole);
    whole.length = cursor.at;
    if (is_escape)
        *reading = whole;
    return is_escape;
}

static struct reading read_deep(struct slice text, unsigned depth)
{
    struct reading reading = {1, (uint8_t)text.data[0], true};
    for (unsigned level = 0; level < depth && escape_starts_with(reading.value) && extend(text, level, &reading);)
        level++;
    return reading;
}

struct reading escape_read(struct slice text)
{
    return read_deep(text, MAX_DEPTH);
}

size_t escape_read_all(struct slice text, struct reading *readings)
{
    unsigned levels[MAX_READINGS] = {0};
    size_t count = 1;
    readings[0] = read_deep(text, 0);
    for (size_t i = 0; i < count; i++) {
        if (levels[i] == MAX_DEPTH || !escape_starts_with(readings[i].value))
            continue;
        /* Only after a backslash can the rest be read in more than one way. */
        for (unsigned depth = readings[i].value == '\\' ? 0 : levels[i]; depth <= levels[i]; depth++) {
            struct reading longer = readings[i];
            bool is_new = extend(text, depth, &longer);
            for (size_t j = 1; j < count; j++)
                is_new &= readings[j].length != longer.length || readings[j].value != longer.value;
            if (is_new) {
                levels[count] = levels[i] + 1;
                readings[count++] = longer;
            }
        }
    }
    return count;
}
