#include "cli/exec/escape_filter.h"

#include "base/text.h"

#define ESC "\033"
#define CSI ESC "["
#define MOST_DIGITS 4

/* A bit of `changed` each. Those of `modes` follow. */
enum setting {
    SETTING_COLOURS,
    SETTING_CHARACTER_SET,
    SETTING_MARGINS,
    SETTING_INSERTING,
    SETTING_CURSOR_SHAPE,
    SETTING_KEYPAD,
    SETTING_COUNT,
};

static const char *const undoings[SETTING_COUNT] = {
    [SETTING_COLOURS] = CSI "0m",
    [SETTING_CHARACTER_SET] = ESC "(B" ESC ")B\017",
    [SETTING_MARGINS] = ESC "7" CSI "r" ESC "8", /* which would move the cursor */
    [SETTING_INSERTING] = CSI "4l",
    [SETTING_CURSOR_SHAPE] = CSI "0 q",
    [SETTING_KEYPAD] = ESC ">",
};

/* DEC's private modes. Not those that report the focus, the size or the theme: some terminals answer them at once. */
static const struct mode {
    const char *number;
    bool is_usually_set;
    bool is_for_input;
} modes[] = {
    {"47"}, /* the other screen, in three ways */
    {"1047"},
    {"1049"},
    {"5"},                 /* reverse video */
    {"7", true},           /* wrapping */
    {"25", true},          /* the cursor is shown */
    {"2026"},              /* drawing is held back */
    {"1", false, true},    /* cursor keys */
    {"1000", false, true}, /* the mouse, and how it is reported */
    {"1002", false, true},
    {"1003", false, true},
    {"1006", false, true},
    {"2004", false, true}, /* bracketed paste */
};

static void note(struct escape_filter *filter, size_t setting, bool is_changed)
{
    filter->changed = (filter->changed & ~(1U << setting)) | (uint32_t)is_changed << setting;
}

static void write_mode(struct buffer *out, const struct mode *mode, bool is_set)
{
    buffer_format(out, CSI "?%s%c", mode->number, is_set ? 'h' : 'l');
}

static void pass_modes(struct escape_filter *filter, struct slice numbers, bool is_set, struct buffer *out)
{
    while (numbers.length) {
        struct slice number = slice_split(&numbers, ';');
        for (size_t i = 0; i < COUNT_OF(modes); i++) {
            if (slice_is(number, modes[i].number) && (filter->has_keyboard || !modes[i].is_for_input)) {
                write_mode(out, &modes[i], is_set);
                note(filter, SETTING_COUNT + i, is_set != modes[i].is_usually_set);
            }
        }
    }
}

/* A count in the millions can keep a terminal busy for minutes. */
static bool are_small_numbers(struct slice text, const char *separators)
{
    size_t digits = 0;
    for (size_t i = 0; i < text.length; i++) {
        bool is_number = text.data[i] >= '0' && text.data[i] <= '9';
        digits = is_number ? digits + 1 : 0;
        if (digits > MOST_DIGITS || (!is_number && !strchr(separators, text.data[i])))
            return false;
    }
    return true;
}

/* Whether CSI `parameters` `final` may pass as it is. */
static bool allows_control(struct escape_filter *filter, struct slice parameters, char final)
{
    if (final == 'm' && are_small_numbers(parameters, ";:"))
        note(filter, SETTING_COLOURS, parameters.length && !slice_is(parameters, "0"));
    else if (final == 'r' && are_small_numbers(parameters, ";"))
        note(filter, SETTING_MARGINS, parameters.length);
    else if ((final == 'h' || final == 'l') && slice_is(parameters, "4"))
        note(filter, SETTING_INSERTING, final == 'h');
    else if (final == 'q' && parameters.length == 2 && slice_ends(parameters, " ") &&
             strchr("0123456", *parameters.data))
        note(filter, SETTING_CURSOR_SHAPE, *parameters.data != '0');
    else if (final == 'J') /* 3 would erase the history */
        return !parameters.length || (parameters.length == 1 && strchr("012", *parameters.data));
    else if (final == 's' || final == 'u')
        return !parameters.length;
    else
        return strchr("@ABCDEFGHIKLMPSTXZ`abdef", final) &&
               are_small_numbers(parameters, strchr("Hf", final) ? ";" : "");
    return true;
}

static bool allows_short(struct escape_filter *filter, struct slice rest)
{
    if (filter->has_keyboard && (slice_is(rest, "=") || slice_is(rest, ">")))
        note(filter, SETTING_KEYPAD, slice_is(rest, "="));
    else if (slice_is(rest, "(0") || slice_is(rest, ")0"))
        note(filter, SETTING_CHARACTER_SET, true);
    else if (slice_is(rest, "8")) /* it also brings back the colours that were saved */
        note(filter, SETTING_COLOURS, true);
    else
        return slice_is(rest, "(B") || slice_is(rest, ")B") || (rest.length == 1 && strchr("7DEM", *rest.data));
    return true;
}

