#include "supervisor/plans/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>

#include "base/tree.h"
#include "base/wait.h"
#include "broker/grants.h"

/* With more entries than this, syncing the whole file system is quicker than syncing each. */
#define MOST_SYNCED_SINGLY 256

struct pass {
    struct plan_tree *tree;
    bool lists;
    int copy; /* or -1 */
};

static bool fail_to_store(const struct tree_entry *entry, struct error *error)
{
    return fail_errno(error, ERROR_UNAVAILABLE, "cannot store %.*s", SHOWN(entry->path));
}

static void add_line(struct plan_tree *tree, char kind, const struct tree_entry *entry, const char *detail)
{
    buffer_format(&tree->listing, "%c %jd %s%c%s%c", kind,
                  (intmax_t)(S_ISREG(entry->status.st_mode) ? entry->status.st_size : 0), entry->path.data, 0, detail,
                  0);
}

static bool take_file(const struct pass *pass, const struct tree_entry *entry, struct error *error)
{
    bool is_program = entry->status.st_mode & S_IXUSR;
    SCOPED_FD int copy = -1;
    if (pass->copy >= 0 &&
        ((copy = open_beneath(pass->copy, entry->path.data, O_WRONLY | O_CREAT | O_EXCL, RESOLVE_NO_SYMLINKS)) < 0 ||
         fchmod(copy, is_program ? 0555 : 0444) != 0))
        return fail_to_store(entry, error);
    struct digest digest;
    if (tree_hash_file(entry->at, entry->name, O_NOFOLLOW, (uint64_t)entry->status.st_size, copy, &digest)) {
        add_line(pass->tree, is_program ? 'x' : 'f', entry, digest.hex);
        return true;
    }
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        return fail_to_store(entry, error);
    if (errno != ESTALE)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %.*s", SHOWN(entry->path));
    fail(error, ERROR_INVALID_REQUEST, "%.*s changed while it was being read", SHOWN(entry->path));
    return with_hint(error, "mount a folder that nothing is writing in");
}

static bool take_link(const struct pass *pass, const struct tree_entry *entry, struct error *error)
{
    char target[PATH_MAX + 1] = "";
    if (readlinkat(entry->at, entry->name, target, PATH_MAX) <= 0)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read the link %.*s", SHOWN(entry->path));
    add_line(pass->tree, 'l', entry, target);
    return pass->copy < 0 || symlinkat(target, pass->copy, entry->path.data) == 0 || fail_to_store(entry, error);
}

static bool take_folder(const struct pass *pass, const struct tree_entry *entry, struct error *error)
{
    add_line(pass->tree, 'd', entry, "");
    return pass->copy < 0 ||
           (mkdirat(pass->copy, entry->path.data, 0700) == 0 && fchmodat(pass->copy, entry->path.data, 0755, 0) == 0) ||
           fail_to_store(entry, error);
}

static bool take_entry(void *context, struct tree_entry *entry, struct error *error)
{
    const struct pass *pass = context;
    struct plan_tree *tree = pass->tree;
    mode_t mode = entry->status.st_mode;
    if (wait_is_cancelled(tree->cancel))
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) {
        fail(error, ERROR_INVALID_REQUEST, "%.*s is a %s, and a plan holds only files, folders and links",
             SHOWN(entry->path),
             S_ISFIFO(mode)   ? "pipe"
             : S_ISSOCK(mode) ? "socket"
                              : "device");
        return with_hint(error, "remove it, or mount a narrower folder");
    }
    tree->size = add_saturating(tree->size, S_ISREG(mode) ? (uint64_t)entry->status.st_size : 0);
    if (++tree->entries > tree->most_entries || tree->size > tree->most_size) {
        fail(error, ERROR_INVALID_REQUEST, "it holds too %s for one plan",
             tree->size > tree->most_size ? "much" : "many files");
        return with_hint(error, "mount a narrower folder: a plan holds up to 1 GB, in up to 50,000 files and folders");
    }
    if (!pass->lists)
        return true;
    return (S_ISREG(mode) ? take_file : S_ISDIR(mode) ? take_folder : take_link)(pass, entry, error);
}

static bool walk(struct pass pass, int folder, struct error *error)
{
    pass.tree->size = pass.tree->entries = 0;
    return tree_walk(folder, take_entry, &pass, error) && (!pass.tree->listing.failed || fail_no_memory(error));
}

bool plan_tree_measure(struct plan_tree *tree, int folder, struct error *error)
{
    return walk((struct pass){tree, false, -1}, folder, error);
}

bool plan_tree_list(struct plan_tree *tree, int folder, struct error *error)
{
    return walk((struct pass){tree, true, -1}, folder, error);
}

/* A link is judged in the finished copy, where the links that it leads through can no longer change. */
static bool finish_entry(void *context, struct tree_entry *entry, struct error *error)
{
    const struct pass *pass = context;
    if (S_ISLNK(entry->status.st_mode)) {
        SCOPED_FD int target = open_beneath(pass->copy, entry->path.data, O_PATH, 0);
        if (target >= 0 || errno == ENOENT || errno == ENOTDIR)
            return true;
        if (errno != EXDEV)
            return fail_errno(error, ERROR_INVALID_REQUEST, "cannot follow the link %.*s", SHOWN(entry->path));
        fail(error, ERROR_INVALID_REQUEST, "the link %.*s is absolute, or leads out of the folder", SHOWN(entry->path));
        return with_hint(error, "make it a relative link within the folder, or put a copy in its place");
    }
    if (pass->tree->entries > MOST_SYNCED_SINGLY)
        return true;
    SCOPED_FD int file = openat(entry->at, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return (file >= 0 && fsync(file) == 0) || fail_to_store(entry, error);
}

bool plan_tree_copy(struct plan_tree *tree, int folder, int copy, struct error *error)
{
    struct pass pass = {tree, true, copy};
    if (!walk(pass, folder, error) || !tree_walk(copy, finish_entry, &pass, error))
        return false;
    return (fchmod(copy, 0755) == 0 && (tree->entries > MOST_SYNCED_SINGLY ? syncfs(copy) : fsync(copy)) == 0) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot store the copy");
}

struct plan_entry plan_tree_next(struct slice *listing)
{
    struct plan_entry entry = {slice_split(listing, ' ').data[0]};
    entry.size = slice_split(listing, ' ');
    entry.path = slice_split(listing, '\0');
    entry.detail = slice_split(listing, '\0');
    return entry;
}
