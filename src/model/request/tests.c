#include "model/request/tests.h"

#include "base/text.h"
#include "model/canonical.h"
#include "model/value.h"
#include "wire/protocol.h"

#define KEYS "id stdin args expect_stdout expect_result"
#define MAX_ID_LENGTH 256

static bool check_keys(yyjson_val *object, struct error *error)
{
    if (!yyjson_is_obj(object))
        return fail(error, ERROR_INVALID_REQUEST, "it must be an object, such as {\"expect_stdout\": \"42\"}");
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *member = NULL; (member = yyjson_obj_iter_next(&members));) {
        struct slice key = json_text(member);
        struct slice nearest = text_nearest(key, KEYS);
        if (!slice_equals(key, nearest))
            return fail(error, ERROR_INVALID_REQUEST, "unknown field \"%.*s\"; the nearest is \"%.*s\"", SHOWN(key),
                        SHOWN(nearest));
        if (yyjson_obj_getn(object, key.data, key.length) != yyjson_obj_iter_get_val(member))
            return fail(error, ERROR_INVALID_REQUEST, "the field \"%.*s\" is given twice", SHOWN(key));
    }
    return true;
}

static yyjson_val *given(yyjson_val *object, const char *key)
{
    yyjson_val *value = yyjson_obj_get(object, key);
    return yyjson_is_null(value) ? NULL : value;
}

static bool read_bytes(yyjson_val *object, const char *key, bool *is_given, struct buffer *bytes, struct error *error)
{
    yyjson_val *value = given(object, key);
    *is_given = value;
    if (value && !value_read_bytes(value, bytes))
        return fail(error, ERROR_INVALID_REQUEST, "%s must be text or tagged bytes", key);
    if (bytes->length > MAX_FILES_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "%s is larger than the limit of 256 MB", key);
    return !bytes->failed || fail_no_memory(error);
}

bool test_read(struct test *test, yyjson_val *object, size_t index, struct error *error)
{
    *test = (struct test){.arg_list = given(object, "args"), .result = yyjson_obj_get(object, "expect_result")};
    yyjson_val *id = given(object, "id");
    SCOPED_BUFFER struct buffer result = {0};
    if (yyjson_is_ctn(id) || json_word(id).length > MAX_ID_LENGTH)
        fail(error, ERROR_INVALID_REQUEST, "id must be a string, a number or a boolean, of up to %d bytes",
             MAX_ID_LENGTH);
    else if (test->arg_list && !yyjson_is_arr(test->arg_list))
        fail(error, ERROR_INVALID_REQUEST, "args must be an array");
    else if (check_keys(object, error) &&
             read_bytes(object, "stdin", &test->has_standard_input, &test->standard_input, error) &&
             read_bytes(object, "expect_stdout", &test->expects_output, &test->output, error) &&
             (!yyjson_arr_size(test->arg_list) ||
              value_copy(test->arg_list, "args", &test->args, error) == VALUE_SOUND) &&
             (!test->result || value_copy(test->result, "expect_result", &result, error) == VALUE_SOUND))
        return true;
    struct error cause = *error;
    fail(error, cause.type, "tests[%zu]: %.450s", index, cause.message);
    return with_hint(error, "%s", cause.hint);
}

void test_free(struct test *test)
{
    buffer_free(&test->standard_input);
    buffer_free(&test->args);
    buffer_free(&test->output);
}

bool tests_check(yyjson_val *list, uint64_t *longest_output, struct error *error)
{
    /* With none, any program would pass them all. */
    if (yyjson_arr_size(list) == 0 || yyjson_arr_size(list) > MAX_TESTS) {
        fail(error, ERROR_INVALID_REQUEST, "tests must be an array of 1 to %d tests", MAX_TESTS);
        return with_hint(error, yyjson_arr_size(list) ? "split them among several requests"
                                                      : "write [{\"stdin\": \"6 7\", \"expect_stdout\": \"42\"}]");
    }
    yyjson_arr_iter items = yyjson_arr_iter_with(list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        SCOPED_TEST struct test test;
        if (!test_read(&test, item, items.idx - 1, error))
            return false;
        *longest_output = larger(*longest_output, test.output.length);
    }
    return true;
}

void test_write_id(struct buffer *out, yyjson_val *object, size_t index)
{
    if (given(object, "id"))
        json_write_value(out, given(object, "id"));
    else
        buffer_append_number(out, index);
}

static struct slice trim_end(struct slice text)
{
    while (text.length && is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

bool test_accepts_output(const struct test *test, struct slice output)
{
    struct slice expected = trim_end(buffer_slice(&test->output));
    output = trim_end(output);
    while (expected.length && output.length)
        if (!slice_equals(trim_end(slice_split(&expected, '\n')), trim_end(slice_split(&output, '\n'))))
            return false;
    return expected.length == 0 && output.length == 0;
}

bool test_compare_result(const struct test *test, struct slice result, bool *is_equal)
{
    struct error error;
    SCOPED_JSON yyjson_doc *document = json_parse(result.length ? result : slice_of("null"), "the result", &error);
    SCOPED_BUFFER struct buffer expected = {0};
    SCOPED_BUFFER struct buffer actual = {0};
    if (!document)
        return false;
    canonical_write(&expected, test->result);
    canonical_write(&actual, yyjson_doc_get_root(document));
    *is_equal = slice_equals(buffer_slice(&expected), buffer_slice(&actual));
    return !expected.failed && !actual.failed;
}
