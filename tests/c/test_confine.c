/* What a helper could do if its guest took it over. Each try is made in a child of this test, on things of the
 * test's own, and straight to the kernel so that the sanitizers add no calls. */
#include "testing.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "cloche.h"
#include "confine/confine.h"
#include "wire/protocol.h"

#define KILLED (-1)

struct
try {
    long call;
    long arguments[6];
};

static void leave(long status)
{
    syscall(SYS_exit_group, status);
}

static int wait_for_child(pid_t child)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) || WTERMSIG(status) == SIGSYS);
    return WIFEXITED(status) ? WEXITSTATUS(status) : KILLED;
}

/* Returns the errno of the try, 0, or KILLED. With a negative profile, only Landlock is applied. */
static int outcome(int profile, struct try try)
{
    pid_t child = fork();
    if (child == 0) {
        struct error error;
        bool applied = false;
        signal(SIGSYS, SIG_DFL);
        if (!confine_privileges(&error) ||
            !(profile < 0 ? confine_paths(NULL, &applied, &error) && applied
                          : confine_system_calls((enum confine_profile)profile, -1, &error)))
            leave(255);
        const long *a = try.arguments;
        leave(syscall(try.call, a[0], a[1], a[2], a[3], a[4], a[5]) < 0 ? errno : 0);
    }
    return wait_for_child(child);
}

TEST(seccomp_forbids_every_way_out)
{
    const struct try tries[] = {
        {SYS_openat, {AT_FDCWD, (long)"/proc/self/exe", O_RDONLY}},
        {SYS_socket, {AF_INET, SOCK_STREAM}},
        {SYS_sendto, {HELPER_CHANNEL_FD, 0, 0, 0, (long)"an address", 1}},
        {SYS_clone, {SIGCHLD}},
        {SYS_kill, {getpid(), 0}},
        {SYS_process_vm_readv, {getpid()}},
        {SYS_prlimit64, {getpid()}},
        {SYS_unshare, {0}},
        {SYS_ioctl, {STDIN_FILENO}},
        {SYS_io_uring_setup, {0}},
        {SYS_mmap, {0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1}},
        {SYS_mprotect, {0, 0, PROT_READ | PROT_WRITE | PROT_EXEC}},
        /* Either would cut the lifeline. */
        {SYS_close, {HELPER_LIFELINE_FD}},
        {SYS_fcntl, {HELPER_LIFELINE_FD, F_SETFL, 0}},
    };
    for (int profile = CONFINE_INTERPRETER; profile <= CONFINE_PASSKEY; profile++) {
        assert_int_equal(outcome(profile, (struct try){SYS_getrandom}), 0);
        for (size_t i = 0; i < COUNT_OF(tries); i++)
            assert_int_equal(outcome(profile, tries[i]), profile >= CONFINE_ESBUILD ? ENOSYS : KILLED);
    }
}

TEST(the_gateway_closes_any_descriptor_but_its_lifeline_and_makes_none)
{
    for (long fd = HELPER_LIFELINE_FD + 1; fd < 65536; fd += fd / 4)
        assert_int_not_equal(outcome(CONFINE_GATEWAY, (struct try){SYS_close, {fd}}), KILLED);
    const struct try tries[] = {
        {SYS_close, {(1L << 32) + HELPER_LIFELINE_FD}}, {SYS_connect, {-1}}, {SYS_accept4, {-1}},
        {SYS_socketpair, {AF_UNIX, SOCK_STREAM}},       {SYS_sendmsg, {-1}}, {SYS_execve, {0}},
    };
    for (size_t i = 0; i < COUNT_OF(tries); i++)
        assert_int_equal(outcome(CONFINE_GATEWAY, tries[i]), KILLED);
}

TEST(a_wish_for_huge_pages_is_refused_and_kills_no_helper)
{
    for (int profile = CONFINE_INTERPRETER; profile <= CONFINE_PASSKEY; profile++)
        assert_int_equal(outcome(profile, (struct try){SYS_madvise, {0, 0, MADV_HUGEPAGE}}), EINVAL);
}

TEST(only_a_modules_worker_can_make_code)
{
    struct try try = {SYS_mprotect, {0, 0, PROT_READ | PROT_EXEC}};
    assert_int_equal(outcome(CONFINE_INTERPRETER, try), KILLED);
    assert_int_equal(outcome(CONFINE_MODULE, try), 0);
}

