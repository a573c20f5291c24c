/* Both ends of the multiplexer, joined by a socket pair and served in turn; and a live machine's CPU budget. */
#include <poll.h>
#include <sys/socket.h>

#include "engine/vm/cpu_budget.h"
#include "testing.h"
#include "wire/multiplexer.h"

#define PIECE (32 * KILOBYTE)

static struct multiplexer host;
static struct multiplexer machine;
static int accepted;

static int accept_stream(void *context, const struct stream_header *header)
{
    int ends[2] = {-1, -1};
    (void)context;
    if (header->operation)
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    accepted = ends[1];
    return ends[0];
}

static int set_up(void **state)
{
    int ends[2];
    (void)state;
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 ||
           !multiplexer_start(&host, ends[0], (struct multiplexer_hooks){.connect = accept_stream}) ||
           !multiplexer_start(&machine, ends[1],
                              (struct multiplexer_hooks){.connect = accept_stream, .is_machine = true});
}

static int tear_down(void **state)
{
    (void)state;
    multiplexer_close(&host);
    multiplexer_close(&machine);
    return 0;
}

/* Serves each end only when it says that it is due, until neither does. */
static void settle(void)
{
    for (struct pollfd due[] = {{host.events, POLLIN}, {machine.events, POLLIN}}; poll(due, 2, 0) > 0;) {
        assert_true(!due[0].revents || multiplexer_serve(&host));
        assert_true(!due[1].revents || multiplexer_serve(&machine));
    }
}

/* The supervisor's end, and then the init's. */
static void open_pair(int ends[2])
{
    ends[0] = multiplexer_open(&host, &(struct stream_header){STREAM_PORT, 1}, 0);
    settle();
    ends[1] = accepted;
    if (ends[0] < 0 || ends[1] < 0)
        abort();
}

static char byte_at(size_t place)
{
    return (char)(place % 251);
}

/* Writes until nothing more is taken, and returns how much that was. */
static size_t fill(int socket)
{
    char bytes[PIECE];
    size_t total = 0;
    for (ssize_t count = 1; count > 0; total += count > 0 ? (size_t)count : 0) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = byte_at(total + i);
        settle();
        count = send(socket, bytes, sizeof bytes, MSG_DONTWAIT);
    }
    return total;
}

/* Reads to the end of file. */
static size_t drain(int socket)
{
    char bytes[PIECE];
    for (size_t total = 0;;) {
        settle();
        ssize_t count = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            return total;
        assert_true(count > 0);
        for (ssize_t i = 0; i < count; i++)
            assert_true(bytes[i] == byte_at(total++));
    }
}

TEST(a_stream_that_nobody_reads_holds_little_and_holds_up_no_other)
{
    int stuck[2];
    int other[2];
    open_pair(stuck);
    open_pair(other);
    assert_in_range(fill(stuck[0]), PIECE, 2 * MULTIPLEXER_CREDIT);
    assert_in_range(fill(stuck[1]), PIECE, 2 * MULTIPLEXER_CREDIT);
    for (int side = 0; side < 2; side++) {
        size_t size = fill(other[side]);
        shutdown(other[side], SHUT_WR);
        assert_int_equal(drain(other[!side]), size);
    }
    for (int side = 0; side < 2; side++)
        assert_int_equal(close(stuck[side]) | close(other[side]), 0);
    settle();
    assert_int_equal(host.count + machine.count, 0);
}

TEST(a_close_stops_the_writer_at_once_and_loses_nothing)
{
    for (int side = 0; side < 2; side++) {
        int ends[2];
        open_pair(ends);
        size_t size = fill(ends[side]);
        fill(ends[!side]);
        close(ends[side]);
        settle();
        assert_int_equal(send(ends[!side], "x", 1, MSG_DONTWAIT | MSG_NOSIGNAL), -1);
        assert_int_equal(errno, EPIPE);
        assert_int_equal(drain(ends[!side]), size);
        close(ends[!side]);
        settle();
        assert_int_equal(host.count + machine.count, 0);
    }
}

