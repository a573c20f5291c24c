/* A request's `tests`: what each is given, and whether what came back is what it expects. */
#pragma once

#include "model/json.h"

#define MAX_TESTS 1000

struct test {
    bool has_standard_input;
    struct buffer standard_input;
    yyjson_val *arg_list; /* NULL if it has the request's own */
    struct buffer args;   /* JSON, or empty */

    bool expects_output;
    struct buffer output;
    yyjson_val *result; /* NULL if any will do */
};

#define SCOPED_TEST __attribute__((cleanup(test_free)))

/* Free the test whether or not this succeeds. */
MUST_CHECK bool test_read(struct test *test, yyjson_val *object, size_t index, struct error *error);
void test_free(struct test *test);

/* Reads each test of `list`, and finds the length of the longest output that one expects. */
MUST_CHECK bool tests_check(yyjson_val *list, uint64_t *longest_output, struct error *error);

/* Writes the id of the test that is this item of the list, as JSON. */
void test_write_id(struct buffer *out, yyjson_val *object, size_t index);

/* Blanks at the end of a line, and blank lines at the end, make no difference. */
bool test_accepts_output(const struct test *test, struct slice output);

/* `result` is a value as JSON, or empty for null. False if memory ran out. */
MUST_CHECK bool test_compare_result(const struct test *test, struct slice result, bool *is_equal);
