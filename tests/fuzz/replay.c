/* Gives a target each file of its corpus. One whose name starts with "bad-" must be refused, and any other taken, so
 * that no seed goes stale unseen. */
#include <stdio.h>

#include "base/file.h"
#include "base/listing.h"
#include "fuzzing.h"

int main(int count, char **arguments)
{
    CHECK(count == 2);
    SCOPED_LISTING DIR *names = listing_open(AT_FDCWD, arguments[1]);
    size_t sound = 0;
    for (const char *name = NULL; (name = listing_next(names));) {
        SCOPED_BUFFER struct buffer path = {0};
        SCOPED_BUFFER struct buffer input = {0};
        struct error error;
        fprintf(stderr, "%s\n", name);
        buffer_format(&path, "%s/%s", arguments[1], name);
        CHECK(file_read(buffer_text(&path), MEGABYTE, -1, &input, &error) && input.length);
        /* With no room after it, so that ASan sees a read past the end. */
        SCOPED_FREE char *exact = malloc(input.length);
        CHECK(exact);
        memcpy(exact, input.data, input.length);
        bool is_taken = fuzz_take((struct slice){exact, input.length});
        CHECK(is_taken != slice_starts(slice_of(name), "bad-"));
        sound += is_taken;
    }
    CHECK(sound);
    return 0;
}
