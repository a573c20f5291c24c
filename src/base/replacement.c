#include "base/replacement.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "base/digest.h"
#include "base/file.h"

struct replacement replacement_make(const char *id)
{
    struct replacement replacement = {-1, -1};
    char random[17];
    if (!id)
        random_hex(random, sizeof random);
    snprintf(replacement.draft, sizeof replacement.draft, ".cloche-%.16s", id ? id : random);
    return replacement;
}

/* Only root can give a file away. Anyone else's is theirs already, and keeps its group if they are in that. */
static void hand_over(int folder, const char *name, const char *model)
{
    struct stat status;
    bool is_replaced = model && fstatat(folder, model, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (is_replaced || (geteuid() == 0 && fstat(folder, &status) == 0))
        (void)!fchownat(folder, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW);
}

static int open_folder(int top, struct slice path, bool makes_way)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&text, "./%.*s", (int)path.length, path.data);
    int folder = text.failed ? -1 : open_beneath(top, text.data, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (folder >= 0 || errno != ENOENT || !makes_way || !path.length)
        return folder;
    SCOPED_REPLACEMENT above = {-1, -1};
    return replacement_open(&above, top, path, true) && replacement_make_folder(&above, 0777)
               ? open_folder(top, path, false)
               : -1;
}

bool replacement_open(struct replacement *replacement, int top, struct slice path, bool makes_way)
{
    struct slice name = slice_after_last(path, '/');
    replacement_close(replacement);
    buffer_append(&replacement->name, name);
    errno = EINVAL;
    if (replacement->name.failed || !name.length || slice_is(name, ".") || slice_is(name, ".."))
        return false;
    replacement->folder =
        open_folder(top, slice_first(path, path.length - smaller(path.length, name.length + 1)), makes_way);
    return replacement->folder >= 0;
}

bool replacement_draft_file(struct replacement *replacement, mode_t mode)
{
    unlinkat(replacement->folder, replacement->draft, 0);
    replacement->file = openat(replacement->folder, replacement->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (!(replacement->has_draft = replacement->file >= 0))
        return false;
    hand_over(replacement->folder, replacement->draft, replacement->name.data);
    /* A file system without modes refuses. */
    return fchmod(replacement->file, mode & ACCESSPERMS) == 0 || errno == EPERM;
}

bool replacement_draft_link(struct replacement *replacement, struct slice target)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append(&text, target);
    unlinkat(replacement->folder, replacement->draft, 0);
    replacement->has_draft = symlinkat(buffer_text(&text), replacement->folder, replacement->draft) == 0;
    if (replacement->has_draft)
        hand_over(replacement->folder, replacement->draft, replacement->name.data);
    return replacement->has_draft;
}

bool replacement_commit(struct replacement *replacement, unsigned flags)
{
    int folder = replacement->folder;
    close_fd(&replacement->file);
    /* Some file systems take no flags. */
    if (replacement->has_draft && renameat2(folder, replacement->draft, folder, replacement->name.data, flags) != 0 &&
        (errno != EINVAL || renameat(folder, replacement->draft, folder, replacement->name.data) != 0))
        return false;
    replacement->has_draft = false;
    return true;
}

bool replacement_make_folder(struct replacement *replacement, mode_t mode)
{
    if (mkdirat(replacement->folder, replacement->name.data, (mode & ACCESSPERMS) | S_IRWXU) != 0)
        return errno == EEXIST;
    hand_over(replacement->folder, replacement->name.data, NULL);
    return true;
}

bool replacement_remove(struct replacement *replacement)
{
    return unlinkat(replacement->folder, replacement->name.data, 0) == 0 ||
           (errno == EISDIR && unlinkat(replacement->folder, replacement->name.data, AT_REMOVEDIR) == 0) ||
           errno == ENOENT;
}

void replacement_close(struct replacement *replacement)
{
    int cause = errno;
    if (replacement->has_draft)
        unlinkat(replacement->folder, replacement->draft, 0);
    replacement->has_draft = false;
    close_fd(&replacement->file);
    close_fd(&replacement->folder);
    buffer_free(&replacement->name);
    errno = cause;
}

bool replacement_write(int top, const char *path, struct slice contents, bool is_durable)
{
    SCOPED_REPLACEMENT place = replacement_make("draft");
    if (!replacement_open(&place, top, slice_of(path), false) || !replacement_draft_file(&place, 0600) ||
        !file_write_all(place.file, contents) || (is_durable && fsync(place.file) != 0) ||
        !replacement_commit(&place, 0))
        return false;
    SCOPED_FD int folder = is_durable ? openat(place.folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return !is_durable || fsync(folder) == 0;
}