TEST(landlock_alone_forbids_every_path)
{
    char path[] = "/tmp/cloche-private-XXXXXX";
    SCOPED_FD int file = mkstemp(path);
    assert_int_equal(outcome(-1, (struct try){SYS_openat, {AT_FDCWD, (long)path, O_RDONLY}}), EACCES);
    assert_int_equal(outcome(-1, (struct try){SYS_openat, {AT_FDCWD, (long)path, O_WRONLY}}), EACCES);
    assert_int_equal(outcome(-1, (struct try){SYS_unlinkat, {AT_FDCWD, (long)path}}), EACCES);
    assert_int_equal(unlink(path), 0);
}

TEST(landlock_alone_forbids_the_sockets_that_its_kernel_can)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    struct sockaddr_in loopback = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    SCOPED_FD int tcp = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    SCOPED_FD int udp = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(outcome(-1, (struct try){SYS_bind, {tcp, (long)&loopback, sizeof loopback}}),
                     abi >= 4 ? EACCES : 0);
    assert_int_equal(outcome(-1, (struct try){SYS_bind, {udp, (long)&loopback, sizeof loopback}}),
                     abi >= 10 ? EACCES : 0);

    struct sockaddr_un name = {AF_UNIX, "/tmp/cloche-socket-XXXXXX"};
    SCOPED_FD int file = mkstemp(name.sun_path);
    SCOPED_FD int server = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    SCOPED_FD int client = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(unlink(name.sun_path), 0);
    assert_true(server >= 0 && bind(server, (struct sockaddr *)&name, sizeof name) == 0);
    int connected = outcome(-1, (struct try){SYS_connect, {client, (long)&name, sizeof name}});
    assert_int_equal(unlink(name.sun_path), 0);
    assert_int_equal(connected, abi >= 9 ? EACCES : 0);
}

/* Whether the envelope holds `wanted`, on a host where `call` is missing. */
static bool answers_without(int call, const char *request, const char *wanted)
{
    pid_t child = fork();
    if (child == 0) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0) != 0 ||
            (call == SCMP_SYS(seccomp) && seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(prctl), 1,
                                                           SCMP_A0(SCMP_CMP_EQ, PR_SET_SECCOMP))) ||
            seccomp_load(filter) != 0)
            leave(255);
        cloche_envelope *envelope = cloche_run(cloche_runtime_new(), request, strlen(request), NULL);
        leave(!strstr(cloche_envelope_json(envelope, NULL), wanted));
    }
    return wait_for_child(child) == 0;
}

TEST(a_missing_protection_is_never_silent)
{
    const char *plain = "{\"code\":\"1\"}";
    const char *weaker = "{\"code\":\"1\",\"allow_weaker\":true}";
    assert_true(answers_without(SCMP_SYS(landlock_create_ruleset), plain, "\"unavailable\",\"message\":\"Landlock"));
    assert_true(answers_without(SCMP_SYS(landlock_create_ruleset), weaker, "\"isolation\":[\"wasm\",\"seccomp\"]"));
    assert_true(answers_without(SCMP_SYS(landlock_restrict_self), weaker, "\"unavailable\""));
    assert_true(answers_without(SCMP_SYS(seccomp), weaker, "\"unavailable\""));
}

TEST(a_filter_that_the_kernel_refuses_has_the_kernels_reason)
{
    pid_t child = fork();
    if (child == 0) {
        struct error error = {0};
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOMEM), SCMP_SYS(seccomp), 0) != 0 || seccomp_load(filter) != 0)
            leave(255);
        leave(confine_guest_calls(FILTER_ALONE, &error) || !strstr(error.message, strerror(ENOMEM)));
    }
    assert_int_equal(wait_for_child(child), 0);
}

TEST(a_worker_that_cannot_be_killed_is_a_failed_teardown)
{
    /* It sends a malformed frame, so it is to be killed, and then it sleeps. */
    const char *request = "{\"code\":\"import os, time; os.write(6, bytes(8)); time.sleep(60)\"}";
    assert_true(answers_without(SCMP_SYS(pidfd_send_signal), request, "\"teardown_failed\""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seccomp_forbids_every_way_out),
        cmocka_unit_test(the_gateway_closes_any_descriptor_but_its_lifeline_and_makes_none),
        cmocka_unit_test(a_wish_for_huge_pages_is_refused_and_kills_no_helper),
        cmocka_unit_test(only_a_modules_worker_can_make_code),
        cmocka_unit_test(landlock_alone_forbids_every_path),
        cmocka_unit_test(landlock_alone_forbids_the_sockets_that_its_kernel_can),
        cmocka_unit_test(a_missing_protection_is_never_silent),
        cmocka_unit_test(a_filter_that_the_kernel_refuses_has_the_kernels_reason),
        cmocka_unit_test(a_worker_that_cannot_be_killed_is_a_failed_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
