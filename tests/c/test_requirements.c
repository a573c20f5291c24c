#include "testing.h"

#include "model/request/requirements.h"

static bool normalise(const char *entries, struct buffer *out)
{
    struct error error = {0};
    SCOPED_JSON yyjson_doc *document = json_parse(slice_of(entries), "entries", &error);
    assert_non_null(document);
    bool accepted = requirements_normalise(yyjson_doc_get_root(document), out, &error);
    assert_int_equal(error.type, accepted ? ERROR_NONE : ERROR_INVALID_REQUEST);
    return accepted;
}

static bool normalise_one(struct slice entry, struct buffer *out)
{
    SCOPED_BUFFER struct buffer entries = {0};
    buffer_append_byte(&entries, '[');
    json_write_string(&entries, entry);
    buffer_append_byte(&entries, ']');
    return normalise(entries.data, out);
}

TEST(spellings_have_one_form)
{
    static const char *const cases[][2] = {
        {"[]", ""},
        {"[\"Pandas >= 2, <4\"]", "pandas<4,>=2"},
        {"[\"httpx[http2]==0.27.*\"]", "httpx[http2]==0.27.*"},
        {"[\"b\", \"A_.b\", \" B\\t\"]", "a-b b"},
        {"[\"a [ Y_z , x, x ] ( != 1.5 )\"]", "a[x,y-z]!=1.5"},
        {"[\"backports.lzma~=0.1\"]", "backports-lzma~=0.1"},
        {"[\"a==v1!2.0RC1.post2.dev3+cpu.1\"]", "a==v1!2.0rc1.post2.dev3+cpu.1"},
        {"[\"a>1.0-1\", \"b===1.0.beta\"]", "a>1.0-1 b===1.0.beta"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED_BUFFER struct buffer out = {0};
        assert_true(normalise(cases[i][0], &out));
        assert_string_equal(buffer_text(&out), cases[i][1]);
    }
}

TEST(anything_else_is_refused)
{
    const char *entries =
        "| |-e .|..|~|a/b|a\\b|a@b|git+ssh:a|a.whl|a.zip[x]|a.tar.gz==1|a==1+b.zip|a==1+b.zip,>1|a b|a,b|"
        "a>1,b|a>1 b|a>1,|a #b|a;b|${A}|a-|_a|a[|a[]|a[b c]|a[b][c]|a]|a=1|a==|a==b|a>=1.*|a~=1|"
        "a>1+b|a==1..2|a==1 2|a(|a==1 --hash=x|a\nb|\xC3\xA9";
    for (struct slice rest = slice_of(entries); rest.length;) {
        SCOPED_BUFFER struct buffer out = {0};
        struct slice entry = slice_split(&rest, '|');
        if (normalise_one(entry, &out))
            assert_string_equal(buffer_text(&out), "a refusal");
    }
    SCOPED_BUFFER struct buffer out = {0};
    assert_false(normalise("\"a\"", &out));
    assert_false(normalise("[\"a\\u0000\"]", &out));
}

TEST(whatever_is_accepted_is_one_plain_word)
{
    static const char *const pieces[] = {"a", "B",  "1", ".", "-", " ", "[", "]",
                                         ",", "==", ">", "*", "+", "(", ")", "/"};
    uint64_t seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < 200000; round++) {
        SCOPED_BUFFER struct buffer entry = {0};
        SCOPED_BUFFER struct buffer once = {0};
        SCOPED_BUFFER struct buffer twice = {0};
        for (uint64_t left = next_random(&seed) % 8; left; left--)
            buffer_append_text(&entry, pieces[next_random(&seed) % COUNT_OF(pieces)]);
        if (!normalise_one(buffer_slice(&entry), &once))
            continue;
        accepted++;
        assert_non_null(strchr("ab1", once.data[0]));
        assert_null(strpbrk(once.data, " /()"));
        assert_true(normalise_one(buffer_slice(&once), &twice));
        assert_string_equal(twice.data, once.data);
    }
    assert_true(accepted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_have_one_form),
        cmocka_unit_test(anything_else_is_refused),
        cmocka_unit_test(whatever_is_accepted_is_one_plain_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
