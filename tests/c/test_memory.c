#include "testing.h"

#include <fcntl.h>

#include "base/file.h"
#include "engine/wasm/worker/memory.h"
#include "wire/protocol.h"

#define IMAGE_SIZE (16 * MEGABYTE)
#define GROWTH (8 * WASM_PAGE_SIZE)

static void open_on_an_image(struct memory *memory, enum dirty_method method)
{
    char path[] = "/tmp/cloche-image-XXXXXX";
    SCOPED_FD int file = mkstemp(path);
    assert_true(file_write_all(file, slice_of("the snapshot")));
    assert_int_equal(ftruncate(file, IMAGE_SIZE), 0);
    struct error error;
    assert_true(memory_open(memory, path, method, &error));
    unlink(path);
    memory->limit = GROWTH + GUEST_SPARE_HEAP;
}

/* Few pages and many, scattered so that no two are next to each other, and often enough that idle ones are dropped. */
static void check_resets(enum dirty_method method)
{
    static const char zeros[GROWTH];
    struct memory memory;
    open_on_an_image(&memory, method);
    if (method != DIRTY_BY_SCAN)
        assert_int_equal(memory.dirty.method, method);
    uint64_t seed = 3;
    for (int round = 0; round < 120; round++) {
        assert_true(memory_grow(&memory, IMAGE_SIZE + GROWTH));
        assert_int_equal(memcmp(memory.base, memory.image.data, IMAGE_SIZE), 0);
        assert_int_equal(memcmp(memory.base + IMAGE_SIZE, zeros, GROWTH), 0);
        for (int writes = round == 100 ? 9000 : round % 50 == 1 ? 700 : 3; writes; writes--)
            memory.base[next_random(&seed) % memory.size & ~(size_t)4096] = 1;
        memory.base[0] = memory.base[IMAGE_SIZE - 1] = memory.base[memory.size - 1] = 1;
        assert_int_equal(memory_used(&memory), memory.limit);
        assert_true(memory_reset(&memory));
    }
    close_fd(&memory.dirty.page_map);
}

TEST(a_reset_by_scan_restores_every_byte)
{
    check_resets(DIRTY_BY_SCAN);
}

TEST(a_reset_by_page_map_restores_every_byte)
{
    check_resets(DIRTY_BY_PAGE_MAP);
}

TEST(a_reset_without_either_restores_every_byte)
{
    check_resets(DIRTY_UNKNOWN);
}

TEST(a_reset_restores_every_byte_when_the_kernel_stops_answering)
{
    struct memory memory;
    open_on_an_image(&memory, DIRTY_BY_SCAN);
    memory.base[0] = 'T';
    close_fd(&memory.dirty.page_map);
    assert_true(memory_reset(&memory));
    assert_string_equal(memory.base, "the snapshot");
}

static void count_range(void *count, size_t offset, size_t length)
{
    (void)offset, (void)length;
    ++*(size_t *)count;
}

/* With the page map taken away, only a remembered walk can answer. */
static bool is_remembered(struct memory *memory)
{
    size_t count = 0;
    int page_map = take_fd(&memory->dirty.page_map);
    bool has_answered = dirty_pages_visit(&memory->dirty, memory->base, IMAGE_SIZE, count_range, &count);
    memory->dirty.page_map = page_map;
    return has_answered && count;
}

static void settle(struct memory *memory)
{
    int tries = 0;
    do {
        assert_true(tries++ < 1000);
        memory->base[0] = 'T';
        assert_true(memory_reset(memory));
    } while (!is_remembered(memory));
}

TEST(a_remembered_walk_misses_no_write_by_the_guest_or_the_kernel)
{
    struct memory memory;
    SCOPED_FD int random = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    open_on_an_image(&memory, DIRTY_BY_SCAN);
    /* Every page is mapped for reading, so that a first write is the only fault. */
    assert_int_equal(memcmp(memory.base, memory.image.data, IMAGE_SIZE), 0);
    for (size_t round = 1; round <= 30; round++) {
        settle(&memory);
        char *untouched = memory.base + round * 3 * WASM_PAGE_SIZE;
        memory.base[0] = 'T';
        if (round % 3 == 1)
            *untouched = 1;
        else if (round % 3 == 2)
            assert_int_equal(read(random, untouched, 64), 64);
        assert_true(memory_reset(&memory));
        assert_int_equal(memcmp(memory.base, memory.image.data, IMAGE_SIZE), 0);
    }
    close_fd(&memory.dirty.page_map);
}

TEST(growth_stops_at_the_limit)
{
    struct memory memory;
    open_on_an_image(&memory, DIRTY_UNKNOWN);
    assert_false(memory_grow(&memory, IMAGE_SIZE + GROWTH + WASM_PAGE_SIZE));
    assert_true(memory.refused);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reset_by_scan_restores_every_byte),
        cmocka_unit_test(a_reset_by_page_map_restores_every_byte),
        cmocka_unit_test(a_reset_without_either_restores_every_byte),
        cmocka_unit_test(a_reset_restores_every_byte_when_the_kernel_stops_answering),
        cmocka_unit_test(a_remembered_walk_misses_no_write_by_the_guest_or_the_kernel),
        cmocka_unit_test(growth_stops_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
