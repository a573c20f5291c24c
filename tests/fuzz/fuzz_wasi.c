/* Sequences of WASI calls. A line is a call's name and its arguments: a number; 'text, for its address and length; or
 * [text, for a list of one buffer that holds it. "store ADDRESS NUMBER..." writes 64-bit words. The guest's memory is a
 * heap block of its exact size, so ASan sees any access outside it. */
#include "engine/wasm/worker/scratch.h"
#include "engine/wasm/worker/state.h"
#include "fuzzing.h"

#define MEMORY_SIZE 2048
#define TEXTS_AT 1024
#define DISK 20000
#define MAX_ARGUMENTS 12

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
bool __wrap_channel_flush(struct channel *channel);

struct guest {
    struct memory memory;
    struct channel channel;
    struct tree tree;
    struct seam seam;
    struct wasi wasi;
    struct buffer results;
    size_t successes;
};

static struct guest first;
static struct guest second;

/* What is sent stays in the channel, to be looked at. */
bool __wrap_channel_flush(struct channel *channel)
{
    channel->sent = channel->out.length;
    return true;
}

static void open_guest(struct guest *guest, enum taping taping, struct slice tape)
{
    static struct tree system;
    struct error error;
    CHECK(system.root || scratch_build_system(&system, (struct slice){0}, &error));
    guest->memory = (struct memory){calloc(MEMORY_SIZE, 1), MEMORY_SIZE, .dirty.method = DIRTY_UNKNOWN};
    guest->channel = channel_make(-1, 0);
    guest->seam = (struct seam){0};
    guest->successes = 0;
    seam_start(&guest->seam, &guest->channel,
               &(struct launch){NEVER - 1, NEVER, .seeded = true, .taping = taping, .tape = tape});
    buffer_append_text(&guest->seam.inbound, "from the supervisor");
    CHECK(scratch_open(&guest->tree, &system));
    guest->tree.limit = guest->tree.used + DISK;
    guest->wasi = (struct wasi){&guest->memory,    &guest->seam,     &guest->tree,
                                slice_of("input"), {"\1\0\0\0a", 5}, {"\3\0\0\0A=b", 7}};
    wasi_open(&guest->wasi, false);
}

/* Appends the payloads of the frames of one type that the guest has sent. */
static void gather(struct guest *guest, enum frame_type type, struct buffer *out)
{
    seam_close_frame(&guest->seam);
    struct frame_reader reader = {guest->channel.out, .limit = SIZE_MAX};
    for (struct frame frame; !frame_reader_is_empty(&reader);) {
        CHECK(frame_reader_next(&reader, &frame) == FRAME_WHOLE);
        if (frame.type == type)
            buffer_append(out, frame.rest);
    }
}

static void close_guest(struct guest *guest)
{
    uint64_t contents = 0;
    for (const struct node *node = guest->tree.nodes; node; node = node->next) {
        contents += node->size;
        for (const struct tree_entry *entry = node->first; entry; entry = entry->next)
            CHECK(tree_find(node, entry->name) == entry);
    }
    CHECK(contents <= guest->tree.used && guest->tree.used <= guest->tree.limit);
    seam_close_frame(&guest->seam);
    CHECK(scratch_send_files(&guest->tree, false, RETURNS_CHANGES, &guest->channel));
    wasi_release_all(&guest->wasi);
    tree_destroy(&guest->tree);
    channel_close(&guest->channel);
    buffer_free(&guest->seam.inbound);
    buffer_free(&guest->results);
    free(guest->memory.base);
}

/* A word that names no call still picks one. */
static const struct wasi_call *find_call(struct slice name)
{
    static const struct wasi_call *calls[64];
    static size_t count;
    const struct wasi_call *const tables[] = {wasi_process_calls, wasi_descriptor_calls, wasi_path_calls};
    for (size_t i = count ? COUNT_OF(tables) : 0; i < COUNT_OF(tables); i++)
        for (const struct wasi_call *call = tables[i]; call->name && count < COUNT_OF(calls); call++)
            calls[count++] = call;
    CHECK(count && count < COUNT_OF(calls));
    for (size_t i = 0; i < count; i++)
        if (name.length > 1 && slice_is(name, calls[i]->name))
            return calls[i];
    return calls[(name.length ? (uint8_t)name.data[name.length - 1] : 0) % count];
}

static size_t read_arguments(struct wasi *wasi, struct slice line, uint64_t *arguments)
{
    size_t count = 0;
    for (uint64_t at = TEXTS_AT; line.length && count < MAX_ARGUMENTS - 1;) {
        struct slice word = slice_split(&line, ' ');
        bool is_list = slice_starts(word, "[");
        char *room = wasi_memory(wasi, at, 8 + word.length);
        if (!room || (!is_list && !slice_starts(word, "'"))) {
            arguments[count++] = number_in(word);
            continue;
        }
        uint32_t buffer[] = {(uint32_t)at + 8, (uint32_t)word.length - 1};
        memcpy(room, buffer, sizeof buffer);
        memcpy(room + 8, word.data + 1, buffer[1]);
        arguments[count++] = is_list ? at : buffer[0];
        arguments[count++] = is_list ? 1 : buffer[1];
        at += 8 + word.length;
    }
    return count;
}

