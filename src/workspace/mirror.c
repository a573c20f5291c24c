#include "workspace/mirror.h"

#include <fcntl.h>
#include <limits.h>

#include "base/file.h"
#include "base/links.h"
#include "base/replacement.h"
#include "base/tree.h"
#include "confine/nobody.h"
#include "workspace/git.h"

#define PIECE_SIZE (64 * KILOBYTE)
#define MAX_INDEX_SIZE (256 * MEGABYTE)

static bool look_at(struct replacement *place, int top, struct slice path, struct stat *status)
{
    bool is_there = replacement_open(place, top, path, false) &&
                    fstatat(place->folder, place->name.data, status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!is_there || !(S_ISREG(status->st_mode) || S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode)))
        *status = (struct stat){0};
    return is_there || top < 0 || errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

bool mirror_look(int top, struct slice path, struct stat *status)
{
    SCOPED_REPLACEMENT place = {-1, -1};
    return look_at(&place, top, path, status);
}

static bool permits(const struct stat *owner, const struct stat *status, mode_t wanted)
{
    return status->st_uid == owner->st_uid || S_ISLNK(status->st_mode) ||
           (status->st_mode >> (status->st_gid == owner->st_gid ? 3 : 0) & wanted) == wanted;
}

bool mirror_is_open(int top, struct slice path, bool would_write)
{
    struct stat owner;
    if (top < 0 || !nobody_is_available() || fstat(top, &owner) != 0)
        return top < 0 || !nobody_is_available();
    struct stat holder = owner;
    for (struct slice rest = path; rest.length;) {
        struct stat status;
        struct slice name = slice_split(&rest, '/');
        if (!mirror_look(top, slice_first(path, (size_t)(name.data - path.data) + name.length), &status))
            return false;
        if (!status.st_mode)
            break;
        if (!permits(&owner, &status, S_ISDIR(status.st_mode) ? S_IROTH | S_IXOTH : S_IROTH))
            return false;
        holder = rest.length ? status : holder;
    }
    return !would_write || permits(&owner, &holder, S_IWOTH);
}

uint64_t mirror_stamp(int top, struct slice path)
{
    struct stat status;
    SCOPED_REPLACEMENT place = {-1, -1};
    return !look_at(&place, top, path, &status) ? STAMP_UNKNOWN
           : status.st_mode                     ? stamp_to_keep(place.folder, place.name.data, &status)
                                                : STAMP_ABSENT;
}

