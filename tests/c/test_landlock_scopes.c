/* A kernel that says it has Landlock's ABI 6, and lacks the scope for signals, as RHEL 9.7's does. */
#include "testing.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "confine/confine.h"

#define SCOPE_UNIX 1U
#define SCOPE_SIGNAL 2U

static uint64_t lacked;
static uint64_t scopes_given;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */
long __wrap_syscall(long number, ...);

/* Nothing else that this test calls makes a system call by its number. */
long __wrap_syscall(long number, ...)
{
    assert_int_equal(number, SYS_landlock_create_ruleset);
    va_list arguments;
    va_start(arguments, number);
    const uint64_t *ruleset = va_arg(arguments, const uint64_t *);
    va_end(arguments);
    if (!ruleset)
        return 6;
    scopes_given = ruleset[2];
    errno = EINVAL;
    return scopes_given & lacked ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

static bool opens_without(uint64_t scopes)
{
    struct path_rules rules;
    struct error error;
    lacked = scopes;
    bool is_open = path_rules_open(&rules, false, &error);
    close_fd(&rules.ruleset);
    return is_open;
}

TEST(only_the_scope_for_signals_is_done_without)
{
    assert_true(opens_without(0));
    assert_int_equal(scopes_given, SCOPE_UNIX | SCOPE_SIGNAL);
    assert_true(opens_without(SCOPE_SIGNAL));
    assert_int_equal(scopes_given, SCOPE_UNIX);
    assert_false(opens_without(SCOPE_UNIX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_scope_for_signals_is_done_without)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
