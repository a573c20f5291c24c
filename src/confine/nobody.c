#include "confine/nobody.h"

#include "base/file.h"

bool nobody_list_ids(const char *path, struct buffer *map)
{
    SCOPED_BUFFER struct buffer text = {0};
    struct error ignored;
    bool has_nobody = false;
    char *at = file_read(path, MEGABYTE, -1, &text, &ignored) ? text.data : NULL;
    while (at && *at && at[1]) {
        unsigned long first = strtoul(at, &at, 10);
        (void)strtoul(at, &at, 10);
        unsigned long count = strtoul(at, &at, 10);
        buffer_format(map, "%lu %lu %lu\n", first, first, count);
        has_nobody |= first <= NOBODY && NOBODY - first < count;
    }
    return has_nobody && !map->failed;
}

bool nobody_is_available(void)
{
    SCOPED_BUFFER struct buffer map = {0};
    return geteuid() == 0 && nobody_list_ids("/proc/self/uid_map", &map) && nobody_list_ids("/proc/self/gid_map", &map);
}
