/* The init's account of which processes are parked. To have the kernel give an id out again would take as many
 * forks as it has ids, so the ids here are made up, and nothing is signalled. */
#include "testing.h"

#include "engine/process/zygote/init/copies.h"

/* A new process with that id is the active copy's: it must be woken, metered and killed with that. */
TEST(the_id_of_a_parked_process_that_has_died_is_parked_no_more)
{
    const pid_t ids[] = {7, 9, 11};
    struct meter meter = {0};
    struct copy parked = {.guest = 9};
    struct copies copies = {.meter = &meter, .parked = &parked};
    buffer_append(&parked.processes, (struct slice){(const char *)ids, sizeof ids});
    buffer_append(&copies.others, buffer_slice(&parked.processes));

    copies_note_death(&copies, 9);
    assert_int_equal(parked.guest, 0);
    /* The meter reads the first list, which is made again from the second at each change of copy. */
    const struct buffer *lists[] = {&copies.others, &parked.processes};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        meter.parked = buffer_slice(lists[list]);
        for (size_t i = 0; i < COUNT_OF(ids); i++)
            assert_int_equal(meter_is_parked(&meter, ids[i]), ids[i] != 9);
    }
    buffer_free(&parked.processes);
    buffer_free(&copies.others);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_id_of_a_parked_process_that_has_died_is_parked_no_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
