/* One lock, on the store's folder, is held by whoever adds or removes. A freeze keeps it until its plan is in the
 * ledger, so whatever the holder finds there that no plan names is a leftover. Readers take no lock: what they read
 * is named by a plan that is still alive, and they check it. */
#include "supervisor/plans/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/listing.h"
#include "base/text.h"
#include "base/tree.h"
#include "ledger/home.h"
#include "model/units.h"
#include "supervisor/plans/plan.h"
#include "supervisor/plans/tree.h"

#define WORK "work"
#define TREE ".tree"
#define MAX_INLINE_SIZE (32 * KILOBYTE)
#define MAX_PLAN_SIZE GIGABYTE
#define MAX_PLAN_ENTRIES 50000
#define MAX_STORE_SIZE (4 * GIGABYTE)
#define LOCK_PATIENCE (120 * SECOND)

#define ALIVE                                                                                                          \
    "SELECT id FROM approvals WHERE state IN ('pending', 'approved') AND is_plan "                                     \
    "UNION ALL SELECT id FROM running JOIN approvals USING (run_id) WHERE is_plan"

static bool locate(struct buffer *path, struct error *error)
{
    if (!home_find(path)) {
        fail(error, ERROR_UNAVAILABLE, "there is no folder to keep plans in");
        return with_hint(error, "set CLOCHE_HOME or HOME");
    }
    buffer_append_text(path, "/plans/v1");
    return !path->failed || fail_no_memory(error);
}

/* At one moment, so that a plan whose attempt begins meanwhile is not missed. */
static bool list_alive(struct ledger *ledger, struct buffer *ids, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    for (sqlite3_stmt *row = ledger_row(ledger, ALIVE, NULL); row; row = ledger_next(ledger, row))
        buffer_format(ids, "%s ", row_text(row, 0).data);
    return ledger_end(ledger, !ids->failed || fail_no_memory(error), error);
}

/* The last member of a subject, in which nothing nests. */
static struct slice stored_in(struct slice subject)
{
    size_t start = subject.length - smaller(subject.length, slice_after_last(subject, '{').length + 1);
    if (!slice_ends(slice_trim(slice_first(subject, start)), "\"stored\":"))
        return slice_of("{}");
    return slice_after(slice_first(subject, subject.length - 1), start);
}

/* Every run waits for the ledger, so that is held for one plan at a time, and for no parsing. */
static bool add_needs(struct ledger *ledger, struct slice id, struct buffer *needed, uint64_t *size,
                      struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(ledger, "SELECT subject FROM approvals WHERE id = ?", CELLS(SLICE(id)));
    buffer_append(&text, stored_in(row ? row_text(row, 0) : slice_of("")));
    if (!ledger_end(ledger, !text.failed || fail_no_memory(error), error))
        return false;
    SCOPED_JSON yyjson_doc *stored = json_parse(buffer_slice(&text), "a plan in the ledger", error);
    yyjson_obj_iter items = yyjson_obj_iter_with(yyjson_doc_get_root(stored));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&items));) {
        char marked[NAME_MAX + 3];
        uint64_t item_size = 0;
        snprintf(marked, sizeof marked, "/%s/", yyjson_get_str(name));
        if (strstr(buffer_text(needed), marked))
            continue;
        buffer_append_text(needed, marked);
        if (units_parse_count(json_word(yyjson_obj_iter_get_val(name)), &item_size))
            *size += item_size;
    }
    return stored && (!needed->failed || fail_no_memory(error));
}

/* With the store's lock held: removes what no plan needs, and gives the size of the rest. */
static bool sweep(struct ledger *ledger, int folder, uint64_t *size, struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    SCOPED_BUFFER struct buffer needed = {0};
    if (!list_alive(ledger, &ids, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); rest.length;)
        if (!add_needs(ledger, slice_split(&rest, ' '), &needed, size, error))
            return false;
    SCOPED_LISTING DIR *entries = listing_open(folder, ".");
    for (const char *name = NULL; (name = listing_next(entries));) {
        char marked[NAME_MAX + 3];
        snprintf(marked, sizeof marked, "/%s/", name);
        if (!strstr(buffer_text(&needed), marked))
            tree_remove(folder, name);
    }
    return true;
}

