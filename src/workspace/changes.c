#include "workspace/changes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "base/hasher.h"
#include "base/replacement.h"
#include "base/tree.h"
#include "workspace/caution.h"
#include "workspace/mirror.h"

static const char *const kind_names[] = {"none", "added", "changed", "removed"};

struct search {
    struct changes *changes;
    size_t folder;
    struct buffer covers; /* the paths beneath which the lower layer is hidden, each with a NUL */
    struct buffer last_cover;
};

static struct change *add(struct changes *changes, size_t folder, struct slice path)
{
    if (changes->count == changes->capacity) {
        struct change *items = reallocarray(changes->items, 2 * changes->capacity + 16, sizeof *items);
        if (!items)
            return NULL;
        changes->items = items;
        changes->capacity = 2 * changes->capacity + 16;
    }
    char *copy = strndup(path.data, path.length);
    if (!copy)
        return NULL;
    struct change *change = &changes->items[changes->count++];
    *change = (struct change){folder, .known = layer_recall(changes->layer, folder, path)};
    change->path.data = copy;
    change->path.length = path.length;
    change->known.path = change->path;
    return change;
}

static bool judge(struct changes *changes, struct change *change, const struct stat *status, struct error *error)
{
    const struct workspace_folder *folder = &changes->layer->workspace->folders[change->folder];
    uint64_t stamp = status->st_mode ? stamp_of(status) : STAMP_ABSENT;
    struct stat host;
    change->mode = status->st_mode;
    change->size = S_ISDIR(status->st_mode) ? 0 : (uint64_t)status->st_size;
    change->space = (uint64_t)status->st_blocks * 512;
    change->is_settled = stamp == change->known.copy || (stamp == STAMP_FOLDER && change->known.host == STAMP_FOLDER);
    if (change->is_settled)
        return true;
    if (!mirror_look(folder->source, change->path, &host))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot look at the host's %s/%s", folder->guest.data,
                          change->path.data);
    change->host_mode = host.st_mode;
    change->is_hidden = host.st_mode && !mirror_is_open(folder->source, change->path, false);
    if (!change->is_hidden &&
        mirror_is_alike(changes->layer->parts[change->folder].upper, status, folder->source, &host, change->path))
        return true;
    change->kind = !status->st_mode                                      ? CHANGE_REMOVED
                   : !host.st_mode && change->known.host == STAMP_ABSENT ? CHANGE_ADDED
                                                                         : CHANGE_CHANGED;
    /* An apply that was cut short may have emptied the place, for the other kind of entry. */
    bool is_vacated = !host.st_mode && (change->known.host == STAMP_FOLDER) != S_ISDIR(status->st_mode);
    change->known.host = is_vacated ? STAMP_ABSENT : change->known.host;
    change->is_conflict = change->known.host != (host.st_mode ? stamp_of(&host) : STAMP_ABSENT);
    return true;
}