static void end_sequence(struct escape_filter *filter, struct buffer *out)
{
    struct slice whole = {filter->held, filter->length};
    char final = whole.data[whole.length - 1];
    bool is_control = filter->state == ESCAPE_CONTROL;
    struct slice parameters = is_control ? slice_after(slice_first(whole, whole.length - 1), 2) : (struct slice){0};
    filter->state = ESCAPE_TEXT;
    if (whole.length == sizeof filter->held)
        return;
    if (slice_starts(parameters, "?") && (final == 'h' || final == 'l'))
        pass_modes(filter, slice_after(parameters, 1), final == 'h', out);
    else if (is_control ? allows_control(filter, parameters, final) : allows_short(filter, slice_after(whole, 1)))
        buffer_append(out, whole);
}

static void hold(struct escape_filter *filter, uint8_t byte)
{
    if (filter->length < sizeof filter->held)
        filter->held[filter->length++] = (char)byte;
}

static void begin(struct escape_filter *filter, enum escape_state state, uint8_t byte)
{
    filter->state = state;
    filter->length = 0;
    hold(filter, byte);
}

/* For a byte from the space to the tilde. */
static void continue_sequence(struct escape_filter *filter, uint8_t byte, struct buffer *out)
{
    bool is_second = filter->length == 1;
    hold(filter, byte);
    if (is_second && byte == '[')
        filter->state = ESCAPE_CONTROL;
    else if (is_second && strchr("]PX^_k", byte))
        filter->state = ESCAPE_STRING;
    else if (byte >= (filter->state == ESCAPE_CONTROL ? '@' : '0'))
        end_sequence(filter, out);
}

/* U+0080 to U+009F are controls, and among them are other spellings of CSI, OSC and DCS. */
static void continue_character(struct escape_filter *filter, uint8_t byte, struct buffer *out)
{
    uint8_t first = (uint8_t)filter->held[0];
    hold(filter, byte);
    struct slice character = {filter->held, filter->length};
    if (character.length < 2U + (first >= 0xE0) + (first >= 0xF0))
        return;
    filter->state = ESCAPE_TEXT;
    if (first != 0xC2 || byte >= 0xA0)
        buffer_append(out, utf8_is_valid(character) ? character : slice_of(REPLACEMENT_CHARACTER));
}

static void take_text(struct escape_filter *filter, uint8_t byte, struct buffer *out)
{
    filter->state = ESCAPE_TEXT;
    if (byte == *ESC)
        begin(filter, ESCAPE_SHORT, byte);
    else if (byte >= 0xC2)
        begin(filter, ESCAPE_CHARACTER, byte);
    else if (byte >= 0x80)
        buffer_append_text(out, REPLACEMENT_CHARACTER);
    else if ((byte >= ' ' && byte <= '~') || (byte >= '\a' && byte <= '\017'))
        buffer_append_byte(out, (char)byte);
    if (byte == '\016')
        note(filter, SETTING_CHARACTER_SET, true);
}

static void take(struct escape_filter *filter, uint8_t byte, struct buffer *out)
{
    bool is_in_sequence = filter->state == ESCAPE_SHORT || filter->state == ESCAPE_CONTROL;
    if (is_in_sequence && byte >= ' ' && byte <= '~') {
        continue_sequence(filter, byte, out);
    } else if (filter->state == ESCAPE_CHARACTER && (byte & 0xC0) == 0x80) {
        continue_character(filter, byte, out);
    } else if (filter->state == ESCAPE_STRING && byte != *ESC && byte != '\n') {
        /* A line's end also ends one, so that a stray start hides little. */
        filter->state = byte == '\a' ? ESCAPE_TEXT : ESCAPE_STRING;
    } else {
        if (filter->state == ESCAPE_CHARACTER)
            buffer_append_text(out, REPLACEMENT_CHARACTER);
        take_text(filter, byte, out);
    }
}

void escape_filter_feed(struct escape_filter *filter, struct slice bytes, struct buffer *out)
{
    for (size_t i = 0; i < bytes.length; i++)
        take(filter, (uint8_t)bytes.data[i], out);
}

static void write_changed_modes(const struct escape_filter *filter, bool as_usual, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        if (filter->changed >> (SETTING_COUNT + i) & 1)
            write_mode(out, &modes[i], modes[i].is_usually_set == as_usual);
}

/* Leaving the other screen brings back saved colours and character sets, so those come after it. */
void escape_filter_undo(const struct escape_filter *filter, struct buffer *out)
{
    write_changed_modes(filter, true, out);
    for (size_t i = SETTING_COUNT; i--;)
        if (filter->changed >> i & 1)
            buffer_append_text(out, undoings[i]);
}

void escape_filter_redo(const struct escape_filter *filter, struct buffer *out)
{
    write_changed_modes(filter, false, out);
    buffer_append_text(out, filter->changed >> SETTING_KEYPAD & 1 ? ESC "=" : "");
}
