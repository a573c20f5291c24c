#include "wire/files/trees.h"

#include <inttypes.h>

#include "wire/files/upload.h"

#define ENTRY_CHARGE (4 * KILOBYTE)
/* Past this, a folder's entries might have no path. */
#define LONG_PATH (MAX_PATH_LENGTH - MAX_NAME_LENGTH - 2)

static struct file_path path_of(const struct walk_path *path)
{
    return (struct file_path){buffer_slice(&path->text), path->given};
}

static int walk_from(struct walk_path *path, struct slice top)
{
    buffer_append(&path->text, top);
    path->given = path->text.length;
    return path->text.failed ? ENOMEM : 0;
}

static int walk_down(struct walk_path *path, struct slice name)
{
    buffer_append_byte(&path->text, '/');
    buffer_append(&path->text, name);
    return path->text.failed ? ENOMEM : path->text.length >= MAX_PATH_LENGTH ? ENAMETOOLONG : 0;
}

/* False at the top. */
static bool walk_up(struct walk_path *path)
{
    if (path->text.length <= path->given)
        return false;
    buffer_truncate(&path->text, path->text.length - slice_after_last(buffer_slice(&path->text), '/').length - 1);
    return true;
}

static bool ends_in_dots(struct slice path)
{
    return slice_ends(path, "/.") || slice_ends(path, "/..");
}

/* Whether its name may be taken away. */
static int look_at_top(struct file_system *system, struct slice path, struct file_entry *entry)
{
    int status = system->calls->stat(system, file_path_of(path), false, entry);
    return status ? status : entry->is_mount ? EBUSY : ends_in_dots(path) ? EINVAL : 0;
}

void removal_free(struct file_system *system, struct removal *removal)
{
    file_system_close(system, &removal->folder);
    buffer_free(&removal->path.text);
    *removal = (struct removal){0};
}

/* A folder that lies too deep is moved to the top, where its turn comes again. */
static int lift(struct file_system *system, struct removal *removal, uint64_t tag)
{
    struct walk_path *path = &removal->path;
    SCOPED_BUFFER struct buffer name = {0};
    buffer_format(&name, "%.*s/.cloche-%" PRIx64, (int)path->given, path->text.data, tag + ++removal->lifted);
    if (name.failed || name.length > LONG_PATH)
        return name.failed ? ENOMEM : ENAMETOOLONG;
    return system->calls->rename(system, path_of(path), (struct file_path){buffer_slice(&name), path->given});
}

/* Only one folder is open at a time. What has been seen of its parent has gone, so that is read from the start. */
static int remove_next(struct file_system *system, struct removal *removal, uint64_t tag)
{
    const struct file_calls *calls = system->calls;
    struct walk_path *path = &removal->path;
    struct file_entry entry = {0};
    int status = removal->folder ? 0 : calls->open(system, path_of(path), OPEN_TO_LIST, &removal->folder);
    if (!status)
        status = calls->next(system, removal->folder, &entry);
    if (status || entry.name.length == 0) {
        /* One that cannot be read may be empty. */
        file_system_close(system, &removal->folder);
        int removed = calls->unlink(system, path_of(path), true);
        if (removed && removed != ENOENT)
            return status ? status : removed;
        return walk_up(path) ? EINPROGRESS : 0;
    }
    if ((status = entry.is_mount ? EBUSY : walk_down(path, entry.name)))
        return status;
    if (entry.type == FILE_FOLDER && path->text.length <= LONG_PATH) {
        file_system_close(system, &removal->folder);
        return EINPROGRESS;
    }
    status = entry.type == FILE_FOLDER ? lift(system, removal, tag) : calls->unlink(system, path_of(path), false);
    walk_up(path);
    return status && status != ENOENT ? status : EINPROGRESS;
}

int removal_step(struct file_system *system, struct removal *removal, struct slice path, uint64_t tag)
{
    struct file_entry entry;
    if (removal->path.given)
        return remove_next(system, removal, tag);
    path = path_without_slashes(path);
    int status = look_at_top(system, path, &entry);
    if (status || entry.type != FILE_FOLDER)
        return status ? status : system->calls->unlink(system, file_path_of(path), false);
    return (status = walk_from(&removal->path, path)) ? status : EINPROGRESS;
}

static void stop_copying(struct file_system *system, struct move *move)
{
    while (move->depth)
        file_system_close(system, &move->folders[--move->depth]);
    file_system_close(system, &move->source);
    file_system_close(system, &move->target);
    if (system->writer == move)
        system->writer = NULL;
}

void move_free(struct file_system *system, struct move *move)
{
    stop_copying(system, move);
    removal_free(system, &move->removal);
    buffer_free(&move->from.text);
    buffer_free(&move->to.text);
    *move = (struct move){0};
}

/* Returns 0 at the top. */
static int finish_entry(struct file_system *system, struct move *move)
{
    struct file_entry entry;
    int status = system->calls->stat(system, path_of(&move->from), false, &entry);
    /* The copy must stay removable. */
    entry.mode |= !status && entry.type == FILE_FOLDER ? 0700 : 0;
    if (!status && entry.type != FILE_LINK)
        status = system->calls->set_attributes(system, path_of(&move->to), &entry);
    /* Some file systems keep no modes. */
    if (status && status != EPERM && status != ENOTSUP)
        return status;
    return walk_up(&move->from) && walk_up(&move->to) ? EINPROGRESS : 0;
}