TEST(credit_is_renewed_however_the_bytes_are_cut)
{
    static char bytes[3 * PIECE];
    uint64_t seed = 1;
    int ends[2];
    open_pair(ends);
    for (size_t sent = 0, heard = 0; heard < 20 * MULTIPLEXER_CREDIT;) {
        size_t size = 1 + next_random(&seed) % sizeof bytes;
        for (size_t i = 0; i < size; i++)
            bytes[i] = byte_at(sent + i);
        ssize_t count = send(ends[1], bytes, size, MSG_DONTWAIT);
        sent += count > 0 ? (size_t)count : 0;
        settle();
        count = recv(ends[0], bytes, 1 + next_random(&seed) % PIECE, MSG_DONTWAIT);
        assert_true(count > 0 && bytes[0] == byte_at(heard));
        heard += (size_t)count;
    }
    assert_int_equal(close(ends[0]) | close(ends[1]), 0);
}

TEST(a_stream_that_is_refused_ends_and_gives_back_its_number)
{
    for (int i = 0; i <= MULTIPLEXER_MAX_STREAMS; i++) {
        SCOPED_FD int refused = multiplexer_open(&host, &(struct stream_header){STREAM_FILE, 0}, 0);
        assert_int_equal(send(refused, "x", 1, MSG_NOSIGNAL), 1);
        assert_int_equal(drain(refused), 0);
    }
}

TEST(a_machine_opens_streams_of_its_own_up_to_their_bound)
{
    SCOPED_FD int other = multiplexer_open(&host, &(struct stream_header){STREAM_FILE, 0}, 0);
    SCOPED_FD int inside = multiplexer_open(&machine, &(struct stream_header){STREAM_NETWORK, 1}, 0);
    assert_true(other >= 0 && multiplexer_serve(&machine) && multiplexer_serve(&host) && accepted >= 0);
    SCOPED_FD int outside = accepted;
    size_t size = fill(inside);
    shutdown(inside, SHUT_WR);
    assert_int_equal(drain(outside), size);
    for (int i = 1; i < MULTIPLEXER_MAX_INBOUND; i++) {
        assert_int_equal(close(multiplexer_open(&machine, &(struct stream_header){STREAM_NETWORK}, 0)), 0);
        assert_true(multiplexer_serve(&machine));
    }
    assert_int_equal(multiplexer_open(&machine, &(struct stream_header){STREAM_NETWORK}, 0), -1);
    assert_int_equal(errno, EMFILE);
}

TEST(a_machine_cannot_open_a_number_of_the_supervisors)
{
    machine.hooks.is_machine = false;
    SCOPED_FD int inside = multiplexer_open(&machine, &(struct stream_header){STREAM_NETWORK}, 0);
    assert_true(inside >= 0 && multiplexer_serve(&machine));
    assert_false(multiplexer_serve(&host));
    assert_int_equal(errno, EPROTO);
}

TEST(a_number_may_be_used_again_straight_after_its_close)
{
    int ends[2];
    open_pair(ends);
    close(ends[1]);
    assert_true(multiplexer_serve(&machine) && multiplexer_serve(&host));
    assert_int_equal(host.count, 0);
    SCOPED_FD int again = multiplexer_open(&host, &(struct stream_header){STREAM_PORT, 2}, 0);
    assert_true(multiplexer_serve(&host) && multiplexer_serve(&machine));
    assert_int_equal(machine.count, 1);
    assert_int_equal(close(ends[0]) | close(accepted), 0);
}

TEST(a_machine_that_never_answers_a_close_runs_out_of_numbers)
{
    for (int i = 0; i < MULTIPLEXER_MAX_STREAMS; i++) {
        assert_int_equal(close(multiplexer_open(&host, &(struct stream_header){STREAM_FILE}, 0)), 0);
        assert_true(multiplexer_serve(&host));
    }
    assert_int_equal(multiplexer_open(&host, &(struct stream_header){STREAM_FILE}, 0), -1);
    assert_int_equal(errno, EMFILE);
}

