/* A packet is a 32-bit length, a 32-bit id, and a value. A value is a byte that gives its kind, and then:
 * nothing, a byte, 32 bits, a length and bytes, or a count and that many values (each after a key, in a map). */
#include "source/compiler/esbuild.h"

#include "base/file.h"
#include "wire/frame.h"

#define MAX_PACKET_SIZE (128 * MEGABYTE)
#define MAX_DEPTH 8

enum kind {
    KIND_NULL,
    KIND_BOOLEAN,
    KIND_NUMBER,
    KIND_TEXT,
    KIND_BYTES,
    KIND_ARRAY,
    KIND_MAP,
};

static void put_word(struct buffer *out, uint32_t word)
{
    buffer_append(out, (struct slice){(const char *)&word, sizeof word});
}

static void put_key(struct buffer *out, const char *key, enum kind kind)
{
    frame_put_bytes(out, slice_of(key));
    buffer_append_byte(out, (char)kind);
}

static void write_request(struct buffer *out, struct slice text, bool with_jsx, bool wants_map)
{
    const char *const flags[] = {
        with_jsx ? "--loader=tsx" : "--loader=ts",
        "--log-level=silent",
        "--charset=utf8",
        "--legal-comments=none",
        "--supported:decorators=false", /* QuickJS-ng has the rest of the language */
        "--sourcemap=external",
        "--sources-content=false",
    };
    uint32_t flag_count = COUNT_OF(flags) - (wants_map ? 0 : 2);
    put_word(out, 0);
    put_word(out, 0);
    buffer_append_byte(out, KIND_MAP);
    put_word(out, 4);
    put_key(out, "command", KIND_TEXT);
    frame_put_bytes(out, slice_of("transform"));
    put_key(out, "flags", KIND_ARRAY);
    put_word(out, flag_count);
    for (size_t i = 0; i < flag_count; i++) {
        buffer_append_byte(out, KIND_TEXT);
        frame_put_bytes(out, slice_of(flags[i]));
    }
    put_key(out, "inputFS", KIND_BOOLEAN);
    buffer_append_byte(out, 0);
    put_key(out, "input", KIND_BYTES);
    frame_put_bytes(out, text);
    uint32_t length = (uint32_t)out->length - 4;
    if (!out->failed)
        memcpy(out->data, &length, sizeof length);
}

static bool read_exactly(int fd, char *bytes, size_t count)
{
    while (count) {
        ssize_t got = read(fd, bytes, count);
        if (got <= 0)
            return false;
        bytes += got;
        count -= (size_t)got;
    }
    return true;
}

static bool read_packet(struct esbuild *esbuild)
{
    uint32_t length = 0;
    buffer_clear(&esbuild->packet);
    if (!read_exactly(esbuild->output, (char *)&length, sizeof length) || length > MAX_PACKET_SIZE)
        return false;
    char *room = buffer_reserve(&esbuild->packet, length);
    if (!room || !read_exactly(esbuild->output, room, length))
        return false;
    buffer_commit(&esbuild->packet, length);
    return true;
}

static void skip_value(struct frame *value, int depth)
{
    uint64_t kind = frame_take_integer(value, 1);
    value->broken |= kind > KIND_MAP || depth > MAX_DEPTH;
    if (kind == KIND_BOOLEAN || kind == KIND_NUMBER)
        frame_take_integer(value, kind == KIND_BOOLEAN ? 1 : 4);
    if (kind == KIND_TEXT || kind == KIND_BYTES)
        frame_take_bytes(value);
    for (uint64_t left = kind >= KIND_ARRAY ? frame_take_integer(value, 4) : 0; left && !value->broken; left--) {
        if (kind == KIND_MAP)
            frame_take_bytes(value);
        skip_value(value, depth + 1);
    }
}

/* Steps into a value of the given kind. What is read from one of another kind is empty. */
static struct frame enter(struct frame value, enum kind kind)
{
    if (frame_take_integer(&value, 1) != kind)
        value.broken = true;
    return value;
}

/* `map` has been entered, and so has the member that is returned. */
static struct frame member(struct frame map, const char *key, enum kind kind)
{
    for (uint64_t left = frame_take_integer(&map, 4); left && !map.broken; left--) {
        if (slice_is(frame_take_bytes(&map), key))
            return enter(map, kind);
        skip_value(&map, 0);
    }
    return (struct frame){.broken = true};
}

static struct slice text_member(struct frame map, const char *key)
{
    struct frame value = member(map, key, KIND_TEXT);
    return frame_take_bytes(&value);
}

static uint64_t number_member(struct frame map, const char *key)
{
    struct frame value = member(map, key, KIND_NUMBER);
    return frame_take_integer(&value, 4);
}

static struct slice mappings_of(struct slice map)
{
    static const char key[] = "\"mappings\": \"";
    const char *found = memmem(map.data, map.length, key, strlen(key));
    struct slice rest = slice_after(map, found ? (size_t)(found - map.data) + strlen(key) : map.length);
    return slice_split(&rest, '"');
}

bool esbuild_greet(struct esbuild *esbuild)
{
    return read_packet(esbuild) && slice_is(buffer_slice(&esbuild->packet), ESBUILD_VERSION);
}

bool esbuild_transform(struct esbuild *esbuild, struct slice text, bool with_jsx, bool wants_map,
                       struct esbuild_answer *answer)
{
    buffer_clear(&esbuild->packet);
    write_request(&esbuild->packet, text, with_jsx, wants_map);
    if (esbuild->packet.failed || !file_write_all(esbuild->input, buffer_slice(&esbuild->packet)) ||
        !read_packet(esbuild))
        return false;

    struct frame packet = {.rest = slice_after(buffer_slice(&esbuild->packet), 4)};
    struct frame response = enter(packet, KIND_MAP);
    struct frame errors = member(response, "errors", KIND_ARRAY);
    bool rejected = frame_take_integer(&errors, 4) > 0;
    struct frame first = enter(errors, KIND_MAP);
    struct frame location = member(first, "location", KIND_MAP);
    *answer = (struct esbuild_answer){
        .text = wants_map ? mappings_of(text_member(response, "map")) : text_member(response, "code"),
        .rejected = rejected,
        .message = text_member(first, "text"),
        .line = number_member(location, "line"),
        .line_text = text_member(location, "lineText"),
    };
    return !errors.broken;
}
