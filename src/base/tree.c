#include "base/tree.h"

#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "base/hasher.h"
#include "base/listing.h"
#include "base/text.h"

#define MAX_FOLDER_NAMES (16 * MEGABYTE)
#define MOST_REMOVAL_DEPTH 32
#define PIECE_SIZE (256 * KILOBYTE)

struct walk {
    tree_visitor *visit;
    void *context;
    bool is_changing;
    struct buffer path;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Returns pointers into `names`, sorted and ended by NULL. */
static const char **sort_names(DIR *entries, struct buffer *names)
{
    size_t count = 0;
    for (const char *name = NULL; errno = 0, name = listing_next(entries); count++) {
        buffer_append(names, (struct slice){name, strlen(name) + 1});
        errno = names->failed ? ENOMEM : E2BIG;
        if (names->failed || names->length > MAX_FOLDER_NAMES)
            return NULL;
    }
    const char **sorted = errno ? NULL : (const char **)calloc(count + 1, sizeof *sorted);
    for (size_t i = 0; sorted && i < count; i++)
        sorted[i] = i ? sorted[i - 1] + strlen(sorted[i - 1]) + 1 : names->data;
    if (sorted)
        qsort((void *)sorted, count, sizeof *sorted, compare_names);
    return sorted;
}

static bool has_gone(const struct walk *walk)
{
    return walk->is_changing && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
}

static bool walk_folder(struct walk *walk, int at, const char *name, int depth, struct error *error)
{
    SCOPED_LISTING DIR *entries = listing_open(at, name);
    SCOPED_BUFFER struct buffer names = {0};
    SCOPED_FREE const char **sorted = entries ? sort_names(entries, &names) : NULL;
    if (!sorted)
        return has_gone(walk) ||
               fail_errno(error, ERROR_INVALID_REQUEST, "cannot list %.120s", depth ? walk->path.data : "the folder");
    size_t base = walk->path.length;
    for (const char **next = sorted; *next; next++) {
        buffer_truncate(&walk->path, base);
        buffer_format(&walk->path, "%s%s", depth ? "/" : "", *next);
        struct tree_entry entry = {dirfd(entries), *next, buffer_slice(&walk->path)};
        if (walk->path.failed)
            return fail_no_memory(error);
        if (depth >= MAX_TREE_DEPTH || entry.path.length > PATH_MAX / 2)
            return fail(error, ERROR_INVALID_REQUEST, "%.*s lies too deep: the limit is %d folders, or %d bytes",
                        SHOWN(entry.path), MAX_TREE_DEPTH, PATH_MAX / 2);
        if (fstatat(entry.at, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) != 0) {
            if (has_gone(walk))
                continue;
            return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %.*s", SHOWN(entry.path));
        }
        if (!walk->visit(walk->context, &entry, error) || (S_ISDIR(entry.status.st_mode) && !entry.is_skipped &&
                                                           !walk_folder(walk, entry.at, entry.name, depth + 1, error)))
            return false;
    }
    return true;
}

static bool walk_tree(struct walk walk, int folder, struct error *error)
{
    bool walked = walk_folder(&walk, folder, ".", 0, error);
    buffer_free(&walk.path);
    return walked;
}

bool tree_is_at_limit(const struct tree_entry *entry)
{
    return text_count(entry->path, '/') + 1 >= MAX_TREE_DEPTH || entry->path.length + NAME_MAX + 1 > PATH_MAX / 2;
}

bool tree_walk(int folder, tree_visitor *visit, void *context, struct error *error)
{
    return walk_tree((struct walk){visit, context}, folder, error);
}

bool tree_walk_changing(int folder, tree_visitor *visit, void *context, struct error *error)
{
    return walk_tree((struct walk){visit, context, true}, folder, error);
}

bool tree_hash_file(int at, const char *name, int flags, uint64_t size, int copy, struct digest *digest)
{
    SCOPED_FD int file = openat(at, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
    size_t room = smaller(size + 1, PIECE_SIZE);
    SCOPED_BUFFER struct buffer memory = {0};
    char *piece = buffer_reserve(&memory, room);
    struct stat status;
    if (file < 0 || !piece || fstat(file, &status) != 0)
        return false;
    struct hasher hasher;
    hasher_init(&hasher, size);
    uint64_t total = 0;
    for (ssize_t count = 1; count && total <= size && S_ISREG(status.st_mode); total += (uint64_t)count) {
        count = read(file, piece, room);
        if (count < 0 || (copy >= 0 && !file_write_all(copy, (struct slice){piece, (size_t)count})))
            return false;
        hasher_add(&hasher, (struct slice){piece, (size_t)count});
    }
    *digest = hasher_finish(&hasher);
    errno = ESTALE;
    return S_ISREG(status.st_mode) && total == size;
}

static void open_up(int at, const char *name)
{
    SCOPED_FD int folder = openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    (void)file_add_mode(folder, S_IRWXU);
}

/* What is too deep to hold open is moved to the top, for the next pass. */
static void empty(int top, int at, const char *name, unsigned depth, uint64_t *moved)
{
    SCOPED_LISTING DIR *entries = listing_open(at, name);
    for (const char *entry = NULL; entries && (entry = listing_next(entries));) {
        int folder = dirfd(entries);
        if (unlinkat(folder, entry, 0) == 0 || errno != EISDIR)
            continue;
        open_up(folder, entry);
        if (depth < MOST_REMOVAL_DEPTH) {
            empty(top, folder, entry, depth + 1, moved);
            unlinkat(folder, entry, AT_REMOVEDIR);
        } else {
            char aside[32];
            snprintf(aside, sizeof aside, "deep-%zu", (size_t)*moved);
            *moved += renameat(folder, entry, top, aside) == 0;
        }
    }
}

void tree_remove(int at, const char *name)
{
    if (unlinkat(at, name, 0) == 0 || errno != EISDIR)
        return;
    open_up(at, name);
    SCOPED_FD int top = openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    uint64_t moved = 0;
    for (uint64_t before = 1; top >= 0 && moved != before;) {
        before = moved;
        empty(top, top, ".", 0, &moved);
    }
    unlinkat(at, name, AT_REMOVEDIR);
}