static int begin_entry(struct file_system *system, struct move *move, const struct file_entry *entry)
{
    const struct file_calls *calls = system->calls;
    struct file_path from = path_of(&move->from);
    struct file_path to = path_of(&move->to);
    int status = entry->is_mount ? EBUSY : entry->type == FILE_OTHER ? EINVAL : move->room < ENTRY_CHARGE ? ENOSPC : 0;
    if (status)
        return status;
    move->room -= ENTRY_CHARGE;
    move->offset = 0;
    if (entry->type == FILE_LINK)
        return (status = calls->make_link(system, to, entry->target)) ? status : finish_entry(system, move);
    if (entry->type == FILE_REGULAR && !(status = calls->open(system, from, OPEN_TO_READ, &move->source)))
        status = calls->open(system, to, OPEN_TO_CREATE, &move->target);
    if (entry->type == FILE_FOLDER && !(status = move->depth < MAX_COPY_DEPTH ? calls->make_folder(system, to) : ELOOP))
        status = calls->open(system, from, OPEN_TO_LIST, &move->folders[move->depth++]);
    return status ? status : EINPROGRESS;
}

static int copy_bytes(struct file_system *system, struct move *move)
{
    SCOPED_BUFFER struct buffer piece = {0};
    int status = system->calls->read(system, move->source, move->offset, FILE_PIECE_SIZE, &piece);
    if (status || piece.length > move->room)
        return status ? status : ENOSPC;
    if (piece.length == 0) {
        file_system_close(system, &move->source);
        file_system_close(system, &move->target);
        return finish_entry(system, move);
    }
    status = system->calls->write(system, move->target, move->offset, buffer_slice(&piece));
    move->offset += piece.length;
    move->room -= piece.length;
    return status ? status : EINPROGRESS;
}

static int copy_next(struct file_system *system, struct move *move)
{
    struct file_entry entry;
    if (move->source)
        return copy_bytes(system, move);
    struct open_file **folder = &move->folders[move->depth - 1];
    int status = system->calls->next(system, *folder, &entry);
    if (!status && entry.name.length == 0) {
        file_system_close(system, folder);
        move->depth--;
        return finish_entry(system, move);
    }
    status = status ? status : walk_down(&move->from, entry.name);
    status = status ? status : walk_down(&move->to, entry.name);
    return status ? status : begin_entry(system, move, &entry);
}

/* Takes the status of a step of copying. */
static int settle(struct file_system *system, struct move *move, int status, struct slice to)
{
    if (status == EINPROGRESS)
        return status;
    stop_copying(system, move);
    move->failure = status ? status : system->calls->rename(system, path_of(&move->to), file_path_of(to));
    move->stage = MOVE_REMOVING;
    return EINPROGRESS;
}

/* So that nothing is copied for a rename that must fail. */
static int check_destination(struct file_system *system, struct slice to, enum file_type moved)
{
    struct file_entry old;
    if (system->calls->stat(system, file_path_of(to), false, &old))
        return 0;
    if ((old.type == FILE_FOLDER) != (moved == FILE_FOLDER))
        return old.type == FILE_FOLDER ? EISDIR : ENOTDIR;
    return old.is_mount ? EBUSY : ends_in_dots(to) ? EINVAL : 0;
}

static int begin_move(struct file_system *system, struct move *move, struct slice from, struct slice to, uint64_t tag)
{
    const struct file_calls *calls = system->calls;
    struct file_entry entry;
    int status = look_at_top(system, from, &entry);
    status = status ? status : check_destination(system, to, entry.type);
    /* Before any folder is made in it. */
    if (!status && slice_starts(slice_after(to, from.length), "/") && slice_equals(slice_first(to, from.length), from))
        status = entry.type == FILE_FOLDER ? EINVAL : ENOTDIR;
    status = status ? status : file_make_folders(system, to);
    status = status ? status : calls->rename(system, file_path_of(from), file_path_of(to));
    if (status != EXDEV || system->writer)
        return status == EXDEV ? EAGAIN : status;

    SCOPED_BUFFER struct buffer name = {0};
    buffer_format(&name, "%.*s.cloche-%" PRIx64, (int)(to.length - slice_after_last(to, '/').length), to.data, tag);
    if (name.failed || walk_from(&move->from, from) || walk_from(&move->to, buffer_slice(&name)))
        return ENOMEM;
    system->writer = move;
    move->stage = MOVE_COPYING;
    move->room = calls->room ? calls->room(system, path_of(&move->to), UINT64_MAX) : UINT64_MAX;
    status = calls->stat(system, file_path_of(from), false, &entry);
    return settle(system, move, status ? status : begin_entry(system, move, &entry), to);
}

static int remove_the_other(struct file_system *system, struct move *move, uint64_t tag)
{
    const struct walk_path *path = move->failure ? &move->to : &move->from;
    int status = removal_step(system, &move->removal, slice_first(buffer_slice(&path->text), path->given), tag);
    return status != EINPROGRESS && move->failure ? move->failure : status;
}

int move_step(struct file_system *system, struct move *move, struct slice from, struct slice to, uint64_t tag)
{
    if (move->stage == MOVE_NEW)
        return begin_move(system, move, path_without_slashes(from), to, tag);
    return move->stage == MOVE_COPYING ? settle(system, move, copy_next(system, move), to)
                                       : remove_the_other(system, move, tag);
}

int move_abort(struct file_system *system, struct move *move, uint64_t tag)
{
    if (move->stage == MOVE_NEW)
        return ECANCELED;
    return move->stage == MOVE_COPYING ? settle(system, move, ECANCELED, (struct slice){0})
                                       : remove_the_other(system, move, tag);
}