void plan_tidy(struct ledger *ledger)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_STORE struct plan_store store = {ledger, -1, -1};
    struct error ignored;
    SCOPED_LISTING DIR *entries = locate(&path, &ignored) ? listing_open(AT_FDCWD, path.data) : NULL;
    if (listing_next(entries) && (store.folder = open(path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0 &&
        flock(store.folder, LOCK_EX | LOCK_NB) == 0)
        sweep(ledger, store.folder, &store.others_size, &ignored);
}

static bool sync_folder(int at, const char *name)
{
    SCOPED_FD int folder = openat(at, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && fsync(folder) == 0;
}

/* Makes the store, whose own name must outlast a loss of power as its contents do. */
static int open_folder(char *path)
{
    SCOPED_FD int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0 || !home_make(path))
        return take_fd(&folder);
    folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && sync_folder(folder, "..") && sync_folder(folder, "../..") ? take_fd(&folder) : -1;
}

/* By trying again and again, since a wait in flock() could not be cancelled. */
static bool lock(struct plan_store *store, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!locate(&path, error))
        return false;
    if ((store->folder = open_folder(path.data)) < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make the store of plans");
    for (uint64_t deadline = clock_now() + LOCK_PATIENCE; flock(store->folder, LOCK_EX | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot lock the store of plans");
        if (wait_for(-1, 0, (struct wait){clock_now() + 10 * MILLISECOND, store->cancel}) == WAIT_CANCELLED)
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (clock_now() >= deadline)
            return fail(error, ERROR_BUSY, "other plans are being frozen, and have not finished");
    }
    return sweep(store->ledger, store->folder, &store->others_size, error);
}

void plan_store_close(struct plan_store *store)
{
    /* Closing would not be enough if the host program has forked meanwhile. */
    if (store->folder >= 0)
        flock(store->folder, LOCK_UN);
    close_fd(&store->folder);
    buffer_free(&store->stored);
}

static bool make_room(struct plan_store *store, uint64_t size, struct error *error)
{
    if (store->folder < 0 && !lock(store, error))
        return false;
    if (store->others_size + store->size + size > MAX_STORE_SIZE) {
        fail(error, ERROR_BUSY, "the plans that are waiting hold too much of the %s that all may have",
             units_show_size(MAX_STORE_SIZE).text);
        return with_hint(error, "try again once some have been attempted or denied, or have expired");
    }
    return ledger_begin(store->ledger, LEDGER_READ, error) &&
           ledger_end(store->ledger, ledger_has_room(store->ledger, size, error), error);
}

/* Gives the work its name. A whole copy that has the name is left alone, since an attempt may have it mounted. */
static bool keep(struct plan_store *store, const char *name, bool is_there, uint64_t size, struct error *error)
{
    tree_remove(store->folder, is_there ? WORK : name);
    if ((!is_there && renameat(store->folder, WORK, store->folder, name) != 0) || fsync(store->folder) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write to the store of plans");
    store->size += size;
    if (!strstr(buffer_text(&store->stored), name)) {
        json_next(&store->stored, name);
        buffer_append_number(&store->stored, size);
    }
    return true;
}

bool plan_store_put(struct plan_store *store, struct slice bytes, struct buffer *json, struct error *error)
{
    struct digest digest = digest_of(bytes);
    bool is_inline = bytes.length <= MAX_INLINE_SIZE && utf8_is_valid(bytes) && !slice_has(bytes, '\0');
    buffer_format(json, "{\"size\":%zu,\"sha256\":\"%s\"", bytes.length, digest.hex);
    if (is_inline) {
        json_next(json, "text");
        json_write_string(json, bytes);
    }
    buffer_append_byte(json, '}');
    if (is_inline)
        return true;
    if (store->size + bytes.length > MAX_PLAN_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "the plan is larger than the limit of 1 GB");
    if (!make_room(store, bytes.length + ENTRY_COST, error))
        return false;
    struct digest found;
    bool is_there = tree_hash_file(store->folder, digest.hex, O_NOFOLLOW, bytes.length, -1, &found) &&
                    strcmp(found.hex, digest.hex) == 0;
    SCOPED_FD int file = is_there ? -1 : openat(store->folder, WORK, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    if (!is_there && (file < 0 || !file_write_all(file, bytes) || fsync(file) != 0))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write to the store of plans");
    return keep(store, digest.hex, is_there, bytes.length + ENTRY_COST, error);
}

/* Whether the folder's listing, which is left in `listing`, has the digest. Only cancellation sets the error. */
static bool is_whole(int at, const char *name, struct slice digest, int cancel, struct buffer *listing,
                     struct error *error)
{
    SCOPED_FD int folder = openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct plan_tree tree = {MAX_PLAN_SIZE, MAX_PLAN_ENTRIES, cancel};
    struct error cause = {0};
    bool is_listed = folder >= 0 && plan_tree_list(&tree, folder, &cause);
    buffer_free(listing);
    *listing = tree.listing;
    if (cause.type == ERROR_CANCELLED)
        *error = cause;
    return is_listed && slice_is(digest, digest_of(buffer_slice(listing)).hex);
}

bool plan_store_put_tree(struct plan_store *store, int folder, struct buffer *json, struct error *error)
{
    struct plan_tree tree = {MAX_PLAN_SIZE - smaller(MAX_PLAN_SIZE, store->size), MAX_PLAN_ENTRIES - store->entry_count,
                             store->cancel};
    if (!plan_tree_measure(&tree, folder, error) ||
        !make_room(store, tree.size + (tree.entries + 1) * ENTRY_COST, error))
        return false;
    SCOPED_FD int copy = mkdirat(store->folder, WORK, 0700) == 0
                             ? openat(store->folder, WORK, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                             : -1;
    if (copy < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write to the store of plans");
    bool is_copied = plan_tree_copy(&tree, folder, copy, error);
    SCOPED_BUFFER struct buffer listing = tree.listing;
    if (!is_copied) {
        tree_remove(store->folder, WORK);
        return false;
    }
    struct digest digest = digest_of(buffer_slice(&listing));
    char name[sizeof digest.hex + sizeof TREE];
    snprintf(name, sizeof name, "%s" TREE, digest.hex);
    store->entry_count += tree.entries;
    buffer_format(json, "\"sha256\":\"%s\",\"entries\":%" PRIu64 ",\"size\":%" PRIu64, digest.hex, tree.entries,
                  tree.size);
    bool is_there = is_whole(store->folder, name, slice_of(digest.hex), -1, &listing, error);
    return keep(store, name, is_there, tree.size + (tree.entries + 1) * ENTRY_COST, error);
}

static bool fail_damaged(struct slice digest, struct error *error)
{
    fail(error, ERROR_CONFLICT, "the plan's stored copy %.*s is missing or has been changed", SHOWN(digest));
    return with_hint(error, "make the plan again, and have that one approved");
}

static bool locate_item(struct slice digest, const char *ending, struct buffer *path, struct error *error)
{
    if (digest.length != sizeof(struct digest) - 1 || !text_is_made_of(digest, ""))
        return fail(error, ERROR_CONFLICT, "the plan names something that is not a digest");
    if (!locate(path, error))
        return false;
    buffer_format(path, "/%s%s", digest.data, ending);
    return !path->failed || fail_no_memory(error);
}

bool plan_store_get(yyjson_val *part, struct buffer *bytes, struct error *error)
{
    struct slice digest = json_member(part, "sha256");
    SCOPED_BUFFER struct buffer path = {0};
    struct error ignored;
    buffer_clear(bytes);
    if (!part || yyjson_is_null(part))
        return true;
    if (!locate_item(digest, "", &path, error))
        return false;
    if (yyjson_obj_get(part, "text")) {
        buffer_append(bytes, json_member(part, "text"));
    } else {
        SCOPED_FD int file = open(path.data, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        struct stat status;
        if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
            !file_read_from(file, "a part", MAX_PLAN_SIZE, -1, bytes, &ignored))
            return bytes->failed ? fail_no_memory(error) : fail_damaged(digest, error);
    }
    if (bytes->failed)
        return fail_no_memory(error);
    return slice_is(digest, digest_of(buffer_slice(bytes)).hex) || fail_damaged(digest, error);
}

bool plan_store_get_tree(yyjson_val *tree, int cancel, struct buffer *path, struct buffer *listing, struct error *error)
{
    struct slice digest = json_member(tree, "sha256");
    if (!locate_item(digest, TREE, path, error))
        return false;
    fail_damaged(digest, error);
    if (!is_whole(AT_FDCWD, path->data, digest, cancel, listing, error))
        return false;
    *error = (struct error){0};
    return true;
}
