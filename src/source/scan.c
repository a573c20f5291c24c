#include "source/scan.h"

#define MAX_FRAME_FROM_SCANNER (MAX_PATH_LENGTH + 4 * KILOBYTE)
#define MAX_QUESTIONS (MAX_SCAN_LOOKUPS + 1)
/* Hashing more would cost more than the round trip that it might save. */
#define MAX_REMEMBERED_SIZE (64 * KILOBYTE)

/* One pass over a scan's questions, whether a helper asks them or they are remembered. */
struct pass {
    const struct scan *scan;
    struct scan_record record;
    size_t questions;
    size_t served;
};

void scanners_init(struct scanners *scanners, const char *folder)
{
    *scanners = (struct scanners){.memory.lock = PTHREAD_MUTEX_INITIALIZER};
    pool_init(&scanners->pool, folder, "cloche-scanner", "source");
}

void scanners_destroy(struct scanners *scanners)
{
    pool_destroy(&scanners->pool);
    scan_memory_free(&scanners->memory);
}

static void pass_free(struct pass *pass)
{
    buffer_free(&pass->record.questions);
}

/* The list is made of what the supervisor has read, so a helper has no say in any file's contents. */
static bool list_file(const struct pass *pass, struct slice name, struct slice text, struct error *error)
{
    struct buffer *files = pass->scan->files;
    if (!files)
        return true;
    if (files->length + text.length > MAX_SCAN_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "the Rust sources come to more than the limit of 32 MB");
    frame_put_bytes(files, name);
    frame_put_bytes(files, text);
    return !files->failed || fail_no_memory(error);
}

static bool pass_begin(struct pass *pass, struct error *error)
{
    pass->questions = pass->served = 0;
    buffer_clear(&pass->record.questions);
    memset(pass->record.answers, 0, sizeof pass->record.answers);
    if (pass->scan->files)
        buffer_clear(pass->scan->files);
    return list_file(pass, pass->scan->order.name, pass->scan->order.text, error);
}

/* Appends the answer's frame to `out`. */
static bool answer(struct pass *pass, enum frame_type question, struct slice asked, struct buffer *out,
                   struct error *error)
{
    const struct scan *scan = pass->scan;
    SCOPED_BUFFER struct buffer name = {0};
    SCOPED_BUFFER struct buffer text = {0};
    struct error cause = {0};
    buffer_append(&name, asked);
    bool is_found =
        scan->answer(scan->context, question, (struct slice){buffer_text(&name), name.length}, &text, &cause);
    if (!is_found && cause.type != ERROR_TASK) {
        *error = cause;
        return false;
    }
    if (name.failed || text.failed)
        return fail_no_memory(error);
    if (is_found && !list_file(pass, asked, buffer_slice(&text), error))
        return false;
    if (!is_found || (pass->served += text.length) > MAX_SCAN_SIZE)
        buffer_clear(&text);
    size_t start = out->length;
    frame_put_raw(out, is_found ? FRAME_SCAN_FOUND : FRAME_SCAN_MISSING, buffer_slice(&text));
    frame_put_number(&pass->record.questions, question);
    frame_put_bytes(&pass->record.questions, asked);
    scan_hash_add(pass->record.answers, slice_after(buffer_slice(out), start));
    return !out->failed || fail_no_memory(error);
}

static bool fail_to_hear(const struct scan *scan, enum wait_result result, struct error *error)
{
    if (result == WAIT_CANCELLED)
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (result == WAIT_DEADLINE) {
        fail(error, ERROR_TIMEOUT, "%.*s took too long to scan", SHOWN(scan->order.name));
        return with_hint(error, "raise the limit with --timeout");
    }
    fail(error, ERROR_INTERNAL, "the scanner died on %.*s", SHOWN(scan->order.name));
    return with_hint(error, "another takes its place; run again");
}

static bool fail_as_broken(struct error *error)
{
    return fail(error, ERROR_INTERNAL, "the scanner broke the protocol");
}

