#include "testing.h"

#include <sys/socket.h>

#include "source/scan.h"

TEST(a_scanner_that_hangs_is_given_up)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    SCOPED_FD int silent = ends[1];
    struct helper *helper = malloc(sizeof *helper);
    *helper = (struct helper){.pidfd = -1, .lifeline = -1, .channel = channel_make(ends[0], 0), .ready = true};
    struct scanners scanners;
    scanners_init(&scanners, "/nowhere");
    pool_give(&scanners.pool, helper);

    struct scan scan = {{SCAN_PYTHON, .text = slice_of("import os")},
                        .allow_weaker = true,
                        .wait = {clock_now() + 20 * MILLISECOND, -1}};
    struct error error = {0};
    assert_false(scan_run(&scanners, &scan, &(struct findings){0}, &error));
    assert_int_equal(error.type, ERROR_TIMEOUT);
    assert_int_equal(scanners.pool.idle_count, 0);
    scanners_destroy(&scanners);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scanner_that_hangs_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
