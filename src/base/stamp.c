#include "base/stamp.h"

#include <sys/stat.h>

#include "base/clock.h"

bool stamp_take(struct slice paths, uint64_t since, struct buffer *stamp)
{
    bool is_settled = true;
    while (slice_has(paths, '\0')) {
        struct stat status;
        if (stat(slice_split(&paths, '\0').data, &status) != 0)
            status = (struct stat){.st_size = errno};
        uint64_t changed = (uint64_t)status.st_ctim.tv_sec * SECOND + (uint64_t)status.st_ctim.tv_nsec;
        const uint64_t numbers[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size, changed};
        buffer_append(stamp, (struct slice){(const char *)numbers, sizeof numbers});
        is_settled &= add_saturating(changed, FILE_SETTLING_TIME) <= since;
    }
    return is_settled && !stamp->failed;
}

bool stamp_holds(struct slice paths, struct slice stamp)
{
    SCOPED_BUFFER struct buffer now = {0};
    return stamp_take(paths, NEVER, &now) && slice_equals(buffer_slice(&now), stamp);
}
