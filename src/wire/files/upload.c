#include "wire/files/upload.h"

/* What a name is taken to cost. */
#define NAME_CHARGE UINT64_C(512)

int file_make_folders(struct file_system *system, struct slice path)
{
    struct file_entry entry;
    for (size_t length = 1; length < path.length; length++) {
        if (path.data[length] != '/')
            continue;
        struct file_path folder = file_path_of(slice_first(path, length));
        int status = system->calls->stat(system, folder, true, &entry);
        if (status == ENOENT && (status = system->calls->make_folder(system, folder)) == EEXIST)
            status = system->calls->stat(system, folder, true, &entry);
        else if (!status && entry.type != FILE_FOLDER)
            status = ENOTDIR;
        if (status)
            return status;
    }
    return 0;
}

void upload_drop(struct file_system *system, struct upload *upload)
{
    if (upload->stage)
        system->staged -= upload->size;
    if (system->writer == upload)
        system->writer = NULL;
    file_system_close(system, &upload->stage);
    file_system_close(system, &upload->target);
    *upload = (struct upload){0};
}

static int drop_on_failure(struct file_system *system, struct upload *upload, int status)
{
    if (status)
        upload_drop(system, upload);
    return status;
}

int upload_begin(struct file_system *system, struct upload *upload, struct slice path, uint64_t size)
{
    struct file_entry old = {0};
    int status = slice_ends(path, "/") ? EISDIR : system->calls->stat(system, file_path_of(path), true, &old);
    if (status ? status != ENOENT : old.type == FILE_FOLDER)
        return status ? status : EISDIR;
    upload->most = add_saturating(status ? 0 : old.size, system->disk);
    status = system->calls->open(system, file_path_of(path), OPEN_TO_STAGE, &upload->stage);
    if (!status && size > smaller(upload->most, upload->stage->most))
        status = ENOSPC;
    return drop_on_failure(system, upload, status);
}

int upload_add(struct file_system *system, struct upload *upload, struct slice bytes)
{
    if (!upload->stage || upload->target)
        return EBADF;
    int status = upload->size + bytes.length > upload->most || system->staged + bytes.length > upload->stage->most
                     ? ENOSPC
                     : system->calls->write(system, upload->stage, upload->size, bytes);
    if (!status) {
        upload->size += bytes.length;
        system->staged += bytes.length;
    }
    return drop_on_failure(system, upload, status);
}

static int open_target(struct file_system *system, struct upload *upload, struct file_path path)
{
    int status = upload->stage ? system->calls->adopt(system, upload->stage, path) : EXDEV;
    if (status != EXDEV)
        return status;
    status = system->calls->open(system, path, OPEN_TO_CREATE, &upload->target);
    upload->is_new = !status;
    return status == EEXIST ? system->calls->open(system, path, OPEN_TO_WRITE, &upload->target) : status;
}

/* There is no target afterwards if the stage could simply be given the name. */
static int begin_commit(struct file_system *system, struct upload *upload, struct slice path, uint64_t room)
{
    struct file_entry old;
    if (slice_ends(path, "/"))
        return EISDIR;
    if (room < UINT64_MAX) {
        bool is_there = !system->calls->stat(system, file_path_of(path), true, &old);
        if (upload->size + (is_there ? 0 : NAME_CHARGE) > add_saturating(is_there ? old.size : 0, room))
            return ENOSPC;
    }
    int status = open_target(system, upload, file_path_of(path));
    if (status == ENOENT && !(status = file_make_folders(system, path)))
        status = open_target(system, upload, file_path_of(path));
    return status;
}

/* Copies the next piece of what lies between `start` and `end`. */
static int copy_piece(struct file_system *system, struct upload *upload, struct slice whole, uint64_t start,
                      uint64_t end, uint64_t *done)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    uint64_t offset = start + *done;
    size_t length = smaller(end - offset, FILE_PIECE_SIZE);
    int status = upload->stage ? system->calls->read(system, upload->stage, offset, length, &bytes) : 0;
    struct slice piece = upload->stage ? buffer_slice(&bytes) : slice_first(slice_after(whole, offset), length);
    *done += piece.length;
    return status ? status : piece.length ? system->calls->write(system, upload->target, offset, piece) : EIO;
}

/* What it gains is written first, and nothing of the old is touched until there has been room for all. */
static int copy_over(struct file_system *system, struct upload *upload, struct slice path, struct slice whole)
{
    const struct file_calls *calls = system->calls;
    struct open_file *target = upload->target;
    uint64_t kept = smaller(target->size, upload->size);
    int status = 0;
    if (kept + upload->gained < upload->size) {
        status = copy_piece(system, upload, whole, kept, upload->size, &upload->gained);
    } else if (upload->reserved < kept && calls->reserve) {
        uint64_t length = smaller(kept - upload->reserved, FILE_PIECE_SIZE);
        status = calls->reserve(system, target, upload->reserved, length);
        upload->reserved += length;
    } else if (upload->replaced < kept) {
        status = copy_piece(system, upload, whole, 0, kept, &upload->replaced);
    } else {
        return target->size > upload->size ? calls->resize(system, target, upload->size) : 0;
    }
    if (status && upload->is_new)
        (void)calls->unlink(system, file_path_of(path), false);
    else if (status)
        (void)calls->resize(system, target, target->size);
    return status ? status : EINPROGRESS;
}

static int commit(struct file_system *system, struct upload *upload, struct slice path, struct slice whole,
                  uint64_t room)
{
    if (!upload->stage)
        upload->size = whole.length;
    int status = upload->target ? 0 : begin_commit(system, upload, path, room);
    if (!status && upload->target) {
        /* What fits in a piece is replaced in one go. */
        do
            status = copy_over(system, upload, path, whole);
        while (status == EINPROGRESS && (!upload->stage || upload->size <= FILE_PIECE_SIZE));
    }
    if (status != EINPROGRESS)
        upload_drop(system, upload);
    return status;
}

int upload_commit(struct file_system *system, struct upload *upload, struct slice path, struct slice whole)
{
    if (system->writer && system->writer != upload)
        return EAGAIN;
    system->writer = upload;
    bool asks = !upload->target && system->calls->room;
    uint64_t wanted = (upload->stage ? upload->size : whole.length) + 8 * NAME_CHARGE;
    return commit(system, upload, path, whole,
                  asks ? system->calls->room(system, file_path_of(path), wanted) : UINT64_MAX);
}

int upload_place(struct file_system *system, struct slice path, struct slice contents)
{
    return commit(system, &(struct upload){0}, path, contents, UINT64_MAX);
}
