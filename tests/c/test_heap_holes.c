/* A Python may be linked with another allocator, whose blocks all lie below the end of glibc's heap. */
#include "testing.h"

#include "base/scope.h"
#include "engine/process/zygote/heap_holes.h"

static volatile bool is_foreign;
static volatile size_t allocated;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
    static char block[1];
    if (!is_foreign)
        return __real_malloc(size);
    allocated += size;
    return allocated < GIGABYTE ? block : NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming) */

TEST(filling_ends_under_another_allocator)
{
    is_foreign = true;
    heap_holes_fill_malloc();
    is_foreign = false;
    assert_in_range(allocated, 1, 64 * MEGABYTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(filling_ends_under_another_allocator)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
