#include "workspace/apply.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/listing.h"
#include "base/replacement.h"
#include "base/tree.h"
#include "workspace/mirror.h"

static int source_of(const struct changes *changes, const struct change *change)
{
    return changes->layer->workspace->folders[change->folder].source;
}

static int upper_of(const struct changes *changes, const struct change *change)
{
    return changes->layer->parts[change->folder].upper;
}

/* What the host has is taken for the new baseline only if it is the same before and after it was compared. */
static struct record record_of(const struct changes *changes, const struct change *change)
{
    struct stat own;
    struct stat host;
    if (change->kind || change->is_settled)
        return (struct record){change->path, change->known.host, change->kind ? STAMP_UNKNOWN : change->known.copy};
    struct record record = {change->path, mirror_stamp(source_of(changes, change), change->path),
                            mirror_stamp(upper_of(changes, change), change->path)};
    bool is_alike = mirror_look(upper_of(changes, change), change->path, &own) &&
                    mirror_look(source_of(changes, change), change->path, &host) &&
                    mirror_is_alike(upper_of(changes, change), &own, source_of(changes, change), &host, change->path);
    return is_alike ? record : (struct record){change->path, change->known.host, STAMP_UNKNOWN};
}

/* Notes, of each path that the layer has touched, whether it is now as the host's is. Or, after a copy, what the
 * `model` knows of it. */
static bool settle(struct layer *layer, const struct changes *model, struct error *error)
{
    SCOPED_CHANGES changes;
    if (!changes_find(&changes, layer, true, error))
        return false;
    for (size_t folder = 0; folder < layer->workspace->count; folder++) {
        __attribute__((cleanup(table_draft_free))) struct table_draft table = {0};
        if (!layer->workspace->folders[folder].host.length)
            continue;
        EACH_CHANGE (change, &changes) {
            const struct change *original = model ? changes_get(model, folder, change->path) : NULL;
            if (change->folder != folder)
                continue;
            if (original && (original->kind || original->is_settled))
                table_add(&table,
                          (struct record){change->path, original->known.host,
                                          original->kind ? STAMP_UNKNOWN
                                                         : mirror_stamp(upper_of(&changes, change), change->path)});
            else
                table_add(&table, record_of(&changes, change));
        }
        if (!layer_settle(layer, folder, &table, error))
            return false;
    }
    return true;
}

static bool fail_in_conflict(const struct changes *changes, const struct change *change, size_t others,
                             struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    change_locate(changes, change, &path);
    if (others)
        buffer_format(&path, " and %zu more", others);
    fail(error, ERROR_CONFLICT, "%.300s changed on the host too, since the sandbox had it", buffer_text(&path));
    return with_hint(error, "apply the other changes by their paths, or discard the sandbox's change to it");
}

bool changes_check_conflicts(const struct changes *changes, struct error *error)
{
    const struct change *first = NULL;
    size_t count = 0;
    EACH_CHANGE (change, changes) {
        first = !first && change->is_chosen && change->is_conflict ? change : first;
        count += change->is_chosen && change->is_conflict;
    }
    return !first || fail_in_conflict(changes, first, count - 1, error);
}

/* As late as can be. Sets errno to EEXIST if it is not. */
static bool is_as_known(const struct replacement *place, uint64_t stamp)
{
    struct stat status;
    bool is_there = fstatat(place->folder, place->name.data, &status, AT_SYMLINK_NOFOLLOW) == 0;
    errno = EEXIST;
    return stamp == (is_there ? stamp_of(&status) : STAMP_ABSENT);
}

/* A rename cannot put a folder in a file's place, nor the other way round. */
static bool needs_removal(const struct change *change)
{
    return change->host_mode && (!change->mode || S_ISDIR(change->mode) != S_ISDIR(change->host_mode));
}

/* A folder stays if it holds something that is not being removed. */
static bool remove_on_host(const struct changes *changes, const struct change *change)
{
    SCOPED_REPLACEMENT place = {-1, -1};
    return replacement_open(&place, source_of(changes, change), change->path, false) &&
           is_as_known(&place, change->known.host) &&
           (replacement_remove(&place) || (errno == ENOTEMPTY && !change->mode));
}