static bool is_opaque(const struct tree_entry *entry)
{
    char value = 0;
    SCOPED_FD int folder = openat(entry->at, entry->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

/* The code's modes bind the supervisor too, which is the same user. */
static void make_readable(struct tree_entry *entry)
{
    mode_t needed = S_ISDIR(entry->status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    if ((entry->status.st_mode & needed) == needed)
        return;
    SCOPED_FD int file = openat(entry->at, entry->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file >= 0 && file_add_mode(file, needed))
        fstat(file, &entry->status);
}

/* A removal is a device. A pipe or a socket is never a change, so it too stands for nothing. */
static bool visit(void *context, struct tree_entry *entry, struct error *error)
{
    struct search *search = context;
    mode_t mode = entry->status.st_mode;
    struct change *change = add(search->changes, search->folder, entry->path);
    if (!change)
        return fail_no_memory(error);
    if (S_ISREG(mode) || S_ISDIR(mode))
        make_readable(entry);
    else if (!S_ISLNK(mode))
        entry->status = (struct stat){0};
    change->is_too_deep = entry->is_skipped = S_ISDIR(mode) && tree_is_at_limit(entry);
    bool is_covered = search->changes->layer->workspace->folders[search->folder].is_copy ||
                      (search->last_cover.length && path_is_within(entry->path, buffer_slice(&search->last_cover)));
    if (!is_covered && change->known.host == STAMP_FOLDER && (!S_ISDIR(mode) || is_opaque(entry))) {
        buffer_append(&search->covers, (struct slice){entry->path.data, entry->path.length + 1});
        buffer_clear(&search->last_cover);
        buffer_append(&search->last_cover, entry->path);
    }
    return judge(search->changes, change, &entry->status, error);
}

static int compare_changes(const void *a, const void *b)
{
    const struct change *one = a;
    const struct change *other = b;
    return one->folder != other->folder ? one->folder < other->folder ? -1 : 1 : path_compare(one->path, other->path);
}

struct change *changes_get(const struct changes *changes, size_t folder, struct slice path)
{
    return changes->count ? bsearch(&(struct change){folder, path}, changes->items, changes->count,
                                    sizeof *changes->items, compare_changes)
                          : NULL;
}

/* `walked` are those that were found in `upper`. */
static bool note_if_gone(struct search *search, size_t walked, struct slice path, struct error *error)
{
    if (changes_get(&(struct changes){NULL, search->changes->items, walked}, search->folder, path))
        return true;
    struct change *change = add(search->changes, search->folder, path);
    return change ? judge(search->changes, change, &(struct stat){0}, error) : fail_no_memory(error);
}

static bool find_hidden(struct search *search, size_t walked, struct slice cover, struct error *error)
{
    const struct layer *layer = search->changes->layer;
    const struct table *baseline = &layer->workspace->folders[search->folder].baseline;
    for (size_t i = table_seek(baseline, cover); i < baseline->count; i++) {
        struct record record = table_at(baseline, i);
        if (cover.length && !path_is_within(record.path, cover))
            break;
        if (!table_find(&layer->parts[search->folder].settled, record.path, &(struct record){0}) &&
            !note_if_gone(search, walked, record.path, error))
            return false;
    }
    return true;
}

/* What has been settled was in `upper`, or was known not to be. So if it is not there now, the code has none. */
static bool find_in_folder(struct search *search, struct error *error)
{
    struct changes *changes = search->changes;
    const struct workspace_folder *folder = &changes->layer->workspace->folders[search->folder];
    const struct layer_part *part = &changes->layer->parts[search->folder];
    if (folder->host.length && folder->source < 0) {
        fail(error, ERROR_CONFLICT, "the host's folder that was mounted at %s has gone", folder->guest.data);
        return with_hint(error, "put it back, or discard the changes");
    }
    if (!file_add_mode(part->upper, S_IRWXU) || !tree_walk_changing(part->upper, visit, search, error))
        return !error->type && fail_errno(error, ERROR_UNAVAILABLE, "cannot read %s", folder->guest.data);
    size_t walked = changes->count;
    if (folder->is_copy)
        buffer_append_byte(&search->covers, '\0');
    for (struct slice rest = buffer_slice(&search->covers); rest.length;)
        if (!find_hidden(search, walked, slice_split(&rest, '\0'), error))
            return false;
    for (size_t i = 0; i < part->settled.count; i++)
        if (!note_if_gone(search, walked, table_at(&part->settled, i).path, error))
            return false;
    if (changes->count > walked)
        qsort(changes->items, changes->count, sizeof *changes->items, compare_changes);
    return !(search->covers.failed || search->last_cover.failed) || fail_no_memory(error);
}

static void find_implied(struct changes *changes)
{
    const struct change *next = NULL;
    for (size_t i = changes->count; i--;) {
        struct change *change = &changes->items[i];
        bool is_only_folder = (change->kind == CHANGE_ADDED && S_ISDIR(change->mode)) ||
                              (change->kind == CHANGE_REMOVED && S_ISDIR(change->host_mode));
        change->is_implied =
            is_only_folder && next && next->folder == change->folder && path_is_within(next->path, change->path);
        next = change->kind ? change : next;
    }
}

bool changes_find(struct changes *changes, struct layer *layer, bool with_own, struct error *error)
{
    *changes = (struct changes){layer};
    *error = (struct error){0};
    for (size_t i = 0; i < layer->workspace->count; i++) {
        struct search search = {changes, i};
        bool is_found = (!with_own && !layer->workspace->folders[i].host.length) || find_in_folder(&search, error);
        buffer_free(&search.covers);
        buffer_free(&search.last_cover);
        if (!is_found)
            return false;
    }
    find_implied(changes);
    return with_own || cautions_find(changes, error);
}

void changes_free(struct changes *changes)
{
    EACH_CHANGE (change, changes)
        free((char *)change->path.data);
    free(changes->items);
    *changes = (struct changes){0};
}

bool changes_check_whole(const struct changes *changes, struct error *error)
{
    EACH_CHANGE (change, changes)
        if (change->is_too_deep)
            return fail(error, ERROR_INVALID_REQUEST, "%.200s lies too deep to be copied: the limit is %d folders",
                        change->path.data, MAX_TREE_DEPTH);
    return true;
}

size_t changes_count_listed(const struct changes *changes)
{
    size_t count = 0;
    EACH_CHANGE (change, changes)
        count += change_is_listed(change);
    return count;
}

void change_locate(const struct changes *changes, const struct change *change, struct buffer *path)
{
    buffer_clear(path);
    buffer_format(path, "%s/%s", changes->layer->workspace->folders[change->folder].guest.data, change->path.data);
}

/* Returns how many changes an absolute path names. */
static size_t choose_beneath(struct changes *changes, struct slice named, bool heeds_cautions)
{
    const struct workspace *workspace = changes->layer->workspace;
    size_t count = 0;
    for (size_t folder = 0; folder < workspace->count; folder++) {
        struct slice guest = buffer_slice(&workspace->folders[folder].guest);
        bool is_whole = path_is_within(guest, named);
        struct slice inside = slice_after(named, guest.length + 1);
        struct change *change = is_whole                       ? changes->items
                                : path_is_within(named, guest) ? changes_get(changes, folder, inside)
                                                               : NULL;
        for (; change && change < changes->items + changes->count; change++) {
            if (!is_whole && (change->folder != folder || !path_is_within(change->path, inside)))
                break;
            if (change->folder != folder || !change->kind)
                continue;
            count++;
            change->is_chosen |=
                !heeds_cautions || !change->caution || (!is_whole && slice_equals(change->path, inside));
        }
    }
    return count;
}

/* A folder that is added or removed goes with what it holds. */
static void choose_folders(struct changes *changes)
{
    const struct change *next = NULL;
    for (size_t i = changes->count; i--;) {
        struct change *change = &changes->items[i];
        bool holds_chosen = next && next->folder == change->folder && path_is_within(next->path, change->path);
        if (change->is_implied || (change->kind && holds_chosen && S_ISDIR(change->mode) && !change->caution))
            change->is_chosen = holds_chosen;
        next = change->is_chosen ? change : next;
    }
}

bool changes_choose(struct changes *changes, yyjson_val *paths, bool heeds_cautions, struct error *error)
{
    const struct workspace *workspace = changes->layer->workspace;
    SCOPED_BUFFER struct buffer path = {0};
    if (paths && !yyjson_is_arr(paths))
        return fail(error, ERROR_INVALID_REQUEST, "paths must be an array of paths");
    if (!paths)
        choose_beneath(changes, slice_of("/"), heeds_cautions);
    yyjson_arr_iter items = yyjson_arr_iter_with(paths);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        if (!json_text(item).length)
            return fail(error, ERROR_INVALID_REQUEST, "paths must be an array of paths");
        path_resolve(&path, slice_of("/sandbox"), json_text(item));
        size_t count = choose_beneath(changes, buffer_slice(&path), heeds_cautions);
        /* Or else it is as a patch has it. */
        for (size_t i = 0; !count && i < workspace->count && workspace_count_reviewed(workspace) == 1; i++) {
            path_resolve(&path, buffer_slice(&workspace->folders[i].guest), json_text(item));
            count =
                workspace->folders[i].host.length ? choose_beneath(changes, buffer_slice(&path), heeds_cautions) : 0;
        }
        if (!count) {
            fail(error, ERROR_NOT_FOUND, "there is no change at %.*s", SHOWN(json_text(item)));
            return with_hint(error, "name it as the list of changes does");
        }
    }
    choose_folders(changes);
    return true;
}

static bool read_digest(const struct changes *changes, struct change *change)
{
    int upper = changes->layer->parts[change->folder].upper;
    SCOPED_REPLACEMENT place = {-1, -1};
    return change->digest.hex[0] || !S_ISREG(change->mode) ||
           (replacement_open(&place, upper, change->path, false) &&
            tree_hash_file(place.folder, place.name.data, O_NOFOLLOW, change->size, -1, &change->digest));
}

bool changes_fix(struct changes *changes, struct digest *digest, struct error *error)
{
    struct hasher hasher;
    SCOPED_BUFFER struct buffer line = {0};
    hasher_init(&hasher, 0);
    EACH_CHANGE (change, changes) {
        if (!change->is_chosen)
            continue;
        change_locate(changes, change, &line);
        if (!read_digest(changes, change))
            return fail_errno(error, ERROR_CONFLICT, "%s changed as it was being read", buffer_text(&line));
        buffer_append_byte(&line, '\0');
        buffer_format(&line, "%s %o %s\n", kind_names[change->kind], change->mode & (S_IFMT | ACCESSPERMS),
                      change->digest.hex);
        if (line.failed)
            return fail_no_memory(error);
        hasher_add(&hasher, buffer_slice(&line));
    }
    *digest = hasher_finish(&hasher);
    return true;
}

void changes_write(struct buffer *out, const struct changes *changes)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_append_byte(out, '[');
    EACH_CHANGE (change, changes) {
        if (!change->is_chosen || !change_is_listed(change))
            continue;
        change_locate(changes, change, &path);
        json_next(out, NULL);
        buffer_append_byte(out, '{');
        json_put_text(out, "path", buffer_slice(&path));
        json_put_text(out, "kind", slice_of(kind_names[change->kind]));
        json_put_text(out, "caution", slice_of(change->caution));
        buffer_format(out, ",\"conflict\":%s,\"size\":%" PRIu64 "}", change->is_conflict ? "true" : "false",
                      change->size);
        out->failed |= path.failed;
    }
    buffer_append_byte(out, ']');
}