int mirror_open(int top, struct slice path)
{
    struct stat status;
    SCOPED_REPLACEMENT place = {-1, -1};
    SCOPED_FD int file = replacement_open(&place, top, path, false)
                             ? openat(place.folder, place.name.data, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                             : -1;
    if (file < 0 || fstat(file, &status) != 0)
        return -1;
    errno = ESTALE;
    return S_ISREG(status.st_mode) ? take_fd(&file) : -1;
}

bool mirror_read(int top, struct slice path, uint64_t most, struct buffer *contents)
{
    struct error ignored;
    SCOPED_REPLACEMENT place = {-1, -1};
    if (replacement_open(&place, top, path, false) && link_read(place.folder, place.name.data, contents))
        return true;
    SCOPED_FD int file = mirror_open(top, path);
    if (file < 0)
        return false;
    bool is_read = file_read_from(file, "", most, -1, contents, &ignored);
    errno = EFBIG;
    return is_read;
}

static bool files_are_equal(int one, int other, struct slice path)
{
    SCOPED_FD int first = mirror_open(one, path);
    SCOPED_FD int second = mirror_open(other, path);
    SCOPED_FREE char *pieces = malloc(2 * PIECE_SIZE);
    ssize_t count = first >= 0 && second >= 0 && pieces ? 1 : -1;
    /* What both have as a hole need not be read. */
    for (off_t at = 0; count > 0; at += count) {
        off_t data[] = {lseek(first, at, SEEK_DATA), lseek(second, at, SEEK_DATA)};
        if (data[0] < 0 && data[1] < 0)
            return errno == ENXIO;
        at = (off_t)smaller((uint64_t)data[0], (uint64_t)data[1]);
        count = pread(first, pieces, PIECE_SIZE, at);
        if (count < 0 || pread(second, pieces + PIECE_SIZE, PIECE_SIZE, at) != count ||
            memcmp(pieces, pieces + PIECE_SIZE, (size_t)count) != 0)
            return false;
    }
    return count == 0;
}

bool mirror_is_alike(int one, const struct stat *first, int other, const struct stat *second, struct slice path)
{
    if (!first->st_mode || S_ISDIR(first->st_mode) || (first->st_mode ^ second->st_mode) & S_IFMT)
        return (first->st_mode & S_IFMT) == (second->st_mode & S_IFMT);
    bool is_index = S_ISREG(first->st_mode) && (slice_is(path, ".git/index") || slice_ends(path, "/.git/index"));
    if (!is_index && ((first->st_mode ^ second->st_mode) & ACCESSPERMS || first->st_size != second->st_size))
        return false;
    if (!is_index && S_ISREG(first->st_mode))
        return files_are_equal(one, other, path);
    SCOPED_BUFFER struct buffer a = {0};
    SCOPED_BUFFER struct buffer b = {0};
    return mirror_read(one, path, MAX_INDEX_SIZE, &a) && mirror_read(other, path, MAX_INDEX_SIZE, &b) &&
           (slice_equals(buffer_slice(&a), buffer_slice(&b)) ||
            (is_index && git_indexes_agree(buffer_slice(&a), buffer_slice(&b))));
}

/* The code may have closed a folder to writing, as Go does in its cache. It stays open. */
static bool open_to_write(struct replacement *place, int top, struct slice path)
{
    return replacement_open(place, top, path, false) && file_add_mode(place->folder, S_IRWXU);
}

/* A file keeps its inode, so that a process which has it open finds the contents there. */
static bool rewrite(const struct replacement *place, int file, const struct stat *like)
{
    struct stat old;
    if (fstatat(place->folder, place->name.data, &old, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(old.st_mode) ||
        old.st_nlink != 1)
        return false;
    SCOPED_FD int target =
        openat(place->folder, place->name.data, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return target >= 0 && file_copy(file, target) && fchmod(target, like->st_mode & ACCESSPERMS) == 0 &&
           futimens(target, (struct timespec[]){like->st_atim, like->st_mtim}) == 0;
}

bool mirror_add(int from, int to, struct slice path)
{
    struct stat status;
    struct slice above = slice_first(path, path.length - slice_after_last(path, '/').length - slice_has(path, '/'));
    SCOPED_BUFFER struct buffer target = {0};
    SCOPED_REPLACEMENT source = {-1, -1};
    SCOPED_REPLACEMENT place = replacement_make("mirror");
    if (!look_at(&source, from, path, &status) || !status.st_mode)
        return errno == ENOENT || errno == ENOTDIR;
    if (!open_to_write(&place, to, path) &&
        (errno != ENOENT || !above.length || !mirror_add(from, to, above) || !open_to_write(&place, to, path)))
        return false;
    if (S_ISDIR(status.st_mode))
        return replacement_make_folder(&place, status.st_mode);
    SCOPED_FD int file = S_ISREG(status.st_mode) ? mirror_open(from, path) : -1;
    if (file >= 0 && rewrite(&place, file, &status))
        return true;
    bool is_drafted = S_ISREG(status.st_mode)
                          ? file >= 0 && replacement_draft_file(&place, status.st_mode) && file_copy(file, place.file)
                          : link_read(source.folder, source.name.data, &target) &&
                                replacement_draft_link(&place, buffer_slice(&target));
    return is_drafted &&
           utimensat(place.folder, place.draft, (struct timespec[]){status.st_atim, status.st_mtim},
                     AT_SYMLINK_NOFOLLOW) == 0 &&
           replacement_commit(&place, 0);
}

bool mirror_remove(int top, struct slice path)
{
    SCOPED_REPLACEMENT place = {-1, -1};
    if (!open_to_write(&place, top, path))
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
    tree_remove(place.folder, place.name.data);
    return replacement_remove(&place);
}