static bool converse(struct pass *pass, struct channel *channel, struct error *error)
{
    const struct scan *scan = pass->scan;
    struct frame frame;
    scan_order_write(&channel->out, &scan->order);
    for (;;) {
        enum wait_result result = channel_receive(channel, scan->wait, &frame);
        if (result != WAIT_READY)
            return result == WAIT_FAILED && channel->failure == EMSGSIZE ? fail_as_broken(error)
                                                                         : fail_to_hear(scan, result, error);
        if (frame.type != FRAME_SCAN_FILE && frame.type != FRAME_SCAN_MOUNTED)
            break;
        /* One that does not wait for its answers could make them pile up. */
        if (!scan->answer || ++pass->questions > MAX_QUESTIONS || channel_unsent(channel))
            return fail_as_broken(error);
        if (!answer(pass, (enum frame_type)frame.type, frame.rest, &channel->out, error))
            return false;
    }
    if (frame.type == FRAME_SCAN_REFUSED && scan->order.job == SCAN_RUST && frame.rest.length && frame.rest.data[0])
        return fail(error, ERROR_INVALID_REQUEST, "%.*s", SHOWN(frame.rest));
    bool is_quiet = channel_unsent(channel) == 0 && frame_reader_is_empty(&channel->in);
    return (is_quiet && findings_read(&frame, &scan->order, &pass->record.findings)) || fail_as_broken(error);
}

/* A worker that cannot start is for the run to report, if it comes to want one. */
static struct helper *take_helper(struct scanners *scanners, const struct scan *scan, struct pool **pool,
                                  struct error *error)
{
    struct error ignored = {0};
    struct helper *worker =
        (*pool = scan->workers) ? pool_take(*pool, scan->allow_weaker, scan->wait.cancel, &ignored) : NULL;
    return worker ? worker : pool_take(*pool = &scanners->pool, scan->allow_weaker, scan->wait.cancel, error);
}

static bool ask_helper(struct scanners *scanners, struct pass *pass, struct error *error)
{
    for (;;) {
        struct pool *pool = NULL;
        struct helper *helper = pass_begin(pass, error) ? take_helper(scanners, pass->scan, &pool, error) : NULL;
        if (!helper)
            return false;
        size_t usual_limit = helper->channel.in.limit;
        helper->channel.in.limit = MAX_FRAME_FROM_SCANNER;
        if (converse(pass, &helper->channel, error)) {
            helper->channel.in.limit = usual_limit;
            pool_give(pool, helper);
            return true;
        }
        bool was_dead = pass->questions == 0 && error->type == ERROR_INTERNAL && helper_died_idle(helper);
        helper_free(helper);
        if (!was_dead)
            return false;
        *error = (struct error){0};
    }
}

/* What a worker has found is kept apart, since it may have run guests' code. */
static bool hash_order(const struct scan *scan, uint8_t *hash)
{
    if (scan->asks_once || scan->order.text.length + scan->order.files.length > MAX_REMEMBERED_SIZE)
        return false;
    SCOPED_BUFFER struct buffer bytes = {0};
    buffer_append_byte(&bytes, scan->workers ? 'w' : 's');
    scan_order_write(&bytes, &scan->order);
    scan_hash_add(hash, buffer_slice(&bytes));
    return !bytes.failed;
}

/* The files may have changed, so the questions are answered afresh. */
static bool recall(struct scanners *scanners, struct pass *pass)
{
    __attribute__((cleanup(pass_free))) struct pass old = {0};
    SCOPED_BUFFER struct buffer unsent = {0};
    struct error ignored;
    memcpy(old.record.order, pass->record.order, SCAN_HASH_SIZE);
    if (!scan_memory_find(&scanners->memory, &old.record) || !pass_begin(pass, &ignored))
        return false;
    for (struct frame questions = {.rest = buffer_slice(&old.record.questions)}; questions.rest.length;) {
        enum frame_type question = (enum frame_type)frame_take_number(&questions);
        if (!answer(pass, question, frame_take_bytes(&questions), &unsent, &ignored))
            return false;
        buffer_clear(&unsent);
    }
    pass->record.findings = old.record.findings;
    return memcmp(pass->record.answers, old.record.answers, SCAN_HASH_SIZE) == 0;
}

bool scan_run(struct scanners *scanners, const struct scan *scan, struct findings *findings, struct error *error)
{
    __attribute__((cleanup(pass_free))) struct pass pass = {scan};
    bool is_remembered = hash_order(scan, pass.record.order);
    if (!is_remembered || !recall(scanners, &pass)) {
        if (!ask_helper(scanners, &pass, error))
            return false;
        if (is_remembered)
            scan_memory_keep(&scanners->memory, &pass.record);
    }
    *findings = pass.record.findings;
    return true;
}
