#include "source/typescript.h"

#define MAX_COMPILED_SIZE (64 * MEGABYTE)

static bool read_answer(struct frame *frame, struct compiled *compiled, struct error *error)
{
    if (frame->type == FRAME_COMPILED) {
        buffer_append(&compiled->text, frame_take_bytes(frame));
    } else if (frame->type == FRAME_REJECTED) {
        struct slice message = frame_take_bytes(frame);
        compiled->line = frame_take_number(frame);
        buffer_append(&compiled->line_text, slice_first(frame_take_bytes(frame), KILOBYTE));
        fail(error, ERROR_SYNTAX, "%.*s", (int)smaller(message.length, sizeof error->message), message.data);
    }
    if (!frame_is_spent(frame) || (frame->type != FRAME_COMPILED && frame->type != FRAME_REJECTED))
        return fail(error, ERROR_INTERNAL, "the TypeScript compiler gave a broken answer");
    if (compiled->text.failed)
        return fail_no_memory(error);
    return frame->type == FRAME_COMPILED;
}

static bool ask(struct helper *compiler, struct slice name, struct slice text, struct wait wait,
                struct compiled *compiled, struct error *error)
{
    struct buffer *out = &compiler->channel.out;
    size_t mark = frame_begin(out, FRAME_COMPILE);
    frame_put_bytes(out, name);
    frame_put_bytes(out, text);
    frame_put_number(out, compiled->wants_map);
    frame_end(out, mark);
    compiler->channel.in.limit = MAX_COMPILED_SIZE;

    struct frame frame;
    switch (channel_receive(&compiler->channel, wait, &frame)) {
    case WAIT_READY:
        return read_answer(&frame, compiled, error);
    case WAIT_CANCELLED:
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    case WAIT_DEADLINE:
        fail(error, ERROR_TIMEOUT, "%.*s took too long to compile", SHOWN(name));
        return with_hint(error, "raise the limit with --timeout");
    case WAIT_WOKEN:
    case WAIT_FAILED:
        break;
    }
    fail(error, ERROR_CRASHED, "the TypeScript compiler died on %.*s", SHOWN(name));
    return with_hint(error, "the source may be too large or too deeply nested for the compiler's 1 GB of memory");
}

bool typescript_compile(struct pool *compilers, struct slice name, struct slice text, bool allow_weaker,
                        struct wait wait, struct compiled *compiled, struct error *error)
{
    for (bool is_retry = false;; is_retry = true) {
        struct helper *compiler =
            (is_retry ? pool_take_unused : pool_take)(compilers, allow_weaker, wait.cancel, error);
        if (!compiler)
            return false;
        compiler->has_child = true;
        bool done = ask(compiler, name, text, wait, compiled, error);
        if (done || error->type == ERROR_SYNTAX) {
            pool_give(compilers, compiler);
            return done;
        }
        /* Compiling has no effects, so it is safe to try again if an old compiler failed. Only the death of a new
         * one says anything of the source: any number of idle ones may have lost their esbuild. */
        bool again = compiler->was_idle && error->type == ERROR_CRASHED;
        helper_free(compiler);
        if (!again)
            return false;
        *error = (struct error){0};
    }
}
