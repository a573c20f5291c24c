#include "testing.h"

#include <sys/socket.h>

#include "wire/channel.h"
#include "wire/init.h"

TEST(a_frame_is_whole_only_at_its_last_byte)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    report_write(&bytes, &(struct report){ENDING_EXITED, 3, 4, 5, 6, slice_of("why")});
    struct frame_reader reader = {.limit = 100};
    struct frame frame;
    for (size_t i = 0; i < bytes.length; i++) {
        assert_int_equal(frame_reader_next(&reader, &frame), FRAME_PARTIAL);
        buffer_append_byte(&reader.bytes, bytes.data[i]);
    }
    assert_int_equal(frame_reader_next(&reader, &frame), FRAME_WHOLE);

    struct report report;
    for (size_t length = 0; length < frame.rest.length; length++)
        assert_false(report_read(&(struct frame){frame.type, slice_first(frame.rest, length)}, &report));
    assert_true(report_read(&frame, &report));
    assert_true(report.exit_status == 3 && report.fuel == 6 && slice_is(report.detail, "why"));
    buffer_free(&reader.bytes);
}

static struct channel channel_after(struct slice sent, int *peer)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(write(ends[1], sent.data, sent.length), sent.length);
    *peer = ends[1];
    return channel_make(ends[0], 100);
}

TEST(a_claimed_length_is_refused_before_it_is_read)
{
    SCOPED_FD int peer = -1;
    struct channel channel = channel_after((struct slice){"\xFF\xFF\xFF\xFF\2\0\0\0", 8}, &peer);
    struct frame frame;
    assert_int_equal(channel_receive(&channel, (struct wait){clock_now() + 2 * SECOND, -1}, &frame), WAIT_FAILED);
    assert_int_equal(channel.failure, EMSGSIZE);
    channel_close(&channel);
}

TEST(half_a_frame_waits_only_until_the_deadline_or_the_end)
{
    int peer = -1;
    struct channel channel = channel_after((struct slice){"\5\0\0\0\2\0\0\0ab", 10}, &peer);
    struct frame frame;
    assert_int_equal(channel_receive(&channel, (struct wait){clock_now() + MILLISECOND, -1}, &frame), WAIT_DEADLINE);
    close(peer);
    assert_int_equal(channel_receive(&channel, WAIT_FOREVER, &frame), WAIT_FAILED);
    assert_int_equal(channel.failure, 0);
    channel_close(&channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_whole_only_at_its_last_byte),
        cmocka_unit_test(a_claimed_length_is_refused_before_it_is_read),
        cmocka_unit_test(half_a_frame_waits_only_until_the_deadline_or_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
