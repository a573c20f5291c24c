#include "engine/wasm/worker/control.h"

#include "engine/wasm/worker/state.h"
#include "wire/files/server.h"

struct file_operation {
    uint64_t number;
    struct file_session session;
    LIST_ENTRY(file_operation) link;
};

/* Takes the bytes that the last frame lies in from the reader, which would reuse them for a mount's replies. */
static struct buffer keep_frames(struct frame_reader *reader)
{
    struct frame_reader old = *reader;
    *reader = (struct frame_reader){.limit = old.limit};
    buffer_append(&reader->bytes, slice_after(buffer_slice(&old.bytes), old.taken));
    return old.bytes;
}

static struct file_operation *find_operation(struct file_operations *operations, uint64_t number)
{
    struct file_operation *operation = LIST_FIRST(&operations->all);
    while (operation && operation->number != number)
        operation = LIST_NEXT(operation, link);
    if (!operation && (operation = calloc(1, sizeof *operation))) {
        operation->number = number;
        LIST_INSERT_HEAD(&operations->all, operation, link);
    }
    return operation;
}

static int serve_file(struct wasi *wasi, struct file_operations *operations, const struct control *control,
                      struct buffer *answer)
{
    struct file_request request;
    if (!file_request_read(&(struct frame){.rest = control->data}, &request))
        return EINVAL;
    if (!operations->files.wasi)
        operations->files = guest_files_make(wasi);
    struct file_operation *operation = find_operation(operations, control->copy);
    if (!operation)
        return ENOMEM;
    /* A seeded sandbox's clock moves as it is read, and so must not be for each piece. */
    bool changes = request.kind == FILE_COMMIT || request.kind == FILE_MAKE_FOLDER || request.kind == FILE_MOVE ||
                   request.kind == FILE_REMOVE;
    if (changes && !operation->session.upload.target && !operation->session.removal.path.given &&
        operation->session.move.stage == MOVE_NEW)
        wasi_stamp(wasi);
    int status = file_session_serve(&operations->files.system, &operation->session, &request, answer);
    if (!operation->session.is_open) {
        LIST_REMOVE(operation, link);
        free(operation);
    }
    return status;
}

bool control_run(struct wasi *wasi, struct file_operations *operations, const struct control *control)
{
    struct seam *seam = wasi->seam;
    SCOPED_BUFFER struct buffer frames = keep_frames(&seam->channel->in);
    SCOPED_BUFFER struct buffer answer = {0};
    int status = control->kind == CONTROL_FILE     ? serve_file(wasi, operations, control, &answer)
                 : control->kind == CONTROL_EXPORT ? files_host_errno(state_export(wasi, STATE_FOR_COPY))
                                                   : ENOTSUP;
    seam_close_frame(seam);
    control_answer(&seam->channel->out, status, buffer_slice(&answer));
    return !seam->ending && channel_flush(seam->channel);
}

void file_operations_free(struct file_operations *operations)
{
    operations->files.wasi = NULL;
    for (struct file_operation *operation = LIST_FIRST(&operations->all), *next = NULL; operation; operation = next) {
        next = LIST_NEXT(operation, link);
        file_session_free(&operations->files.system, &operation->session);
        free(operation);
    }
    guest_files_free(&operations->files);
}
