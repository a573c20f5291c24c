#include "engine/wasm/worker/control.h"

#include "engine/wasm/worker/files.h"
#include "engine/wasm/worker/state.h"

/* Takes the bytes that the last frame lies in from the reader, which would reuse them for a mount's replies. */
static struct buffer keep_frames(struct frame_reader *reader)
{
    struct frame_reader old = *reader;
    *reader = (struct frame_reader){.limit = old.limit};
    buffer_append(&reader->bytes, slice_after(buffer_slice(&old.bytes), old.taken));
    return old.bytes;
}

static int carry_out(struct wasi *wasi, const struct control *control, struct buffer *storage, struct slice *answer)
{
    int status = 0;
    switch (control->kind) {
    case CONTROL_READ:
        return files_read(wasi, control->path, storage, answer);
    case CONTROL_WRITE:
        wasi_stamp(wasi);
        return files_write(wasi, control->path, control->data);
    case CONTROL_LIST:
        status = files_list(wasi, control->path, storage);
        *answer = buffer_slice(storage);
        return status;
    case CONTROL_EXPORT:
        return files_host_errno(state_export(wasi, STATE_FOR_COPY));
    default:
        return ENOTSUP;
    }
}

bool control_run(struct wasi *wasi, const struct control *control)
{
    struct seam *seam = wasi->seam;
    SCOPED_BUFFER struct buffer frames = keep_frames(&seam->channel->in);
    SCOPED_BUFFER struct buffer storage = {0};
    struct slice answer = {0};
    int status = carry_out(wasi, control, &storage, &answer);
    seam_close_frame(seam);
    control_answer(&seam->channel->out, status, status ? (struct slice){0} : answer);
    return !seam->ending && channel_flush(seam->channel);
}
