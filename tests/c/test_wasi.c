/* Makes WASI calls at random, with arguments near every edge. The guest's memory is a heap block of its exact size,
 * so under ASan any access outside it fails the test. */
#include "testing.h"

#include "engine/wasm/worker/scratch.h"
#include "engine/wasm/worker/state.h"

#define MEMORY_SIZE 1024
#define DISK 20000
#define PATHS_AT 512
#define PATH_SLOT 16

static const char *const paths[] = {"a",     "b",    "a/b",        "a/a/",      "b/a/..",    "..",
                                    ".",     "/tmp", "/sandbox/a", "../a",      "/dev/null", "output",
                                    "a/b/a", "/dev", "output/a",   "/dev/stdin"};

static uint64_t pick(uint64_t *seed, bool is_wide)
{
    static const uint64_t edges[] = {MEMORY_SIZE - 8, MEMORY_SIZE - 1, MEMORY_SIZE, DISK,
                                     INT32_MAX,       UINT32_MAX,      INT64_MAX,   UINT64_MAX};
    uint64_t choice = next_random(seed) % 10;
    uint64_t value = choice < 7   ? next_random(seed) % 10
                     : choice < 9 ? next_random(seed) % 200
                                  : edges[next_random(seed) % COUNT_OF(edges)];
    return is_wide ? (choice % 2 ? value : WASI_RIGHTS_ALL) : (uint32_t)value;
}

/* Where a call's paths are among its arguments, and the descriptors that they start from. */
static const char *layout_of(const char *name)
{
    static const char *const layouts[][2] = {{"path_link", "d.p.dp"},  {"path_rename", "dp.dp"},
                                             {"path_symlink", "p.dp"}, {"path_open", "d.p"},
                                             {"path_filestat", "d.p"}, {"path_", "dp"}};
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (slice_starts(slice_of(name), layouts[i][0]))
            return layouts[i][1];
    return "";
}

static bool call_at_random(struct wasi *wasi, uint64_t *seed)
{
    const struct wasi_call *const tables[] = {wasi_process_calls, wasi_descriptor_calls, wasi_path_calls,
                                              wasi_path_calls};
    const struct wasi_call *table = tables[next_random(seed) % COUNT_OF(tables)];
    size_t count = 0;
    while (table[count].name)
        count++;
    const struct wasi_call *call = &table[next_random(seed) % larger(count, 1)];

    for (size_t at = 0; at < 64; at += 4)
        assert_int_equal(wasi_store(wasi, at, pick(seed, false), 4), WASI_OK);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        memcpy(wasi->memory->base + PATHS_AT + i * PATH_SLOT, paths[i], strlen(paths[i]));
    uint64_t arguments[9] = {0};
    for (size_t i = 0; call->parameters[i]; i++)
        arguments[i] = pick(seed, call->parameters[i] == 'I');
    const char *layout = next_random(seed) % 8 ? layout_of(call->name) : "";
    for (size_t i = 0; layout[i]; i++) {
        size_t path = next_random(seed) % COUNT_OF(paths);
        if (layout[i] == 'd' && next_random(seed) % 4)
            arguments[i] = 3;
        if (layout[i] == 'p') {
            arguments[i] = PATHS_AT + path * PATH_SLOT;
            arguments[i + 1] = strlen(paths[path]);
        }
    }
    wasi->seam->ending = ENDING_NONE;
    return call->handler(wasi, arguments) == WASI_OK;
}

static void check_tree(const struct tree *tree)
{
    uint64_t contents = 0;
    uint64_t names = 0;
    uint64_t entries = 0;
    for (const struct node *node = tree->nodes; node; node = node->next) {
        contents += node->size;
        names += node == tree->root ? 0 : node->names;
        assert_true(node->names || node->opens);
        for (const struct tree_entry *entry = node->first; entry; entry = entry->next) {
            entries += !entry->node->shared;
            assert_true(entry->node->kind != NODE_FOLDER || entry->node->shared || entry->node->parent == node);
        }
    }
    assert_int_equal(names, entries);
    assert_true(contents <= DISK && contents <= tree->used && tree->used <= tree->limit);
}

struct guest {
    struct memory memory;
    struct channel channel;
    struct tree tree;
    struct seam seam;
    struct wasi wasi;
};

