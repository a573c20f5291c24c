#include "testing.h"

#include "base/clock.h"
#include "model/units.h"

static uint64_t parsed(bool (*parse)(struct slice, uint64_t *), const char *text)
{
    uint64_t value = 0;
    return parse(slice_of(text), &value) ? value : NEVER;
}

TEST(sizes_are_powers_of_1024)
{
    assert_int_equal(parsed(units_parse_size, "512MB"), 512 * MEGABYTE);
    assert_int_equal(parsed(units_parse_size, " 1.5 gb "), 1536 * MEGABYTE);
    assert_int_equal(parsed(units_parse_size, "64MiB"), 64 * MEGABYTE);
    assert_int_equal(parsed(units_parse_size, ".5k"), 512);
    assert_int_equal(parsed(units_parse_size, "1000"), 1000);
    const char *wrong[] = {"",         "MB", "-1", "1.5", "1,5 GB", "1 M B", "0x10", "1e99", "99999999999999999999",
                           "9999999TB"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(parsed(units_parse_size, wrong[i]), NEVER);
}

TEST(a_duration_needs_its_unit)
{
    assert_int_equal(parsed(units_parse_duration, "500ms"), 500 * MILLISECOND);
    assert_int_equal(parsed(units_parse_duration, "1.5 s"), 1500 * MILLISECOND);
    assert_int_equal(parsed(units_parse_duration, "5m"), 300 * SECOND);
    assert_int_equal(parsed(units_parse_duration, "1H"), 3600 * SECOND);
    assert_int_equal(parsed(units_parse_duration, "30"), NEVER);
    assert_int_equal(parsed(units_parse_duration, "9999999999h"), NEVER);
}

TEST(a_count_is_whole)
{
    assert_int_equal(parsed(units_parse_count, "2.5e+9"), 2500000000);
    assert_int_equal(parsed(units_parse_count, "3.0"), 3);
    assert_int_equal(parsed(units_parse_count, "3.5"), NEVER);
    assert_int_equal(parsed(units_parse_count, "3k"), NEVER);
}

TEST(values_are_shown_in_a_fitting_unit)
{
    assert_string_equal(units_show_size(1536 * MEGABYTE).text, "1.5 GB");
    assert_string_equal(units_show_size(1000).text, "1000 bytes");
    assert_string_equal(units_show_duration(300 * MILLISECOND).text, "300 ms");
    assert_string_equal(units_show_duration(1050 * MILLISECOND).text, "1.05 s");
    assert_string_equal(units_show_duration(90 * SECOND).text, "90 s");
    assert_string_equal(units_show_duration(300 * SECOND).text, "5 min");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_powers_of_1024),
        cmocka_unit_test(a_duration_needs_its_unit),
        cmocka_unit_test(a_count_is_whole),
        cmocka_unit_test(values_are_shown_in_a_fitting_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