/* The code may still be running, and must not swap what has been judged or approved for something else. */
static bool draft(const struct changes *changes, const struct change *change, struct replacement *place)
{
    SCOPED_REPLACEMENT own = {-1, -1};
    SCOPED_BUFFER struct buffer target = {0};
    struct digest digest = {""};
    if (S_ISLNK(change->mode)) {
        if (!mirror_read(upper_of(changes, change), change->path, 0, &target) ||
            !replacement_draft_link(place, buffer_slice(&target)))
            return false;
        digest = digest_of(buffer_slice(&target));
    } else if (!replacement_open(&own, upper_of(changes, change), change->path, false) ||
               !replacement_draft_file(place, change->mode) ||
               !tree_hash_file(own.folder, own.name.data, O_NOFOLLOW, change->size, place->file, &digest)) {
        return false;
    }
    errno = ESTALE;
    return !change->digest.hex[0] || strcmp(digest.hex, change->digest.hex) == 0;
}

static bool put_on_host(const struct changes *changes, const struct change *change)
{
    SCOPED_REPLACEMENT place = replacement_make(changes->layer->workspace->id);
    uint64_t known = needs_removal(change) ? STAMP_ABSENT : change->known.host;
    if (!replacement_open(&place, source_of(changes, change), change->path, true))
        return false;
    return S_ISDIR(change->mode) ? replacement_make_folder(&place, change->mode)
                                 : draft(changes, change, &place) && is_as_known(&place, known) &&
                                       replacement_commit(&place, known == STAMP_ABSENT ? RENAME_NOREPLACE : 0);
}

static bool explain(const struct changes *changes, const struct change *change, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    int cause = errno;
    change_locate(changes, change, &path);
    if (cause == EEXIST || cause == ENOTEMPTY || cause == ELOOP || cause == ENOTDIR)
        fail_in_conflict(changes, change, 0, error);
    else if (cause == ESTALE)
        fail(error, ERROR_CONFLICT, "the sandbox changed %.300s again as it was being applied", buffer_text(&path));
    else
        error_set(error, ERROR_UNAVAILABLE, cause, "cannot apply the change to %.300s", buffer_text(&path));
    return with_hint(error, "the changes before that one have been applied; apply again for the rest");
}

/* Whether the host's folder will be empty once the chosen removals have been made. */
static bool will_be_empty(const struct changes *changes, const struct change *folder)
{
    SCOPED_REPLACEMENT place = {-1, -1};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_LISTING DIR *entries = replacement_open(&place, source_of(changes, folder), folder->path, false)
                                      ? listing_open(place.folder, place.name.data)
                                      : NULL;
    for (const char *name = NULL; (name = listing_next(entries)); buffer_clear(&path)) {
        buffer_format(&path, "%s/%s", folder->path.data, name);
        const struct change *held = changes_get(changes, folder->folder, buffer_slice(&path));
        if (!held || !held->is_chosen || (S_ISDIR(held->host_mode) && !will_be_empty(changes, held)))
            return false;
    }
    return true;
}

/* A folder on the host's way that has become a link or a file would stop it halfway. */
static void find_blocked(struct changes *changes)
{
    EACH_CHANGE (change, changes) {
        SCOPED_REPLACEMENT place = {-1, -1};
        change->is_conflict |= change->is_chosen && change->mode && needs_removal(change) &&
                               S_ISDIR(change->host_mode) && !will_be_empty(changes, change);
        if (!change->is_chosen || !change->mode ||
            replacement_open(&place, source_of(changes, change), change->path, false) || errno == ENOENT)
            continue;
        bool is_replaced = false;
        for (struct slice above = change->path; !is_replaced && slice_has(above, '/');) {
            above.length -= slice_after_last(above, '/').length + 1;
            const struct change *holder = changes_get(changes, change->folder, above);
            is_replaced = holder && holder->is_chosen && needs_removal(holder);
        }
        change->is_conflict |= !is_replaced && (errno == ELOOP || errno == ENOTDIR);
    }
}

