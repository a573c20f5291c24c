#include "engine/process/nursery/growth.h"

#include <sys/vfs.h>

#include "engine/process/nursery/folder.h"

static uint64_t space_used(int folder)
{
    struct statfs space;
    if (fstatfs(folder, &space) != 0)
        return 0;
    return (space.f_blocks - space.f_bfree) * (uint64_t)space.f_bsize + (space.f_files - space.f_ffree) * ENTRY_CHARGE;
}

void growth_watch(struct growth *growth, int folder)
{
    /* The clock that files are stamped by. */
    clock_gettime(CLOCK_REALTIME_COARSE, &growth->since);
    growth->places[growth->count].folder = folder;
    growth->places[growth->count++].used = space_used(folder);
}

bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit)
{
    uint64_t grown = 0;
    uint64_t changed = 0;
    for (size_t i = 0; i < growth->count; i++) {
        uint64_t used = space_used(growth->places[i].folder);
        grown += used - smaller(used, growth->places[i].used);
    }
    growth->excused = smaller(growth->excused, grown);
    if (grown - growth->excused <= limit)
        return false;
    for (size_t i = 0; i < growth->count; i++)
        changed += folder_measure(growth->places[i].folder, growth->since, limit);
    changed = larger(changed, meter_unnamed_writes(meter));
    growth->excused = grown - smaller(grown, changed);
    return changed > limit;
}
