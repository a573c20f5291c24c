#include "testing.h"

#include "model/policy/money.h"

TEST(an_amount_is_read_exactly)
{
    static const char *const cases[][2] = {
        {"5", "5.00"},
        {"4.99", "4.99"},
        {"0.1", "0.10"},
        {"0.00000001", "0.00000001"},
        {"1e-05", "0.00001"},
        {"1.5E+2", "150.00"},
        {"0", "0.00"},
        {"1.2300000000000", "1.23"},
        {"12345e-3", "12.345"},
        {"0.001e3", "1.00"},
        {"1e10", "10000000000.00"},
        {"0e999", "0.00"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t amount = 0;
        assert_null(money_parse(slice_of(cases[i][0]), &amount));
        assert_string_equal(money_show(amount).text, cases[i][1]);
    }
}

TEST(what_is_not_an_exact_amount_is_refused)
{
    static const char *const cases[] = {"",
                                        "-1",
                                        "-0",
                                        "+1",
                                        "nan",
                                        "inf",
                                        "1,00",
                                        " 1",
                                        "1 ",
                                        "$5",
                                        ".5",
                                        "5.",
                                        "010",
                                        "0x10",
                                        "1_0",
                                        "1e",
                                        "1e+-1",
                                        "1e1000",
                                        "1e-9",
                                        "0.000000001",
                                        "1e999",
                                        "1e11",
                                        "10000000000.01",
                                        "0.30000000000000004",
                                        "18446744073709551617"};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_non_null(money_parse(slice_of(cases[i]), &(uint64_t){0}));
}

TEST(an_amount_survives_being_shown)
{
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        uint64_t high = next_random(&seed) << 31;
        uint64_t amount = (high | next_random(&seed)) % MAX_MONEY >> (i % 60);
        uint64_t read = 0;
        assert_null(money_parse(slice_of(money_show(amount).text), &read));
        assert_int_equal(read, amount);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_amount_is_read_exactly),
        cmocka_unit_test(what_is_not_an_exact_amount_is_refused),
        cmocka_unit_test(an_amount_survives_being_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