static bool write_all(struct changes *changes, struct error *error)
{
    for (size_t i = changes->count; i--;) {
        const struct change *change = &changes->items[i];
        if (change->is_chosen && needs_removal(change) && !change->mode && !remove_on_host(changes, change))
            return explain(changes, change, error);
    }
    EACH_CHANGE (change, changes)
        if (change->is_chosen && change->mode &&
            ((needs_removal(change) && !remove_on_host(changes, change)) || !put_on_host(changes, change)))
            return explain(changes, change, error);
    return true;
}

bool changes_apply(struct changes *changes, struct error *error)
{
    struct error unsettled;
    find_blocked(changes);
    if (!changes_check_conflicts(changes, error))
        return false;
    bool is_written = write_all(changes, error);
    return settle(changes->layer, NULL, is_written ? error : &unsettled) && is_written;
}

/* Makes the view's path like the other's. `is_removing` is for a first pass, from the last path to the first. */
static bool mirror(int from, int view, struct slice path, bool is_removing)
{
    struct stat wanted;
    struct stat found;
    if (!mirror_look(from, path, &wanted) || !mirror_look(view, path, &found))
        return false;
    if (is_removing)
        return (wanted.st_mode && (!found.st_mode || S_ISDIR(wanted.st_mode) == S_ISDIR(found.st_mode))) ||
               mirror_remove(view, path);
    return !wanted.st_mode || mirror_is_alike(from, &wanted, view, &found, path) || mirror_add(from, view, path);
}

/* For each chosen path, from `model`, or from the host's folders if that is NULL. */
static bool mirror_chosen(const struct changes *changes, const struct layer *model, const struct layer *to,
                          bool is_removing, struct error *error)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[is_removing ? changes->count - 1 - i : i];
        int from = model ? model->parts[change->folder].view : change->is_hidden ? -1 : source_of(changes, change);
        if (change->is_chosen && !mirror(from, to->parts[change->folder].view, change->path, is_removing))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot copy %s/%.300s",
                              to->workspace->folders[change->folder].guest.data, change->path.data);
    }
    return true;
}

bool changes_discard(struct changes *changes, struct error *error)
{
    /* A folder that was added stays while it holds a change that is not being discarded. */
    const struct change *left = NULL;
    for (size_t i = changes->count; i--;) {
        struct change *change = &changes->items[i];
        if (left && left->folder == change->folder && path_is_within(left->path, change->path) && change->mode)
            change->is_chosen = false;
        left = change->kind && change->mode && !change->is_chosen ? change : left;
    }
    return mirror_chosen(changes, NULL, changes->layer, true, error) &&
           mirror_chosen(changes, NULL, changes->layer, false, error) && settle(changes->layer, NULL, error);
}

/* What both have left as the host gave it to them is the same in both. */
static void choose_different(struct changes *own, const struct changes *other)
{
    EACH_CHANGE (change, own) {
        const struct change *twin = changes_get(other, change->folder, change->path);
        change->is_chosen = !(twin && change->is_settled && twin->is_settled && twin->known.host == change->known.host);
    }
}

static bool copy(struct layer *from, struct layer *to, bool with_own, int cancel, struct error *error)
{
    SCOPED_CHANGES wanted = {0};
    SCOPED_CHANGES present = {0};
    if (!layer_fill(to, cancel, error) || !changes_find(&wanted, from, with_own, error) ||
        (with_own && !changes_check_whole(&wanted, error)) || !changes_find(&present, to, with_own, error))
        return false;
    choose_different(&wanted, &present);
    choose_different(&present, &wanted);
    EACH_CHANGE (change, &present)
        change->is_chosen &= !changes_get(&wanted, change->folder, change->path);
    return mirror_chosen(&present, from, to, true, error) && mirror_chosen(&wanted, from, to, true, error) &&
           mirror_chosen(&wanted, from, to, false, error) && mirror_chosen(&present, from, to, false, error) &&
           settle(to, &wanted, error);
}

bool layer_copy(struct layer *from, struct layer *to, int cancel, struct error *error)
{
    return copy(from, to, true, cancel, error);
}

bool layer_copy_reviewed(struct layer *from, struct layer *to, struct error *error)
{
    return copy(from, to, false, -1, error);
}