TEST(data_beyond_the_credit_is_refused)
{
    SCOPED_BUFFER struct buffer frame = {0};
    SCOPED_FD int unread = multiplexer_open(&host, &(struct stream_header){STREAM_FILE}, 0);
    static const char data[PIECE];
    size_t mark = frame_begin(&frame, FRAME_MUX_DATA);
    frame_put_number(&frame, 0);
    buffer_append(&frame, (struct slice){data, sizeof data});
    frame_end(&frame, mark);
    size_t sent = 0;
    for (; sent < 4 * MULTIPLEXER_CREDIT && multiplexer_serve(&host); sent += PIECE)
        assert_int_equal(write(machine.trunk, frame.data, frame.length), frame.length);
    assert_int_equal(errno, EPROTO);
    assert_in_range(sent, MULTIPLEXER_CREDIT, 2 * MULTIPLEXER_CREDIT);
}

/* The machine uses its processor flat out. */
static void burn(struct cpu_budget *budget, uint64_t seconds)
{
    for (uint64_t i = 0; i < seconds; i++)
        cpu_budget_count(budget, budget->counted_cpu + SECOND, budget->counted_at + SECOND);
}

static struct cpu_budget opened(uint64_t total_seconds)
{
    struct cpu_budget budget = cpu_budget_make(total_seconds * SECOND, false, 0, 0);
    cpu_budget_end_call(&budget);
    return budget;
}

TEST(a_frozen_machine_has_only_its_upkeep_whatever_was_granted_before)
{
    struct cpu_budget budget = opened(600);
    uint64_t grant = cpu_budget_grant_for(&(struct stream_header){STREAM_PROCESS, .cpu = 30 * SECOND});
    cpu_budget_open(&budget, grant);
    burn(&budget, 30);
    cpu_budget_close(&budget, grant);
    burn(&budget, 4);
    assert_false(budget.is_overdrawn);
    burn(&budget, 2);
    assert_true(budget.is_overdrawn);
}

TEST(an_awake_machine_is_told_before_it_is_killed)
{
    struct cpu_budget budget = opened(60);
    cpu_budget_open(&budget, cpu_budget_grant_for(&(struct stream_header){STREAM_PROCESS}));
    burn(&budget, 60);
    assert_false(budget.is_spent);
    burn(&budget, 16);
    assert_true(budget.is_spent && !budget.is_overdrawn);
    burn(&budget, 6);
    assert_true(budget.is_overdrawn);
}

TEST(a_call_pays_for_a_busy_neighbour_only_once_every_budget_is_spent)
{
    struct cpu_budget budget = opened(60);
    cpu_budget_begin_call(&budget, SECOND);
    burn(&budget, 1);
    assert_int_equal(budget.call_clock, SECOND);
    cpu_budget_open(&budget, 0);
    burn(&budget, 60);
    assert_int_equal(budget.call_clock, SECOND);
    burn(&budget, 30);
    assert_true(budget.call_clock > 5 * SECOND && !budget.is_overdrawn);
}

#define JOINED(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOINED(a_stream_that_nobody_reads_holds_little_and_holds_up_no_other),
        JOINED(a_close_stops_the_writer_at_once_and_loses_nothing),
        JOINED(credit_is_renewed_however_the_bytes_are_cut),
        JOINED(a_stream_that_is_refused_ends_and_gives_back_its_number),
        JOINED(a_machine_opens_streams_of_its_own_up_to_their_bound),
        JOINED(a_machine_cannot_open_a_number_of_the_supervisors),
        JOINED(a_number_may_be_used_again_straight_after_its_close),
        JOINED(a_machine_that_never_answers_a_close_runs_out_of_numbers),
        JOINED(data_beyond_the_credit_is_refused),
        cmocka_unit_test(a_frozen_machine_has_only_its_upkeep_whatever_was_granted_before),
        cmocka_unit_test(an_awake_machine_is_told_before_it_is_killed),
        cmocka_unit_test(a_call_pays_for_a_busy_neighbour_only_once_every_budget_is_spent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
