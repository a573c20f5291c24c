#include "workspace/archive.h"

#include <fcntl.h>
#include <limits.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/replacement.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/wait.h"
#include "wire/frame.h"
#include "workspace/mirror.h"

#define MAGIC_START "cloche-sandbox "
#define MAGIC MAGIC_START "1\n"
#define END UINT64_MAX
#define PIECE_SIZE (64 * KILOBYTE)

struct digest archive_base(int top, struct slice path)
{
    struct stat status;
    struct digest digest = {""};
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_REPLACEMENT place = {-1, -1};
    if (!mirror_look(top, path, &status))
        return digest;
    if (!status.st_mode || S_ISDIR(status.st_mode))
        return status.st_mode ? (struct digest){"folder"} : (struct digest){"none"};
    if (S_ISLNK(status.st_mode))
        return mirror_read(top, path, 0, &text) ? digest_of(buffer_slice(&text)) : digest;
    return replacement_open(&place, top, path, false) &&
                   tree_hash_file(place.folder, place.name.data, O_NOFOLLOW, (uint64_t)status.st_size, -1, &digest)
               ? digest
               : (struct digest){""};
}

static bool check_wanted(const struct archive *archive, struct error *error)
{
    return !wait_is_cancelled(archive->cancel) || fail(error, ERROR_CANCELLED, "cancelled");
}

static bool put(struct archive *archive, struct slice bytes, struct error *error)
{
    hasher_add(&archive->hasher, bytes);
    return check_wanted(archive, error) &&
           (!bytes.length || fwrite(bytes.data, bytes.length, 1, archive->stream) == 1 ||
            fail_errno(error, ERROR_UNAVAILABLE, "cannot write the archive"));
}

static bool put_all(struct archive *archive, const struct buffer *bytes, struct error *error)
{
    return bytes->failed ? fail_no_memory(error) : put(archive, buffer_slice(bytes), error);
}