static void open_guest(struct guest *guest, const struct tree *system)
{
    guest->memory = (struct memory){calloc(MEMORY_SIZE, 1), MEMORY_SIZE, .dirty.method = DIRTY_UNKNOWN};
    guest->channel = channel_make(-1, 0);
    guest->seam = (struct seam){0};
    /* With its time already up, nothing waits. */
    seam_start(&guest->seam, &guest->channel, &(struct launch){.seeded = true});
    assert_true(scratch_open(&guest->tree, system));
    guest->wasi = (struct wasi){&guest->memory, &guest->seam, &guest->tree, slice_of("input"), {"\1\0\0\0a", 5}};
    wasi_open(&guest->wasi, false);
}

static void close_guest(struct guest *guest)
{
    wasi_release_all(&guest->wasi);
    tree_destroy(&guest->tree);
    channel_close(&guest->channel);
    free(guest->memory.base);
}

/* Returns how many calls succeeded. */
static size_t exercise(struct guest *guest, uint64_t *seed)
{
    size_t successes = 0;
    guest->tree.limit = guest->tree.used + DISK;
    for (int step = 0; step < 400; step++) {
        successes += call_at_random(&guest->wasi, seed);
        /* This writes wherever the guest has asked to be interrupted. */
        guest->seam.interrupt.reason = ENDING_TIMEOUT;
        guest->seam.interrupt.is_raised = false;
        guest->seam.has_read = true;
        seam_raise(&guest->seam);
    }
    seam_close_frame(&guest->seam);
    return successes;
}

TEST(no_call_leaves_the_guests_memory_or_breaks_the_tree)
{
    static struct guest guest;
    struct tree system;
    struct error error;
    assert_true(scratch_build_system(&system, (struct slice){0}, &error));
    uint64_t seed = 4;
    size_t successes = 0;
    for (int round = 0; round < 1500; round++) {
        open_guest(&guest, &system);
        successes += exercise(&guest, &seed);
        check_tree(&guest.tree);
        assert_true(scratch_send_files(&guest.tree, false, RETURNS_CHANGES, &guest.channel));
        close_guest(&guest);
    }
    assert_true(successes > 50000);
    tree_destroy(&system);
}

/* It is small enough to stay unsent, in one frame. */
static struct slice state_of(struct guest *guest)
{
    buffer_clear(&guest->channel.out);
    assert_int_equal(state_export(&guest->wasi, STATE_FOR_COPY), WASI_OK);
    seam_close_frame(&guest->seam);
    assert_int_equal(guest->seam.ending, ENDING_NONE);
    return slice_after(buffer_slice(&guest->channel.out), FRAME_HEADER_SIZE);
}

TEST(a_copy_has_the_same_state_and_a_damaged_one_does_no_harm)
{
    static struct guest guest;
    static struct guest copy;
    struct tree system;
    struct error error;
    struct slice input;
    assert_true(scratch_build_system(&system, (struct slice){0}, &error));
    uint64_t seed = 9;
    size_t refusals = 0;
    for (int round = 0; round < 500; round++) {
        open_guest(&guest, &system);
        exercise(&guest, &seed);
        seam_pause(&guest.seam);
        struct slice saved = state_of(&guest);

        open_guest(&copy, &system);
        seam_pause(&copy.seam);
        assert_true(state_import(&copy.wasi, saved, &input));
        check_tree(&copy.tree);
        assert_int_equal(copy.tree.used, guest.tree.used);
        assert_int_equal(slice_compare(state_of(&copy), saved), 0);
        close_guest(&copy);

        for (int damage = 0; damage < 8; damage++) {
            ((char *)saved.data)[next_random(&seed) % larger(saved.length, 1)] = (char)(next_random(&seed) % 6);
            open_guest(&copy, &system);
            if (state_import(&copy.wasi, saved, &input))
                exercise(&copy, &seed);
            else
                refusals++;
            close_guest(&copy);
        }
        close_guest(&guest);
    }
    assert_in_range(refusals, 100, 3900);
    tree_destroy(&system);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_call_leaves_the_guests_memory_or_breaks_the_tree),
        cmocka_unit_test(a_copy_has_the_same_state_and_a_damaged_one_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
