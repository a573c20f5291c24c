#include "engine/wasm/worker/errand.h"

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

static int carry_out(struct wasi *wasi, const struct errand *errand, struct buffer *storage, struct slice *answer)
{
    int status = 0;
    switch (errand->kind) {
    case ERRAND_READ:
        return files_read(wasi, errand->path, storage, answer);
    case ERRAND_WRITE:
        wasi_stamp(wasi);
        return files_write(wasi, errand->path, errand->data);
    case ERRAND_LIST:
        status = files_list(wasi, errand->path, storage);
        *answer = buffer_slice(storage);
        return status;
    case ERRAND_EXPORT:
        return files_host_errno(state_export(wasi, STATE_FOR_COPY));
    default:
        return ENOTSUP;
    }
}

bool errand_run(struct wasi *wasi, const struct errand *errand)
{
    struct seam *seam = wasi->seam;
    SCOPED_BUFFER struct buffer frames = keep_frames(&seam->channel->in);
    SCOPED_BUFFER struct buffer storage = {0};
    struct slice answer = {0};
    int status = carry_out(wasi, errand, &storage, &answer);
    seam_close_frame(seam);
    errand_answer(&seam->channel->out, status, status ? (struct slice){0} : answer);
    return !seam->ending && channel_flush(seam->channel);
}
