#include "workspace/workspace.h"

#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/links.h"
#include "base/listing.h"
#include "base/replacement.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/wait.h"
#include "confine/nobody.h"
#include "engine/mount_table.h"
#include "ledger/home.h"
#include "model/units.h"
#include "workspace/caution.h"
#include "workspace/forks.h"

#define MANIFEST "workspace.json"
#define FORMAT "1"
#define CLAIM_TRIES 25

bool workspaces_find(struct buffer *path, struct error *error)
{
    if (!home_find(path))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder to keep changes in: set CLOCHE_HOME");
    buffer_append_text(path, "/workspaces");
    return !path->failed || fail_no_memory(error);
}

static struct workspace *allocate(struct slice id, struct error *error)
{
    SCOPED_WORKSPACE workspace = malloc(sizeof *workspace);
    if (!workspace) {
        fail_no_memory(error);
        return NULL;
    }
    *workspace = (struct workspace){.top = -1, .is_kept = true, .layer_count = 1};
    snprintf(workspace->id, sizeof workspace->id, "%.*s", SHOWN(id));
    if (!workspaces_find(&workspace->path, error))
        return NULL;
    buffer_format(&workspace->path, "/%s", workspace->id);
    return take_pointer(&workspace);
}

struct workspace *workspace_make(const char *id, struct error *error)
{
    SCOPED_WORKSPACE workspace = allocate(slice_of(id), error);
    if (!workspace)
        return NULL;
    if (workspace->path.failed || !home_make(workspace->path.data) ||
        (workspace->top = open(workspace->path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        flock(workspace->top, LOCK_EX) != 0) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder for the sandbox's files in CLOCHE_HOME");
        return NULL;
    }
    workspace->is_kept = false;
    workspace->created = clock_read(CLOCK_REALTIME_COARSE);
    return take_pointer(&workspace);
}

struct survey {
    const char *host;
    struct buffer *guarded;
    struct table_draft table;
    struct stat top;
    uid_t user; /* the two that an overlay has mapped */
    gid_t group;
    bool has_other_device;
    int cancel;
};

/* Such a link, as from .git/hooks to scripts, lends its caution to where it leads. That need not be there yet. */
static void guard_target(struct survey *survey, const struct tree_entry *entry)
{
    SCOPED_BUFFER struct buffer target = {0};
    SCOPED_BUFFER struct buffer above = {0};
    SCOPED_BUFFER struct buffer path = {0};
    if (!caution_is_for_name(entry->path) || !link_read(entry->at, entry->name, &target))
        return;
    buffer_format(&above, "%s/%.*s", survey->host, (int)(entry->path.length - strlen(entry->name)), entry->path.data);
    path_resolve(&path, buffer_slice(&above), buffer_slice(&target));
    SCOPED_FREE char *real = realpath(buffer_text(&path), NULL);
    const struct slice places[] = {buffer_slice(&path), slice_of(real)};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (places[i].length && path_is_within(places[i], slice_of(survey->host)) && utf8_is_valid(places[i]))
            buffer_append(survey->guarded, (struct slice){places[i].data, places[i].length + 1});
}

static bool note_entry(void *context, struct tree_entry *entry, struct error *error)
{
    struct survey *survey = context;
    struct stat *status = &entry->status;
    bool is_foreign = status->st_uid != survey->user || status->st_gid != survey->group;
    if (S_ISDIR(status->st_mode)) {
        if (wait_is_cancelled(survey->cancel))
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        survey->has_other_device |= status->st_dev != survey->top.st_dev;
        entry->is_skipped =
            tree_is_at_limit(entry) || ((is_foreign || (status->st_mode & S_IRWXU) != S_IRWXU) &&
                                        faccessat(entry->at, entry->name, R_OK | X_OK, AT_EACCESS) != 0);
    } else if (S_ISLNK(status->st_mode)) {
        guard_target(survey, entry);
    } else if (!S_ISREG(status->st_mode)) {
        return true;
    }
    table_add(&survey->table, (struct record){entry->path, stamp_to_keep(entry->at, entry->name, status),
                                              is_foreign ? STAMP_FOREIGN : STAMP_UNKNOWN});
    return true;
}

static bool take_baseline(struct workspace *workspace, const struct mount *mount, int at, int cancel,
                          struct error *error)
{
    struct workspace_folder *folder = &workspace->folders[workspace->count - 1];
    struct survey survey = {mount->host.data, &workspace->guarded, .user = geteuid(), .group = getegid(),
                            .cancel = cancel};
    if (!utf8_is_valid(buffer_slice(&mount->host)))
        return fail(error, ERROR_INVALID_REQUEST, "the path of a folder to review must be UTF-8: %s",
                    mount_name(mount));
    if (!mount_table_check(mount->host.data, mount_name(mount), error))
        return false;
    if ((folder->source = fcntl(mount->folder, F_DUPFD_CLOEXEC, 0)) < 0 || fstat(folder->source, &survey.top) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s", mount_name(mount));
    if (nobody_is_available()) {
        survey.user = survey.top.st_uid;
        survey.group = survey.top.st_gid;
    }
    bool is_taken = tree_walk_changing(folder->source, note_entry, &survey, error) &&
                    ((table_save(&survey.table, at, "baseline") && table_open(&folder->baseline, at, "baseline")) ||
                     fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME"));
    table_draft_free(&survey.table);
    folder->is_copy = survey.has_other_device;
    return is_taken;
}

/* Returns its place on the disk, or -1. */
static int add_folder(struct workspace *workspace, struct slice host, struct slice guest)
{
    char name[24];
    snprintf(name, sizeof name, "%zu", workspace->count);
    struct workspace_folder *folder = &workspace->folders[workspace->count++];
    *folder = (struct workspace_folder){.source = -1, .is_copy = true};
    buffer_append(&folder->host, host);
    buffer_append(&folder->guest, guest);
    return !folder->host.failed && !folder->guest.failed && mkdirat(workspace->top, name, 0755) == 0 &&
                   fchmodat(workspace->top, name, 0755, 0) == 0
               ? openat(workspace->top, name, O_PATH | O_DIRECTORY | O_CLOEXEC)
               : -1;
}

bool workspace_add(struct workspace *workspace, const struct mount *mount, int cancel, struct error *error)
{
    if (workspace->count == COUNT_OF(workspace->folders))
        return fail(error, ERROR_INVALID_REQUEST, "a persistent sandbox may have %d review mounts", MAX_MOUNTS - 1);
    SCOPED_FD int at = add_folder(workspace, buffer_slice(&mount->host), mount->guest);
    if (at < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
    return !mount->host.length || take_baseline(workspace, mount, at, cancel, error);
}

struct workspace *workspace_make_like(const struct workspace *model, struct error *error)
{
    char id[WORKSPACE_ID_SIZE];
    random_hex(id, sizeof id);
    SCOPED_WORKSPACE workspace = workspace_make(id, error);
    for (size_t i = 0; workspace && i < model->count; i++) {
        const struct workspace_folder *from = &model->folders[i];
        struct workspace_folder *to = &workspace->folders[i];
        SCOPED_FD int at = add_folder(workspace, buffer_slice(&from->host), buffer_slice(&from->guest));
        to->is_copy = from->is_copy;
        if (at < 0 ||
            (from->host.length && ((from->source >= 0 && (to->source = fcntl(from->source, F_DUPFD_CLOEXEC, 0)) < 0) ||
                                   !replacement_write(at, "baseline", from->baseline.bytes, false) ||
                                   !table_open(&to->baseline, at, "baseline")))) {
            fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
            return NULL;
        }
    }
    if (workspace) {
        buffer_append(&workspace->token, buffer_slice(&model->token));
        buffer_append(&workspace->system, buffer_slice(&model->system));
        buffer_append(&workspace->guarded, buffer_slice(&model->guarded));
    }
    return take_pointer(&workspace);
}

static void put_list(struct buffer *out, const char *key, const struct buffer *list)
{
    json_next(out, key);
    buffer_append_byte(out, '[');
    for (struct slice rest = buffer_slice(list); rest.length;) {
        json_next(out, NULL);
        json_write_string(out, slice_split(&rest, '\0'));
    }
    buffer_append_byte(out, ']');
    out->failed |= list->failed;
}

bool workspace_save(const struct workspace *workspace, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    buffer_format(&out, "{\"format\":" FORMAT ",\"created\":%" PRIu64 ",\"persistent\":%s", workspace->created,
                  workspace->is_persistent ? "true" : "false");
    json_put_text(&out, "token", buffer_slice(&workspace->token));
    put_list(&out, "system", &workspace->system);
    put_list(&out, "guarded", &workspace->guarded);
    buffer_append_text(&out, ",\"folders\":[");
    for (const struct workspace_folder *each = workspace->folders; each < workspace->folders + workspace->count;
         each++) {
        json_next(&out, NULL);
        buffer_format(&out, "{\"copy\":%s", each->is_copy ? "true" : "false");
        json_put_text(&out, "host", buffer_slice(&each->host));
        json_put_text(&out, "guest", buffer_slice(&each->guest));
        buffer_append_byte(&out, '}');
    }
    buffer_append_text(&out, "]}\n");
    return (!out.failed && replacement_write(workspace->top, MANIFEST, buffer_slice(&out), workspace->is_persistent)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
}

static void take_list(struct buffer *list, yyjson_val *items)
{
    yyjson_arr_iter each = yyjson_arr_iter_with(items);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&each));)
        buffer_append(list, (struct slice){json_text(item).data, json_text(item).length + 1});
}

/* The host's folder may have gone, which only what needs it finds out. */
static bool take_folder(struct workspace *workspace, yyjson_val *entry)
{
    char name[40];
    snprintf(name, sizeof name, "%zu/baseline", workspace->count);
    struct workspace_folder *folder = &workspace->folders[workspace->count++];
    *folder = (struct workspace_folder){.source = -1, .is_copy = yyjson_is_true(yyjson_obj_get(entry, "copy"))};
    buffer_append(&folder->host, json_member(entry, "host"));
    buffer_append(&folder->guest, json_member(entry, "guest"));
    SCOPED_FD int root = open("/", O_PATH | O_CLOEXEC);
    if (folder->host.length)
        folder->source = open_beneath(root, folder->host.data + 1, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    return folder->guest.length && table_open(&folder->baseline, workspace->top, name);
}

static bool read_manifest(struct workspace *workspace, int file, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_JSON yyjson_doc *document = file_read_from(file, MANIFEST, 256 * MEGABYTE, -1, &text, error)
                                           ? json_parse(buffer_slice(&text), MANIFEST, error)
                                           : NULL;
    yyjson_val *root = yyjson_doc_get_root(document);
    if (root && !slice_is(json_word(yyjson_obj_get(root, "format")), FORMAT)) {
        fail(error, ERROR_UNAVAILABLE, "the files of %s were kept by a later version of Cloche", workspace->id);
        return with_hint(error, "upgrade Cloche");
    }
    yyjson_arr_iter folders = yyjson_arr_iter_with(yyjson_obj_get(root, "folders"));
    bool is_sound =
        folders.max <= MAX_MOUNTS && units_parse_count(json_word(yyjson_obj_get(root, "created")), &workspace->created);
    for (yyjson_val *entry = NULL; is_sound && (entry = yyjson_arr_iter_next(&folders));)
        is_sound = take_folder(workspace, entry);
    workspace->is_persistent = yyjson_is_true(yyjson_obj_get(root, "persistent"));
    buffer_append(&workspace->token, json_member(root, "token"));
    take_list(&workspace->system, yyjson_obj_get(root, "system"));
    take_list(&workspace->guarded, yyjson_obj_get(root, "guarded"));
    if (is_sound && !workspace->token.failed && !workspace->guarded.failed)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the record of %s is damaged", workspace->id);
    return with_hint(error, "its files are in %s/*/0/upper", workspace->path.data);
}

static bool is_id(struct slice text)
{
    return hex_decode(text, (uint8_t[WORKSPACE_ID_SIZE / 2]){0}, WORKSPACE_ID_SIZE / 2);
}

/* It may have been removed by whoever had it last. */
bool workspace_claim(struct workspace *workspace, struct error *error)
{
    /* Whoever only asks whether it is in use holds it for a moment. */
    int tries = 0;
    while (flock(workspace->top, LOCK_EX | LOCK_NB) != 0 && ++tries < CLAIM_TRIES)
        usleep(2000);
    if (tries == CLAIM_TRIES) {
        fail(error, ERROR_BUSY, "the sandbox %s is still open", workspace->id);
        return with_hint(error, "pause or close it, and its forks, in the process that has it");
    }
    workspace->is_released = faccessat(workspace->top, MANIFEST, F_OK, 0) != 0;
    return workspace->is_released ? fail(error, ERROR_NOT_FOUND, "nothing is kept under the id %s", workspace->id)
                                  : workspace_rescue_forks(workspace, error);
}

bool workspace_is_in_use(const struct workspace *workspace)
{
    return flock(workspace->top, LOCK_SH | LOCK_NB) != 0 || flock(workspace->top, LOCK_UN) != 0;
}

uint64_t workspace_last_used(const struct workspace *workspace)
{
    struct stat status = {0};
    fstat(workspace->top, &status);
    return (uint64_t)status.st_mtim.tv_sec;
}

struct workspace *workspace_open(struct slice id, bool only_looks, struct error *error)
{
    SCOPED_WORKSPACE workspace = allocate(id, error);
    if (!workspace)
        return NULL;
    workspace->top = is_id(id) ? open(buffer_text(&workspace->path), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    workspace->is_reopened = workspace->is_released = true;
    SCOPED_FD int file = openat(workspace->top, MANIFEST, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        fail(error, ERROR_NOT_FOUND, "nothing is kept under the id %.*s", SHOWN(id));
    else if ((only_looks || workspace_claim(workspace, error)) && read_manifest(workspace, file, error) &&
             (only_looks || workspace_rescue_forks(workspace, error)))
        return take_pointer(&workspace);
    return NULL;
}

struct listed {
    char id[WORKSPACE_ID_SIZE];
    struct timespec saved;
};

static int compare_listed(const void *a, const void *b)
{
    struct timespec one = ((const struct listed *)a)->saved;
    struct timespec other = ((const struct listed *)b)->saved;
    return time_is_before(one, other) - time_is_before(other, one);
}

bool workspaces_list(struct buffer *ids, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer all = {0};
    if (!workspaces_find(&path, error))
        return false;
    SCOPED_LISTING DIR *entries = listing_open(AT_FDCWD, path.data);
    if (!entries)
        return errno == ENOENT || fail_errno(error, ERROR_UNAVAILABLE, "cannot list %s", path.data);
    for (const char *name = NULL; (name = listing_next(entries));) {
        struct stat status;
        struct listed listed = {""};
        if (!is_id(slice_of(name)) || fstatat(dirfd(entries), name, &status, 0) != 0)
            continue;
        memcpy(listed.id, name, sizeof listed.id);
        listed.saved = status.st_mtim;
        buffer_append(&all, (struct slice){(char *)&listed, sizeof listed});
    }
    if (all.length)
        qsort(all.data, all.length / sizeof(struct listed), sizeof(struct listed), compare_listed);
    for (size_t at = 0; at < all.length; at += sizeof(struct listed))
        buffer_append(ids, (struct slice){all.data + at, WORKSPACE_ID_SIZE});
    return !(all.failed || ids->failed) || fail_no_memory(error);
}

bool workspaces_complete(struct slice start, char id[WORKSPACE_ID_SIZE], struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    size_t count = 0;
    if (!workspaces_list(&ids, error))
        return false;
    for (size_t at = 0; at < ids.length; at += WORKSPACE_ID_SIZE)
        if (strncmp(ids.data + at, start.data, start.length) == 0 && !count++)
            memcpy(id, ids.data + at, WORKSPACE_ID_SIZE);
    if (count == 1)
        return true;
    fail(error, count ? ERROR_INVALID_REQUEST : ERROR_NOT_FOUND, "%s kept under an id that starts with %.*s",
         count ? "more than one thing is" : "nothing is", SHOWN(start));
    return with_hint(error, "see the ids with cloche changes, or cloche sandbox list");
}

struct slice workspace_token_id(const struct workspace *workspace)
{
    struct slice line = buffer_slice(&workspace->token);
    return slice_after_last(slice_first(line, line.length - (line.length > 0)), '/');
}

void workspace_unlist(const struct workspace *workspace)
{
    unlinkat(workspace->top, MANIFEST, 0);
}

/* A new one is unlocked for a moment, so only one that has lain for a while is taken. */
void workspace_remove_remains(struct slice id)
{
    struct error ignored;
    SCOPED_WORKSPACE workspace = allocate(id, &ignored);
    if (workspace && (workspace->top = open(buffer_text(&workspace->path), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0)
        workspace->is_kept = workspace_last_used(workspace) + 60 > clock_read(CLOCK_REALTIME) / SECOND ||
                             flock(workspace->top, LOCK_EX | LOCK_NB) != 0 ||
                             faccessat(workspace->top, MANIFEST, F_OK, 0) == 0 || errno != ENOENT;
}

/* Removes what the folder at `path` holds, or only the layers after the first. */
static void empty(const struct workspace *workspace, const char *path, bool only_layers)
{
    SCOPED_LISTING DIR *entries = listing_open(workspace->top, path);
    for (const char *name = NULL; (name = listing_next(entries));)
        if (!only_layers || (is_digit(name[0]) && name[0] != '0'))
            tree_remove(dirfd(entries), name);
}

static void empty_folders(const struct workspace *workspace, bool only_layers)
{
    for (size_t i = 0; i < workspace->count; i++) {
        char path[40];
        snprintf(path, sizeof path, only_layers ? "%zu" : "%zu/0/upper", i);
        if (only_layers || !workspace->folders[i].host.length)
            empty(workspace, path, only_layers);
    }
}

void workspace_empty_own_folders(const struct workspace *workspace)
{
    empty_folders(workspace, false);
}

void workspace_drop_layers(const struct workspace *workspace)
{
    empty_folders(workspace, true);
}

void workspace_release(struct workspace *workspace, bool is_done)
{
    if (workspace->top < 0 || atomic_exchange(&workspace->is_released, true))
        return;
    /* The manifest goes first, so that what a killed removal leaves is never taken for changes. */
    if (is_done && !workspace->is_kept) {
        workspace_unlist(workspace);
        tree_remove(AT_FDCWD, workspace->path.data);
    } else if (is_done && workspace->layer_count > 1) {
        workspace_drop_layers(workspace);
    }
    flock(workspace->top, LOCK_UN);
}

void workspace_free(struct workspace **held)
{
    struct workspace *workspace = take_pointer(held);
    if (!workspace)
        return;
    workspace_release(workspace, true);
    for (size_t i = 0; i < workspace->count; i++) {
        buffer_free(&workspace->folders[i].host);
        buffer_free(&workspace->folders[i].guest);
        close_fd(&workspace->folders[i].source);
        table_close(&workspace->folders[i].baseline);
    }
    close_fd(&workspace->top);
    buffer_free(&workspace->path);
    buffer_free(&workspace->token);
    buffer_free(&workspace->system);
    buffer_free(&workspace->guarded);
    free(workspace);
}
