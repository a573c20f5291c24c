#include "engine/process/zygote/init/growth.h"

#include <fcntl.h>
#include <sys/vfs.h>

#include "engine/process/zygote/folder.h"

/* What a name counts for, besides its contents. */
#define ENTRY_CHARGE 300
/* The entries of one folder that are looked at before the code starts: a millisecond or two. */
#define MOST_SURVEYED 1000

struct known_file {
    uint64_t device;
    uint64_t inode;
};

struct survey {
    struct growth *growth;
    size_t count;
    bool is_deep; /* the top has been done */
};

struct measure {
    const struct growth *growth;
    uint64_t most;
    uint64_t changed; /* the space of what has changed since the start */
    uint64_t kept;    /* of what has not, as far as that was known at first or has been made since */
};

static uint64_t space_used(int folder)
{
    struct statfs space;
    if (fstatfs(folder, &space) != 0)
        return 0;
    return (space.f_blocks - space.f_bfree) * (uint64_t)space.f_bsize + (space.f_files - space.f_ffree) * ENTRY_CHARGE;
}

static uint64_t space_of(const struct stat *status)
{
    return (uint64_t)status->st_blocks * 512 + ENTRY_CHARGE;
}

static uint64_t beyond(uint64_t size, uint64_t other)
{
    return size - smaller(size, other);
}

static int compare_known(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct known_file));
}

static size_t known_count(const struct growth *growth)
{
    return growth->known.length / sizeof(struct known_file);
}

/* The top comes first, and hidden folders never, so that a large .git does not use up the survey. */
static bool note_file(void *context, struct folder_entry *entry)
{
    struct survey *survey = context;
    struct growth *growth = survey->growth;
    entry->is_skipped = !survey->is_deep || entry->name[0] == '.' || strcmp(entry->name, "node_modules") == 0;
    if (survey->is_deep && !slice_has(entry->path, '/'))
        return true;
    /* Removing one of several names frees nothing. */
    if (S_ISREG(entry->status.st_mode) && entry->status.st_nlink == 1) {
        struct known_file file = {entry->status.st_dev, entry->status.st_ino};
        buffer_append(&growth->known, (struct slice){(const char *)&file, sizeof file});
        growth->known_size += growth->known.failed ? 0 : space_of(&entry->status);
    }
    return ++survey->count < MOST_SURVEYED;
}

void growth_watch(struct growth *growth, int folder)
{
    /* The clock that files are stamped by. */
    if (growth->count == 0)
        clock_gettime(CLOCK_REALTIME_COARSE, &growth->surveyed);
    growth->since = growth->surveyed;
    struct survey survey = {growth};
    survey.is_deep = folder_walk(folder, note_file, &survey);
    if (survey.is_deep)
        (void)folder_walk(folder, note_file, &survey);
    if (known_count(growth))
        qsort(growth->known.data, known_count(growth), sizeof(struct known_file), compare_known);
    growth->places[growth->count].folder = folder;
    growth->places[growth->count++].used = space_used(folder);
}

void growth_restart(struct growth *growth)
{
    clock_gettime(CLOCK_REALTIME_COARSE, &growth->since);
    growth->excused = 0;
    for (size_t i = 0; i < growth->count; i++)
        growth->places[i].used = space_used(growth->places[i].folder);
}

static bool is_known(const struct growth *growth, const struct stat *status)
{
    struct known_file file = {status->st_dev, status->st_ino};
    return known_count(growth) && bsearch(&file, growth->known.data, known_count(growth), sizeof file, compare_known);
}

static bool count_entry(void *context, struct folder_entry *entry)
{
    struct measure *measure = context;
    const struct stat *status = &entry->status;
    bool has_changed = !time_is_before(status->st_ctim, measure->growth->since);
    if (has_changed)
        measure->changed += space_of(status);
    else if (!time_is_before(status->st_ctim, measure->growth->surveyed) || is_known(measure->growth, status))
        measure->kept += space_of(status);
    /* A new folder that cannot be looked into could hide anything. */
    return measure->changed <= measure->most && !entry->is_too_deep &&
           (!has_changed || !S_ISDIR(status->st_mode) ||
            faccessat(entry->at, entry->name, R_OK | X_OK, AT_EACCESS) == 0 || errno != EACCES);
}

uint64_t growth_measure(const struct growth *growth, const struct meter *meter, uint64_t limit)
{
    struct measure measure = {growth, add_saturating(limit, growth->known_size)};
    for (size_t i = 0; i < growth->count; i++)
        if (!folder_walk(growth->places[i].folder, count_entry, &measure))
            return limit + 1;
    struct unnamed_files unnamed = meter_unnamed_files(meter);
    uint64_t freed = beyond(growth->known_size, measure.kept);
    return beyond(larger(add_saturating(measure.changed, unnamed.held), unnamed.hidden), freed);
}

bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit)
{
    uint64_t grown = 0;
    for (size_t i = 0; i < growth->count; i++)
        grown += beyond(space_used(growth->places[i].folder), growth->places[i].used);
    growth->excused = smaller(growth->excused, grown);
    if (grown - growth->excused <= limit)
        return false;
    uint64_t added = growth_measure(growth, meter, limit);
    growth->excused = beyond(grown, added);
    return added > limit;
}
