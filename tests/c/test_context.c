/* Whom a resident and its callers take for their like. The other end is a child of this test, and so the same program.
 * It skips its own checks, and sends the best proof that it can get. */
#include "testing.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/landlock.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/digest.h"
#include "confine/context.h"
#include "confine/resident.h"

#define OTHER_USER 54321

/* If it cannot open the end that it is asked for, it sends its own. */
static _Noreturn void call(const struct resident_name *name)
{
    struct buffer frame = {0};
    struct parcel challenge;
    char path[64];
    int link = resident_dial(name);
    size_t mark = frame_begin(&frame, FRAME_CHALLENGE);
    frame_put_number(&frame, (uint64_t)link);
    frame_end(&frame, mark);
    if (parcel_send(link, &frame, NULL, 0) && parcel_receive(link, &challenge)) {
        snprintf(path, sizeof path, "%d/fd/%d", getppid(), (int)frame_take_number(&challenge.frame));
        SCOPED_FD int end = open(path, O_PATH | O_CLOEXEC);
        buffer_clear(&frame);
        frame_put_raw(&frame, FRAME_PROOF, (struct slice){0});
        (void)!parcel_send(link, &frame, end >= 0 ? &end : &link, 1);
        (void)!parcel_receive(link, &challenge);
    }
    syscall(SYS_exit_group, link < 0);
    abort();
}

struct verdict {
    bool is_users;
    bool is_taken;
};

/* `change` is made in the child. */
static struct verdict judge(bool (*change)(void))
{
    struct resident_name name;
    random_hex(name.text, 33);
    SCOPED_FD int listener = resident_listen(&name);
    assert_true(listener >= 0);
    pid_t child = fork();
    if (child == 0 && chdir("/proc") == 0 && change())
        call(&name);
    if (child == 0)
        syscall(SYS_exit_group, 1);
    assert_int_equal(wait_for(listener, POLLIN, (struct wait){clock_now() + 30 * SECOND, -1}), WAIT_READY);
    int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    assert_int_equal(wait_for(link, POLLIN, (struct wait){clock_now() + 30 * SECOND, -1}), WAIT_READY);
    struct verdict verdict = {context_find_peer(link) == child, resident_greet(link)};
    close(link);
    int status = 1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    return verdict;
}

static bool stay(void)
{
    return true;
}

static bool lower_a_limit(void)
{
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){99, 99}) == 0;
}

static bool lower_priority(void)
{
    return sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0;
}

static bool enter_a_user_namespace(void)
{
    return unshare(CLONE_NEWUSER) == 0;
}

static bool enter_a_mount_namespace(void)
{
    return unshare(CLONE_NEWNS) == 0;
}

static bool change_groups(void)
{
    return setgroups(1, (gid_t[]){OTHER_USER}) == 0;
}

static bool drop_a_capability(void)
{
    return prctl(PR_CAPBSET_DROP, 0) == 0;
}

/* The proof is opened from the current folder, which stays. */
static bool change_root(void)
{
    return chroot("/dev") == 0;
}

static bool become_another_user(void)
{
    return setuid(OTHER_USER) == 0;
}

static bool enter_a_landlock_domain(void)
{
    struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_BLOCK};
    long ruleset = syscall(SYS_landlock_create_ruleset, &rules, sizeof rules.handled_access_fs, 0);
    return ruleset >= 0 && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

TEST(only_a_peer_in_the_same_context_is_taken)
{
    assert_true(judge(stay).is_taken);
    assert_false(judge(lower_a_limit).is_taken);
    assert_false(judge(lower_priority).is_taken);
    assert_false(judge(enter_a_user_namespace).is_taken);
    if (geteuid() != 0)
        return;
    assert_false(judge(enter_a_mount_namespace).is_taken);
    assert_false(judge(change_groups).is_taken);
    assert_false(judge(drop_a_capability).is_taken);
    assert_false(judge(change_root).is_taken);
}

TEST(another_users_process_is_no_peer)
{
    if (geteuid() != 0)
        skip();
    assert_true(judge(stay).is_users);
    struct verdict verdict = judge(become_another_user);
    assert_false(verdict.is_users || verdict.is_taken);
}

/* With no_new_privs on both sides, /proc shows no difference between them. */
TEST(a_peer_in_a_landlock_domain_has_no_proof)
{
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_true(judge(stay).is_taken);
    assert_false(judge(enter_a_landlock_domain).is_taken);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_peer_in_the_same_context_is_taken),
        cmocka_unit_test(another_users_process_is_no_peer),
        cmocka_unit_test(a_peer_in_a_landlock_domain_has_no_proof),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
