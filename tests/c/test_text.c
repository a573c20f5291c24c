#include "testing.h"

#include "base/decode.h"
#include "base/text.h"
#include "model/capture.h"
#include "model/json.h"

TEST(malformed_utf8_is_found)
{
    assert_true(utf8_is_valid(slice_of("a\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF")));
    const char *wrong[] = {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\xFF"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(utf8_valid_length(slice_of(wrong[i])), 0);
}

TEST(any_bytes_become_a_json_string)
{
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        static const char alphabet[] = "\0\n\"\\a\x80\xA0\xBF\xC2\xE0\xED\xF0\xF4";
        char bytes[8];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = alphabet[next_random(&seed) % (sizeof alphabet - 1)];
        struct slice text = {bytes, next_random(&seed) % sizeof bytes};
        SCOPED_BUFFER struct buffer json = {0};
        json_write_string(&json, text);
        struct error error;
        SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&json), "it", &error);
        assert_non_null(document);
        assert_int_equal(slice_equals(json_text(yyjson_doc_get_root(document)), text), utf8_is_valid(text));
    }
}

/* Digests are taken of these bytes. The padding moves each across the end of a piece. */
TEST(a_json_string_is_always_spelt_alike)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer json = {0};
    SCOPED_BUFFER struct buffer expected = {0};
    for (int padding = 0; padding < 1100; padding++) {
        buffer_clear(&text), buffer_clear(&json), buffer_clear(&expected);
        buffer_format(&text, "%*s\b\f\x1B\n\\b/\"😀\xF0\x9F\x98€\x80\x7F", padding, "");
        buffer_format(&expected, "\"%*s\\u0008\\u000c\\u001b\\n\\\\b/\\\"😀\uFFFD€\uFFFD\x7F\"", padding, "");
        json_write_string(&json, buffer_slice(&text));
        assert_string_equal(json.data, expected.data);
    }
}

TEST(half_a_utf16_character_is_not_lost)
{
    const struct slice files[] = {{"\xFF\xFE"
                                   "a\0\x3D\xD8",
                                   6},
                                  {"\xFF\xFE"
                                   "a\0b",
                                   5},
                                  {"\xFE\xFF\xDC\0\0a", 6}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        SCOPED_BUFFER struct buffer text = {0};
        buffer_append(&text, files[i]);
        assert_true(decode_text(&text, &(struct error){0}));
        assert_false(utf8_is_valid(buffer_slice(&text)));
    }
}

/* However a stream is split and whatever the limit: bounded, in whole characters, and streamed as it is kept. */
TEST(a_capture_keeps_both_ends)
{
    uint64_t seed = 2;
    for (int round = 0; round < 3000; round++) {
        SCOPED_BUFFER struct buffer whole = {0};
        SCOPED_BUFFER struct buffer streamed = {0};
        for (uint64_t count = next_random(&seed) % 400; count; count--)
            buffer_append_text(&whole, (const char *[]){"a", "b", "é", "€", "😀"}[next_random(&seed) % 5]);
        struct capture capture = {.limit = next_random(&seed) % 600};
        for (struct slice rest = buffer_slice(&whole); rest.length;) {
            struct slice piece = slice_first(rest, next_random(&seed) % (round % 2 ? 7 : 900));
            buffer_append(&streamed, capture_add(&capture, piece));
            assert_true(utf8_is_valid(buffer_slice(&streamed)));
            rest = slice_after(rest, piece.length);
        }
        buffer_append(&streamed, capture_finish(&capture));

        struct slice kept = buffer_slice(&capture.text);
        size_t end = capture_is_cut(&capture) ? capture.limit / 4 - smaller(capture.limit / 4, 3) : whole.length;
        assert_true(slice_equals(kept, buffer_slice(&streamed)) && utf8_is_valid(kept) && kept.length <= capture.limit);
        assert_true(slice_equals(slice_first(kept, end), slice_first(buffer_slice(&whole), end)));
        assert_true(slice_equals(slice_last(kept, end), slice_last(buffer_slice(&whole), end)));
        capture_free(&capture);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(malformed_utf8_is_found),
        cmocka_unit_test(any_bytes_become_a_json_string),
        cmocka_unit_test(a_json_string_is_always_spelt_alike),
        cmocka_unit_test(half_a_utf16_character_is_not_lost),
        cmocka_unit_test(a_capture_keeps_both_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
