#include "testing.h"

#include "base/hasher.h"

TEST(either_way_gives_the_digest_of_the_whole)
{
    static char bytes[100003];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)next_random(&seed);
    for (int is_large = 0; is_large <= 1; is_large++) {
        struct hasher hasher;
        hasher_init(&hasher, is_large ? 100 * MEGABYTE : 0);
#ifdef __x86_64__
        assert_int_equal(hasher.is_accelerated, is_large);
#endif
        for (struct slice rest = {bytes, sizeof bytes}; rest.length;) {
            struct slice piece = slice_first(rest, next_random(&seed) % 300);
            hasher_add(&hasher, piece);
            rest = slice_after(rest, piece.length);
        }
        struct digest found = hasher_finish(&hasher);
        struct digest wanted = digest_of((struct slice){bytes, sizeof bytes});
        assert_string_equal(found.hex, wanted.hex);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_way_gives_the_digest_of_the_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
