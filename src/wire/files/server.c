#include "wire/files/server.h"

#include "base/clock.h"

/* After this the init has its limits to keep. */
#define TURN_TIME (3 * MILLISECOND)
#define MAX_OPEN_FILES 256

static int stat_entry(struct file_system *system, struct slice path, bool follows, struct buffer *answer)
{
    struct file_entry entry;
    int status = system->calls->stat(system, file_path_of(path), follows, &entry);
    if (!status)
        file_entry_write(answer, &entry);
    return status;
}

static int list_next(struct file_system *system, struct file_session *session, struct slice path, struct buffer *answer)
{
    struct file_entry entry;
    int status = session->file ? 0 : system->calls->open(system, file_path_of(path), OPEN_TO_LIST, &session->file);
    session->is_listing = true;
    status = status ? status : system->calls->next(system, session->file, &entry);
    if (status || entry.name.length == 0)
        return status;
    file_entry_write(answer, &entry);
    return EINPROGRESS;
}

static int make_folder(struct file_system *system, struct slice path, struct buffer *answer)
{
    struct file_entry entry;
    path = path_without_slashes(path);
    int status = system->calls->stat(system, file_path_of(path), true, &entry);
    bool is_made = false;
    if (status == ENOENT && !(status = file_make_folders(system, path)))
        is_made = !(status = system->calls->make_folder(system, file_path_of(path)));
    if (status == EEXIST || (!status && !is_made))
        status =
            !system->calls->stat(system, file_path_of(path), true, &entry) && entry.type == FILE_FOLDER ? 0 : EEXIST;
    frame_put_number(answer, is_made);
    return status;
}

static int open_file(struct file_system *system, struct file_session *session, struct slice path, struct buffer *answer)
{
    struct file_entry entry;
    int status = system->calls->open(system, file_path_of(path), OPEN_TO_READ, &session->file);
    /* Its name may have gone since. */
    if (status || system->calls->stat(system, file_path_of(path), true, &entry) || entry.type != FILE_REGULAR)
        entry = (struct file_entry){0};
    entry.size = status ? 0 : session->file->size;
    file_entry_write(answer, &entry);
    return status;
}

static int read_piece(struct file_system *system, struct file_session *session, uint64_t most, struct buffer *answer)
{
    size_t before = answer->length;
    if (!session->file || session->is_listing)
        return EBADF;
    most = smaller(smaller(most, FILE_PIECE_SIZE), session->file->size - session->offset);
    int status = system->calls->read(system, session->file, session->offset, most, answer);
    session->offset = answer->length > before ? session->offset + answer->length - before : session->file->size;
    return status;
}

static int step(struct file_system *system, struct file_session *session, const struct file_request *request,
                struct buffer *answer)
{
    struct slice path = request->path;
    switch (request->kind) {
    case FILE_STAT:
        return stat_entry(system, path, request->number, answer);
    case FILE_LIST:
        return session->file && !session->is_listing ? EBADF : list_next(system, session, path, answer);
    case FILE_MAKE_FOLDER:
        return make_folder(system, path, answer);
    case FILE_MOVE:
        return move_step(system, &session->move, path, request->data, request->number);
    case FILE_REMOVE:
        return removal_step(system, &session->removal, path, request->number);
    case FILE_OPEN:
        return session->file ? EBADF : open_file(system, session, path, answer);
    case FILE_READ:
        return read_piece(system, session, request->number, answer);
    case FILE_CREATE:
        return session->upload.stage ? EBADF : upload_begin(system, &session->upload, path, request->number);
    case FILE_WRITE:
        return upload_add(system, &session->upload, request->data);
    case FILE_COMMIT:
        return upload_commit(system, &session->upload, path, request->data);
    case FILE_ABORT:
        return move_abort(system, &session->move, request->number);
    default:
        return ENOTSUP;
    }
}

static bool goes_on(const struct file_session *session, enum file_request_kind kind, int status)
{
    if (status)
        return status == EINPROGRESS || status == EAGAIN;
    if (kind == FILE_OPEN || kind == FILE_READ)
        return session->offset < session->file->size;
    return kind == FILE_CREATE || kind == FILE_WRITE;
}

int file_session_serve(struct file_system *system, struct file_session *session, const struct file_request *request,
                       struct buffer *answer)
{
    if ((request->kind == FILE_OPEN || request->kind == FILE_CREATE) && system->session_count >= MAX_OPEN_FILES)
        return EMFILE;
    system->session_count += !session->is_open;
    session->is_open = true;
    size_t before = answer->length;
    uint64_t until = clock_now() + TURN_TIME;
    int status = 0;
    do
        status = step(system, session, request, answer);
    while (status == EINPROGRESS && answer->length - before < FILE_PIECE_SIZE && clock_now() < until);
    status = answer->failed ? ENOMEM : status;
    if (status && status != EINPROGRESS)
        buffer_truncate(answer, before);
    if (!goes_on(session, request->kind, status))
        file_session_free(system, session);
    return status;
}

void file_session_free(struct file_system *system, struct file_session *session)
{
    system->session_count -= session->is_open;
    file_system_close(system, &session->file);
    upload_drop(system, &session->upload);
    removal_free(system, &session->removal);
    move_free(system, &session->move);
    *session = (struct file_session){0};
}
