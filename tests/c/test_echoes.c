#include "testing.h"

#include "model/secrets/echoes.h"

/* It is longer than a word of the masks, and starts as "\n" ends. */
#define SECRET "npm_0123456789 \\n%41&amp;\xC3\xA9\xF0\x9F\x94\x91+abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static void make(struct needles *needles, const char *secret)
{
    static struct policy policy = {.secret_count = 1};
    policy.secrets[0].value = (struct buffer){.data = (char *)secret, .length = strlen(secret)};
    needles_make(needles, &policy);
}

static void repeat(struct buffer *text, const char *piece, size_t count)
{
    while (count--)
        buffer_append_text(text, piece);
}

/* Only at a start does the work depend on the secret. */
TEST(a_guess_at_part_of_a_secret_is_no_start)
{
    SCOPED_NEEDLES struct needles needles;
    make(&needles, SECRET);
    for (size_t length = 0; length <= strlen(SECRET); length++) {
        SCOPED_BUFFER struct buffer text = {0};
        SCOPED_BUFFER struct buffer starts = {0};
        buffer_append(&text, (struct slice){SECRET, length});
        buffer_append_text(&text, "\n   ");
        needles_find_starts(&needles, buffer_slice(&text), &starts);
        assert_int_equal(starts.length > 0, length == strlen(SECRET));
    }
}

TEST(the_starts_are_where_a_needle_matches)
{
    static const char *const pieces[] = {"n", "\\", "\\n", "%6E",     "\n",       " ",      "+",
                                         "%", "&",  "%25", "\\u00e9", "\xC3\xA9", "%C3%A9", "&amp;"};
    static const char *const secrets[] = {"n n", "\\n", "%\xC3\xA9", "+&", "\xC3\xA9n"};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        SCOPED_NEEDLES struct needles needles;
        SCOPED_BUFFER struct buffer text = {0};
        SCOPED_BUFFER struct buffer starts = {0};
        SCOPED_BUFFER struct buffer wanted = {0};
        struct slice placeholder = {0};
        make(&needles, secrets[i]);
        while (text.length < 30000)
            buffer_append_text(&text, pieces[next_random(&seed) % COUNT_OF(pieces)]);
        for (size_t at = text.length; at--;)
            if (needles_match(&needles, slice_after(buffer_slice(&text), at), &placeholder))
                buffer_append(&wanted, (struct slice){(char *)&at, sizeof at});
        needles_find_starts(&needles, buffer_slice(&text), &starts);
        assert_true(wanted.length && slice_equals(buffer_slice(&starts), buffer_slice(&wanted)));
    }
}

/* Were each n followed to the end, this would take hours. */
TEST(a_long_row_of_line_breaks_is_not_read_again_and_again)
{
    SCOPED_NEEDLES struct needles needles;
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_ECHOES struct echoes echoes = {0};
    make(&needles, "npm_0123456789");
    repeat(&text, "\\n", 500000);
    buffer_append_text(&text, "pm_0123456789");
    assert_true(echoes_find(&echoes, &needles, buffer_slice(&text)));
    assert_int_equal(echoes.list.length, sizeof(struct echo));
    EACH_ECHO (&echoes)
        assert_int_equal(echo->end, text.length);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guess_at_part_of_a_secret_is_no_start),
        cmocka_unit_test(the_starts_are_where_a_needle_matches),
        cmocka_unit_test(a_long_row_of_line_breaks_is_not_read_again_and_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
