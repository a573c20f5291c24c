/* What a workspace reads: its tables, a guest's git settings and index, and an archive. */
#include <fcntl.h>

#include "base/links.h"
#include "base/text.h"
#include "base/tree.h"
#include "fuzzing.h"
#include "workspace/archive.h"
#include "workspace/git.h"

static bool is_part_of(struct slice part, struct slice whole)
{
    return !part.length || (part.data >= whole.data && part.data + part.length <= whole.data + whole.length);
}

static bool take_table(struct slice input)
{
    struct table table;
    if (!table_read(&table, input))
        return false;
    for (size_t i = 0; i < table.count; i++) {
        struct record found;
        struct record record = table_at(&table, i);
        CHECK(is_part_of(record.path, input) && table_seek(&table, record.path) <= table.count);
        CHECK(!table_find(&table, record.path, &found) || slice_equals(found.path, record.path));
    }
    return true;
}

static bool take_config(struct slice input)
{
    bool is_harmless = git_config_is_harmless(input, (struct slice){0});
    struct slice rest = input;
    for (struct git_setting each = {0}; git_config_next(&rest, &each);) {
        CHECK(is_part_of(each.key, input) && is_part_of(each.value, input));
        CHECK(!is_harmless ||
              !(slice_is_any_case(each.section, "alias") || slice_is_any_case(each.section, "include") ||
                slice_is_any_case(each.key, "fsmonitor") || slice_is_any_case(each.key, "hooksPath")));
    }
    return is_harmless;
}

static bool take_index(struct slice input)
{
    struct slice first = slice_first(input, input.length / 2);
    struct slice second = slice_after(input, input.length / 2);
    bool do_agree = git_indexes_agree(first, second);
    CHECK(do_agree == git_indexes_agree(second, first));
    return do_agree;
}

/* Its path is followed by name alone, from a folder as deep as the first line says. */
static bool take_link(struct slice input)
{
    size_t depth = slice_split(&input, '\n').length % 8;
    if (!link_is_within(input, depth, &(struct link_bounds){0}))
        return false;
    SCOPED_BUFFER struct buffer base = {0};
    SCOPED_BUFFER struct buffer path = {0};
    buffer_append_text(&base, "/above/mount");
    while (depth--)
        buffer_append_text(&base, "/folder");
    path_resolve(&path, buffer_slice(&base), input);
    CHECK(slice_starts(input, "/") || path_is_within(buffer_slice(&path), slice_of("/above/mount")));
    return true;
}

static bool check_inside(void *context, struct tree_entry *entry, struct error *error)
{
    (void)context, (void)error;
    CHECK(!(entry->status.st_mode & (S_ISUID | S_ISGID)));
    CHECK(path_is_within(entry->path, slice_of("inside")));
    entry->is_skipped = text_count(entry->path, '/') > 8;
    return true;
}

static bool take_archive(struct slice input)
{
    struct error error = {0};
    struct archive_entry entry = {0};
    SCOPED_BUFFER struct buffer head = {0};
    SCOPED_FD int top = open(fuzz_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    CHECK(top >= 0 && mkdirat(top, "inside", 0700) == 0);
    SCOPED_FD int inside = openat(top, "inside", O_PATH | O_CLOEXEC);
    struct archive archive = {fmemopen((void *)(input.length ? input.data : "x"), larger(input.length, 1), "r"), -1};
    bool is_sound = archive_read_head(&archive, &head, &error);
    while (is_sound && archive_read_entry(&archive, &entry, &error)) {
        CHECK(entry.folder < MAX_MOUNTS && strlen(buffer_text(&entry.path)) == entry.path.length);
        is_sound = archive_extract(&archive, &entry, inside, &error);
    }
    struct error ignored;
    CHECK(tree_walk(top, check_inside, NULL, &ignored));
    tree_remove(top, "inside");
    buffer_free(&entry.path);
    fclose(archive.stream);
    return error.type ? refused(&error) : is_sound;
}

const struct part parts[] = {
    {"table", take_table}, {"config", take_config},   {"index", take_index},
    {"link", take_link},   {"archive", take_archive}, {0},
};