static bool put_file(struct archive *archive, int upper, const struct change *change, struct error *error)
{
    char piece[PIECE_SIZE];
    SCOPED_FD int file = mirror_open(upper, change->path);
    for (uint64_t left = change->size; left;) {
        ssize_t count = file < 0 ? -1 : read(file, piece, smaller(left, sizeof piece));
        if (count <= 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot read %.300s", change->path.data);
        if (!put(archive, (struct slice){piece, (size_t)count}, error))
            return false;
        left -= (uint64_t)count;
    }
    return true;
}

/* Of a conflict, the file that the change was made to is no longer known. */
static bool put_change(struct archive *archive, const struct layer *layer, const struct change *change,
                       struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    SCOPED_BUFFER struct buffer target = {0};
    struct stat status;
    const struct workspace_folder *folder = &layer->workspace->folders[change->folder];
    int upper = layer->parts[change->folder].upper;
    if (change->is_conflict) {
        fail(error, ERROR_CONFLICT, "%s/%.300s changed on the host too, since the sandbox had it", folder->guest.data,
             change->path.data);
        return with_hint(error, "discard the sandbox's change to it first");
    }
    if (!mirror_look(upper, change->path, &status) ||
        (S_ISLNK(change->mode) && !mirror_read(upper, change->path, 0, &target)))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot read %.300s", change->path.data);
    frame_put_number(&out, change->folder);
    frame_put_number(&out, change->mode & (S_IFMT | ACCESSPERMS));
    frame_put_number(&out, (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec);
    frame_put_number(&out, S_ISREG(change->mode) ? change->size : target.length);
    struct digest base = archive_base(folder->source, change->path);
    const struct slice texts[] = {change->path, slice_of(base.hex)};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        frame_put_number(&out, texts[i].length);
        buffer_append(&out, texts[i]);
    }
    return put_all(archive, &out, error) &&
           (S_ISREG(change->mode) ? put_file(archive, upper, change, error) : put_all(archive, &target, error));
}

bool archive_write(struct archive *archive, struct slice head, const struct changes *changes, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    hasher_init(&archive->hasher, GIGABYTE);
    buffer_append_text(&out, MAGIC);
    frame_put_number(&out, head.length);
    buffer_append(&out, head);
    if (!put_all(archive, &out, error))
        return false;
    EACH_CHANGE (change, changes)
        if (change->kind && !put_change(archive, changes->layer, change, error))
            return false;
    buffer_clear(&out);
    frame_put_number(&out, END);
    return put_all(archive, &out, error) &&
           ((fputs(hasher_finish(&archive->hasher).hex, archive->stream) >= 0 && fflush(archive->stream) == 0) ||
            fail_errno(error, ERROR_UNAVAILABLE, "cannot write the archive"));
}

static bool fail_damaged(const char *how, struct error *error)
{
    fail(error, ERROR_INVALID_REQUEST, "the archive is damaged: %s", how);
    return with_hint(error, "copy it again as a binary file, or export it again");
}

static bool take(struct archive *archive, char *bytes, size_t count, struct error *error)
{
    bool is_read = !count || fread(bytes, count, 1, archive->stream) == 1;
    if (is_read)
        hasher_add(&archive->hasher, (struct slice){bytes, count});
    return check_wanted(archive, error) && (is_read || fail_damaged("it is cut short", error));
}

static bool take_number(struct archive *archive, uint64_t *number, struct error *error)
{
    char bytes[sizeof *number] = "";
    bool is_read = take(archive, bytes, sizeof bytes, error);
    *number = frame_take_number(&(struct frame){.rest = {bytes, sizeof bytes}});
    return is_read;
}

static bool take_text(struct archive *archive, uint64_t length, uint64_t most, struct buffer *text, struct error *error)
{
    buffer_clear(text);
    if (length > most)
        return fail_damaged("a name in it is too long", error);
    char *room = buffer_reserve(text, length);
    if (!room)
        return fail_no_memory(error);
    if (!take(archive, room, length, error))
        return false;
    buffer_commit(text, length);
    return !slice_has(buffer_slice(text), '\0') || fail_damaged("a name in it holds a NUL", error);
}

static bool take_counted(struct archive *archive, uint64_t most, struct buffer *text, struct error *error)
{
    uint64_t length = 0;
    return take_number(archive, &length, error) && take_text(archive, length, most, text, error);
}

bool archive_read_head(struct archive *archive, struct buffer *head, struct error *error)
{
    char magic[sizeof MAGIC] = "";
    hasher_init(&archive->hasher, GIGABYTE);
    if (take(archive, magic, strlen(MAGIC), error) && strcmp(magic, MAGIC) == 0)
        return take_counted(archive, MEGABYTE, head, error);
    if (slice_starts(slice_of(magic), MAGIC_START) && !strchr(magic, '\r'))
        return fail(error, ERROR_INVALID_REQUEST, "the archive is from a later version of Cloche: upgrade this one");
    fail(error, ERROR_INVALID_REQUEST, "that is not an archive of a sandbox");
    return with_hint(error, "make one with cloche sandbox export; if it has been compressed, unpack it first");
}

static bool is_plain_path(struct slice path)
{
    bool is_plain = path.length && !slice_ends(path, "/") && text_count(path, '/') < MAX_TREE_DEPTH;
    while (is_plain && path.length) {
        struct slice name = slice_split(&path, '/');
        is_plain = name.length && name.length <= NAME_MAX && !slice_is(name, ".") && !slice_is(name, "..");
    }
    return is_plain;
}

static bool check_end(struct archive *archive, struct error *error)
{
    struct digest found = {""};
    bool is_whole = fread(found.hex, sizeof found.hex - 1, 1, archive->stream) == 1 &&
                    strcmp(found.hex, hasher_finish(&archive->hasher).hex) == 0 && fgetc(archive->stream) == EOF;
    *error = (struct error){0};
    return is_whole || fail_damaged("its digest does not hold", error);
}

static bool take_contents(struct archive *archive, int file, struct error *error)
{
    char piece[PIECE_SIZE];
    while (archive->unread) {
        size_t count = smaller(archive->unread, sizeof piece);
        if (!take(archive, piece, count, error))
            return false;
        if (file >= 0 && !file_write_all(file, (struct slice){piece, count}))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
        archive->unread -= count;
    }
    return true;
}

bool archive_read_entry(struct archive *archive, struct archive_entry *entry, struct error *error)
{
    SCOPED_BUFFER struct buffer base = {0};
    uint64_t folder = 0;
    uint64_t mode = 0;
    if (!take_contents(archive, -1, error) || !take_number(archive, &folder, error))
        return false;
    if (folder == END) {
        (void)check_end(archive, error);
        return false;
    }
    if (!take_number(archive, &mode, error) || !take_number(archive, &entry->modified, error) ||
        !take_number(archive, &entry->size, error) || !take_counted(archive, PATH_MAX - 1, &entry->path, error) ||
        !take_counted(archive, sizeof entry->base.hex - 1, &base, error))
        return false;
    uint64_t kind = mode & ~(uint64_t)ACCESSPERMS;
    if (folder >= MAX_MOUNTS || !(kind == S_IFREG || kind == S_IFLNK || ((kind == S_IFDIR || !mode) && !entry->size)))
        return fail_damaged("it holds something that is no file, folder or link", error);
    if (!is_plain_path(buffer_slice(&entry->path)))
        return fail_damaged("a path in it could lead outside the sandbox", error);
    entry->folder = folder;
    entry->mode = (mode_t)mode;
    snprintf(entry->base.hex, sizeof entry->base.hex, "%s", buffer_text(&base));
    archive->unread = entry->size;
    return true;
}

static bool draft_entry(struct archive *archive, const struct archive_entry *entry, struct replacement *place,
                        struct error *error)
{
    SCOPED_BUFFER struct buffer target = {0};
    struct timespec times[] = {clock_timespec(entry->modified), clock_timespec(entry->modified)};
    if (S_ISDIR(entry->mode))
        return replacement_make_folder(place, entry->mode);
    if (S_ISREG(entry->mode))
        return replacement_draft_file(place, entry->mode) && take_contents(archive, place->file, error) &&
               futimens(place->file, times) == 0;
    archive->unread = 0;
    return take_text(archive, entry->size, PATH_MAX - 1, &target, error) &&
           replacement_draft_link(place, buffer_slice(&target));
}

bool archive_extract(struct archive *archive, const struct archive_entry *entry, int top, struct error *error)
{
    struct stat found;
    struct slice path = buffer_slice(&entry->path);
    SCOPED_REPLACEMENT place = replacement_make(NULL);
    *error = (struct error){0};
    bool is_done = mirror_look(top, path, &found);
    if (is_done && found.st_mode && (!entry->mode || S_ISDIR(found.st_mode) != S_ISDIR(entry->mode)))
        is_done = mirror_remove(top, path);
    if (is_done && entry->mode)
        is_done = replacement_open(&place, top, path, false) && draft_entry(archive, entry, &place, error) &&
                  replacement_commit(&place, 0);
    return is_done ||
           (!error->type && fail_errno(error, ERROR_INVALID_REQUEST, "cannot make the archive's %.300s", path.data));
}