static void make_calls(struct guest *guest, struct slice lines)
{
    while (lines.length && !guest->seam.ending) {
        struct slice line = slice_split(&lines, '\n');
        struct slice name = slice_split(&line, ' ');
        uint64_t arguments[MAX_ARGUMENTS] = {0};
        size_t count = read_arguments(&guest->wasi, line, arguments);
        if (slice_is(name, "store")) {
            for (size_t i = 1; i < count; i++)
                (void)!wasi_store(&guest->wasi, (uint32_t)arguments[0] + 8 * (i - 1), arguments[i], 8);
            continue;
        }
        const struct wasi_call *call = find_call(name);
        for (size_t i = 0; call->parameters[i]; i++)
            arguments[i] = call->parameters[i] == 'I' ? arguments[i] : (uint32_t)arguments[i];
        enum wasi_errno result = seam_step(&guest->seam) ? call->handler(&guest->wasi, arguments) : WASI_EIO;
        seam_step_back(&guest->seam);
        buffer_append_byte(&guest->results, (char)result);
        guest->successes += result == WASI_OK;
    }
}

static bool finish(void)
{
    bool is_sound = first.results.length && first.successes == first.results.length;
    close_guest(&first);
    return is_sound;
}

/* A replay of the tape gives the same answers, and leaves the same memory. */
static bool take_recorded(struct slice input)
{
    SCOPED_BUFFER struct buffer tape = {0};
    open_guest(&first, TAPING_RECORD, (struct slice){0});
    make_calls(&first, input);
    gather(&first, FRAME_TAPE, &tape);
    /* It has waited for more from the supervisor than there is. */
    if (first.seam.ending == ENDING_FAULT)
        return finish();
    open_guest(&second, TAPING_PLAY, buffer_slice(&tape));
    make_calls(&second, input);
    CHECK(second.seam.ending == first.seam.ending && second.seam.tape.length == 0);
    CHECK(slice_equals(buffer_slice(&first.results), buffer_slice(&second.results)));
    CHECK(memcmp(first.memory.base, second.memory.base, MEMORY_SIZE) == 0);
    close_guest(&second);
    return finish();
}

/* The first line is a tape, which answers for the world and for a mount: a kind, and a number or bytes, in turn. */
static bool take_tape(struct slice input)
{
    SCOPED_BUFFER struct buffer tape = {0};
    for (struct slice words = slice_split(&input, '\n'); words.length;) {
        char head[MAX_TAPE_HEAD];
        enum tape_kind kind = (enum tape_kind)(number_in(slice_split(&words, ' ')) % (TAPE_KIND_COUNT + 1));
        struct slice word = slice_split(&words, ' ');
        buffer_append(&tape, tape_write_head(head, kind, kind >= TAPE_RANDOM ? word.length : number_in(word)));
        buffer_append(&tape, kind >= TAPE_RANDOM ? word : (struct slice){0});
    }
    open_guest(&first, TAPING_PLAY, buffer_slice(&tape));
    CHECK(scratch_mount(&first.tree, (struct slice){"\12\0\0\0/sandbox/m", 14}));
    make_calls(&first, input);
    return finish();
}

static void export_state(struct guest *guest, struct buffer *state)
{
    seam_close_frame(&guest->seam);
    buffer_clear(&guest->channel.out);
    guest->channel.sent = 0;
    CHECK(state_export(&guest->wasi, STATE_FOR_COPY) == WASI_OK);
    gather(guest, FRAME_STATE, state);
}

/* A copy has the same state. The first line is damage to it, which must do no harm: a place and a byte, in turn. */
static bool take_copied(struct slice input)
{
    SCOPED_BUFFER struct buffer state = {0};
    SCOPED_BUFFER struct buffer again = {0};
    struct slice damage = slice_split(&input, '\n');
    bool is_damaged = damage.length;
    open_guest(&first, TAPING_NONE, (struct slice){0});
    make_calls(&first, input);
    seam_pause(&first.seam);
    export_state(&first, &state);
    while (damage.length && state.length) {
        size_t at = number_in(slice_split(&damage, ' ')) % state.length;
        state.data[state.length - 1 - at] = (char)number_in(slice_split(&damage, ' '));
    }
    open_guest(&second, TAPING_NONE, (struct slice){0});
    seam_pause(&second.seam);
    bool is_taken = state_import(&second.wasi, buffer_slice(&state), &second.wasi.standard_input);
    if (!is_damaged) {
        export_state(&second, &again);
        CHECK(is_taken && second.tree.used == first.tree.used);
        CHECK(slice_equals(buffer_slice(&state), buffer_slice(&again)));
    }
    if (is_taken)
        make_calls(&second, input);
    close_guest(&second);
    return finish() && is_taken;
}

const struct part parts[] = {{"tape", take_tape}, {"copied", take_copied}, {"recorded", take_recorded}, {0}};
