#include "source/rust.h"

#include <sys/stat.h>

#include "confine/helper.h"

#define MAX_ANSWER_SIZE (33 * MEGABYTE)

bool rust_key(const struct rust_order *order, struct buffer *key, struct error *error)
{
    SCOPED_BUFFER struct buffer manifest = {0};
    struct stat status;
    buffer_format(&manifest, "%s" RUST_MANIFEST, order->toolchain);
    if (stat(buffer_text(&manifest), &status) != 0) {
        fail(error, ERROR_UNAVAILABLE, "Rust needs a toolchain, and none is installed for this version of Cloche");
        return with_hint(error, "install it with: cloche rust install");
    }
    /* Each installation writes the manifest anew. */
    frame_put_number(key, status.st_ino);
    frame_put_number(key, (uint64_t)status.st_ctim.tv_sec * SECOND + (uint64_t)status.st_ctim.tv_nsec);
    frame_put_number(key, order->is_pure);
    buffer_append(key, order->sources);
    return !key->failed || fail_no_memory(error);
}

static bool read_rejection(struct frame *frame, struct rust_build *build, struct error *error)
{
    static const enum error_type types[] = {ERROR_SYNTAX,       ERROR_DENIED,  ERROR_CPU_LIMIT,
                                            ERROR_MEMORY_LIMIT, ERROR_CRASHED, ERROR_UNAVAILABLE};
    uint64_t type = frame_take_number(frame);
    struct slice message = frame_take_bytes(frame);
    struct slice hint = frame_take_bytes(frame);
    build->line = frame_take_number(frame);
    buffer_append(&build->exception, slice_first(frame_take_bytes(frame), 64));
    buffer_append(&build->report, slice_first(frame_take_bytes(frame), 64 * KILOBYTE));
    for (size_t i = 0; i < COUNT_OF(types) && frame->type == FRAME_REJECTED && frame_is_spent(frame); i++) {
        if (types[i] == type) {
            fail(error, types[i], "%.*s", (int)message.length, message.data);
            return with_hint(error, "%.*s", (int)hint.length, hint.data);
        }
    }
    return fail(error, ERROR_INTERNAL, "the Rust compiler gave a broken answer");
}

static bool ask(struct helper *compiler, const struct rust_order *order, struct rust_build *build, struct error *error)
{
    struct buffer *out = &compiler->channel.out;
    size_t mark = frame_begin(out, FRAME_COMPILE);
    frame_put_number(out, order->is_pure);
    frame_put_number(out, order->cpu);
    frame_put_bytes(out, order->sources);
    frame_end(out, mark);
    compiler->channel.in.limit = MAX_ANSWER_SIZE;

    struct frame frame;
    struct slice name = frame_take_bytes(&(struct frame){.rest = order->sources});
    switch (channel_receive(&compiler->channel, order->wait, &frame)) {
    case WAIT_READY:
        break;
    case WAIT_CANCELLED:
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    case WAIT_DEADLINE:
        fail(error, ERROR_TIMEOUT, "%.*s took too long to compile", SHOWN(name));
        return with_hint(error, "raise the limit with --timeout");
    case WAIT_WOKEN:
    case WAIT_FAILED:
        return fail(error, ERROR_INTERNAL, "the Rust compiler's helper died on %.*s", SHOWN(name));
    }
    if (frame.type != FRAME_COMPILED || frame.rest.length == 0)
        return read_rejection(&frame, build, error);
    buffer_append(&build->module, frame.rest);
    build->digest = digest_of(frame.rest);
    return !build->module.failed || fail_no_memory(error);
}

bool rust_compile(const struct rust_order *order, struct rust_build *build, struct error *error)
{
    SCOPED_BUFFER struct buffer program = {0};
    buffer_format(&program, "%s/cloche-rustc", order->libexec);
    const char *argv[] = {buffer_text(&program), order->toolchain, order->work, NULL};
    struct helper *compiler = helper_spawn((char **)argv, error);
    if (!compiler)
        return false;
    compiler->has_child = true;
    bool is_built = helper_await(compiler, false, order->wait.cancel, error) && ask(compiler, order, build, error);
    helper_free(compiler);
    return is_built;
}

void rust_build_free(struct rust_build *build)
{
    buffer_free(&build->module);
    buffer_free(&build->exception);
    buffer_free(&build->report);
}
