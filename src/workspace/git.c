#include "workspace/git.h"

#include <endian.h>

#include "base/text.h"

static const char *const harmless[][2] = {
    {"core", "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks precomposeunicode autocrlf"},
    {"user", "name email"},
    {"branch", "merge rebase"},
    {"remote", "fetch"},
    {"init", "defaultbranch"},
    {"pull", "rebase ff"},
    {"commit", "gpgsign"},
    {"extensions", "objectformat refstorage"},
};

/* Only a header that has its line to itself. */
static bool read_header(struct slice line, struct git_setting *setting)
{
    struct slice inside = slice_after(slice_first(line, line.length - 1), 1);
    setting->section = slice_split(&inside, ' ');
    setting->subsection = inside;
    return slice_ends(line, "]") && text_count(line, ']') == 1 && text_is_made_of(setting->section, "-");
}

bool git_config_next(struct slice *rest, struct git_setting *setting)
{
    while (rest->length) {
        struct slice line = slice_trim(slice_split(rest, '\n'));
        /* A backslash can join lines, and git has once ended one at a carriage return. */
        bool is_plain = !slice_has(line, '\\') && !slice_has(line, '\r') && !slice_has(line, '\0');
        if (is_plain && (!line.length || line.data[0] == '#' || line.data[0] == ';' ||
                         (line.data[0] == '[' && read_header(line, setting))))
            continue;
        setting->value = line;
        setting->key = slice_trim(slice_split(&setting->value, '='));
        setting->value = slice_trim(setting->value);
        if (!is_plain || !text_is_made_of(setting->key, "-"))
            *setting = (struct git_setting){.value = line};
        return true;
    }
    return false;
}

bool git_setting_is(const struct git_setting *setting, const char *section, const char *key)
{
    return slice_is_any_case(setting->section, section) && slice_is_any_case(setting->key, key);
}

static bool is_harmless(const struct git_setting *setting)
{
    /* Any other kind of address can be a helper's name, or a program's options. */
    if (git_setting_is(setting, "remote", "url"))
        return slice_starts(setting->value, "https://");
    if (git_setting_is(setting, "branch", "remote"))
        return text_is_made_of(setting->value, "._-");
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (slice_is_any_case(setting->section, harmless[i][0]))
            return name_is_among(setting->key, harmless[i][1]);
    return false;
}

static bool is_in(const struct git_setting *wanted, struct slice config)
{
    for (struct git_setting each = {0}; git_config_next(&config, &each);)
        if (slice_equals(each.section, wanted->section) && slice_equals(each.subsection, wanted->subsection) &&
            slice_equals(each.key, wanted->key) && slice_equals(each.value, wanted->value))
            return true;
    return false;
}

/* A line that was not understood can change the meaning of those after it, even if it was there before. */
bool git_config_is_harmless(struct slice config, struct slice old)
{
    for (struct git_setting each = {0}; git_config_next(&config, &each);)
        if (!each.key.length || !(is_harmless(&each) || is_in(&each, old)))
            return false;
    return true;
}

#define INDEX_HEAD 12
/* An entry has times, a device and an inode; a mode; an owner, a group and a size; a SHA-1; flags; and a path. */
#define ENTRY_MODE 24
#define ENTRY_HASH 40
#define ENTRY_FLAGS 60
#define IS_EXTENDED 0x40

/* The bytes that the first entry takes, or 0. */
static size_t entry_size(struct slice rest)
{
    size_t head = ENTRY_FLAGS + (rest.length > ENTRY_FLAGS && rest.data[ENTRY_FLAGS] & IS_EXTENDED ? 4 : 2);
    struct slice after = slice_after(rest, head);
    size_t size = (head + slice_split(&after, '\0').length + 8) / 8 * 8;
    return size <= rest.length ? size : 0;
}

/* Only versions 2 and 3, and not one that is split in two files. */
bool git_indexes_agree(struct slice one, struct slice other)
{
    if (one.length < INDEX_HEAD || !slice_equals(slice_first(one, INDEX_HEAD), slice_first(other, INDEX_HEAD)) ||
        memcmp(one.data, "DIRC\0\0\0", 7) != 0 || (one.data[7] != 2 && one.data[7] != 3))
        return false;
    uint32_t count = 0;
    memcpy(&count, one.data + 8, sizeof count);
    size_t at = INDEX_HEAD;
    for (count = be32toh(count); count; count--) {
        size_t size = entry_size(slice_after(one, at));
        if (!size || at + size > other.length ||
            memcmp(one.data + at + ENTRY_MODE, other.data + at + ENTRY_MODE, 4) != 0 ||
            memcmp(one.data + at + ENTRY_HASH, other.data + at + ENTRY_HASH, size - ENTRY_HASH) != 0)
            return false;
        at += size;
    }
    return !slice_starts(slice_after(one, at), "link") && !slice_starts(slice_after(other, at), "link");
}
