#include "engine/process/zygote/init/growth.h"

#include <fcntl.h>
#include <sys/vfs.h>

#include "engine/process/zygote/folder.h"

/* What a name counts for, besides its contents. */
#define ENTRY_CHARGE 300
/* The entries of one folder that are looked at before the code starts: a millisecond or two. */
#define MOST_SURVEYED 1000
#define MOST_WEIGHED_IF_LIVE 10000
#define MOST_PAUSES 16384
/* On top of an excess: what a call may add on its way to removing that. */
#define LEEWAY (64 * KILOBYTE)

struct known_file {
    uint64_t device;
    uint64_t inode;
};

struct pause {
    struct moment start;
    struct moment end;
    uint64_t grown;
};

struct survey {
    struct growth *growth;
    size_t count;
    bool is_deep; /* the top has been done */
};

struct weight {
    size_t entries_left;
    uint64_t space;
};

struct measure {
    const struct growth *growth;
    uint64_t most;
    bool is_least;    /* a file's space is shared among its names, and what cannot be seen counts for nothing */
    uint64_t changed; /* the space of what has changed since the start */
    uint64_t kept;    /* of what has not, as far as that was known at first */
    struct buffer pauses;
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

static bool weigh_entry(void *context, struct folder_entry *entry)
{
    struct weight *weight = context;
    weight->space += space_of(&entry->status);
    return --weight->entries_left && !entry->is_too_deep;
}

void growth_watch(struct growth *growth, int folder, bool is_live)
{
    /* The clock that files are stamped by. */
    if (growth->count == 0)
        growth->since = clock_read(CLOCK_REALTIME_COARSE);
    struct survey survey = {growth};
    survey.is_deep = folder_walk(folder, note_file, &survey);
    if (survey.is_deep)
        (void)folder_walk(folder, note_file, &survey);
    if (known_count(growth))
        qsort(growth->known.data, known_count(growth), sizeof(struct known_file), compare_known);
    struct weight weight = {is_live ? MOST_WEIGHED_IF_LIVE : MOST_SURVEYED};
    bool is_weighed = survey.count < weight.entries_left && folder_walk(folder, weigh_entry, &weight);
    growth->removable = add_saturating(growth->removable, is_weighed ? weight.space : UINT64_MAX);
    growth->places[growth->count].folder = folder;
    growth->places[growth->count].used = growth->places[growth->count].used_at_sample = space_used(folder);
    growth->count++;
}

static struct moment moment_now(void)
{
    uint64_t coarse = clock_read(CLOCK_REALTIME_COARSE);
    return (struct moment){coarse, clock_read(CLOCK_REALTIME)};
}

void growth_pause(struct growth *growth)
{
    if (growth->is_paused)
        return;
    growth->is_paused = true;
    growth->paused = moment_now();
    for (size_t i = 0; i < growth->count; i++)
        growth->places[i].used_at_pause = space_used(growth->places[i].folder);
}

void growth_cancel_pause(struct growth *growth)
{
    growth->is_paused = false;
}

void growth_resume(struct growth *growth)
{
    if (!growth->is_paused)
        return;
    struct pause pause = {growth->paused, moment_now()};
    bool has_changed = false;
    growth->is_paused = false;
    for (size_t i = 0; i < growth->count; i++) {
        uint64_t used = space_used(growth->places[i].folder);
        uint64_t before = growth->places[i].used_at_pause;
        has_changed |= used != before;
        pause.grown += beyond(used, before);
        growth->places[i].used = beyond(used, beyond(before, growth->places[i].used));
    }
    growth->removable = add_saturating(growth->removable, pause.grown);
    if (growth->pauses.length >= MOST_PAUSES * sizeof pause)
        buffer_drop_front(&growth->pauses, MOST_PAUSES / 2 * sizeof pause);
    if (has_changed)
        buffer_append(&growth->pauses, (struct slice){(const char *)&pause, sizeof pause});
}

/* A time near either end of a pause could be the guest's, so such files pass only as far as that pause saw growth. */
static bool was_changed_in_pause(struct measure *measure, uint64_t time, uint64_t space)
{
    struct pause *pauses = (struct pause *)measure->pauses.data;
    size_t count = measure->pauses.length / sizeof *pauses;
    size_t first = 0;
    for (size_t last = count; first < last;) {
        size_t middle = first + (last - first) / 2;
        if (pauses[middle].end.fine < time)
            first = middle + 1;
        else
            last = middle;
    }
    for (size_t i = first; i < count && pauses[i].start.coarse <= time; i++) {
        if ((pauses[i].start.fine < time && time < pauses[i].end.coarse) ||
            space <= pauses[i].grown + pauses[i].grown / 8) {
            pauses[i].grown = beyond(pauses[i].grown, space);
            return true;
        }
    }
    return false;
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
    uint64_t time = (uint64_t)status->st_ctim.tv_sec * SECOND + (uint64_t)status->st_ctim.tv_nsec;
    bool has_changed = time >= measure->growth->since && !was_changed_in_pause(measure, time, space_of(status));
    if (has_changed)
        measure->changed +=
            space_of(status) / (measure->is_least && S_ISREG(status->st_mode) ? larger(status->st_nlink, 1) : 1);
    else if (is_known(measure->growth, status))
        measure->kept += space_of(status);
    if (measure->is_least)
        return measure->changed <= measure->most;
    /* A new folder that cannot be looked into could hide anything. */
    return measure->changed <= measure->most && !entry->is_too_deep &&
           (!has_changed || !S_ISDIR(status->st_mode) ||
            faccessat(entry->at, entry->name, R_OK | X_OK, AT_EACCESS) == 0 || errno != EACCES);
}

/* False if the count was cut short. */
static bool count_entries(struct measure *measure)
{
    const struct growth *growth = measure->growth;
    bool is_whole = true;
    buffer_append(&measure->pauses, buffer_slice(&growth->pauses));
    for (size_t i = 0; is_whole && i < growth->count; i++)
        is_whole = folder_walk(growth->places[i].folder, count_entry, measure);
    buffer_free(&measure->pauses);
    return is_whole;
}

static uint64_t measure_all(const struct growth *growth, const struct meter *meter, uint64_t limit, bool *is_partial)
{
    struct measure measure = {growth, add_saturating(limit, growth->known_size)};
    if (!count_entries(&measure))
        return limit + 1;
    struct unnamed_files unnamed = meter_unnamed_files(meter);
    uint64_t freed = beyond(growth->known_size, measure.kept);
    *is_partial = unnamed.is_partial;
    return beyond(larger(add_saturating(measure.changed, unnamed.held), unnamed.hidden), freed);
}

uint64_t growth_measure(const struct growth *growth, const struct meter *meter, uint64_t limit)
{
    return measure_all(growth, meter, limit, &(bool){false});
}

uint64_t growth_estimate(const struct growth *growth)
{
    uint64_t grown = 0;
    for (size_t i = 0; i < growth->count; i++)
        grown += beyond(space_used(growth->places[i].folder), growth->places[i].used);
    return grown;
}

/* It is counted again once the file systems have changed enough, either way, for it to be over `limit`. */
static uint64_t least_growth(struct growth *growth, uint64_t limit, uint64_t most)
{
    if (growth->removable == UINT64_MAX)
        return 0;
    for (size_t i = 0; i < growth->count; i++) {
        uint64_t used = space_used(growth->places[i].folder);
        uint64_t *before = &growth->places[i].used_at_sample;
        growth->churn += larger(used, *before) - smaller(used, *before);
        *before = used;
    }
    if (growth->churn && growth->least + growth->churn > limit) {
        struct measure measure = {growth, add_saturating(most, growth->removable), .is_least = true};
        count_entries(&measure);
        growth->least = beyond(measure.changed, beyond(growth->removable, measure.kept));
        growth->churn = 0;
    }
    return growth->least;
}

bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit)
{
    if (growth->is_paused)
        return false;
    uint64_t grown = growth_estimate(growth);
    growth->excused = smaller(growth->excused, grown);
    uint64_t most = larger(limit, growth->tolerated);
    uint64_t added = grown - growth->excused;
    if (added > most) {
        bool is_partial = false;
        added = measure_all(growth, meter, most, &is_partial);
        growth->excused = added > most || is_partial ? growth->excused : beyond(grown, added);
    }
    if (added <= most)
        added = larger(added, least_growth(growth, limit, most));
    if (added <= limit)
        growth->tolerated = 0;
    return added > most;
}

/* The first excess can be large, since it is found only by a sample. Later ones must not add up without end. */
bool growth_tolerate(struct growth *growth, const struct meter *meter, uint64_t limit)
{
    uint64_t most = growth->tolerated > limit ? 2 * limit : 2 * limit + GIGABYTE;
    uint64_t added = growth_measure(growth, meter, most);
    growth->excused = beyond(growth_estimate(growth), added);
    growth->least = smaller(growth->least, added);
    growth->tolerated = added > limit ? added + LEEWAY : 0;
    return added <= most;
}
