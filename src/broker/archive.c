#include "broker/archive.h"

#include <dlfcn.h>
#include <pthread.h>
#define ZLIB_CONST
#include <zlib.h>

#include "model/secrets/scrub.h"

#define GZIP_MARK "\x1F\x8B\x08"
#define ZIP_MARK "PK\x03\x04"
#define ZIP_HEADER_SIZE 30
#define ZIP_METHOD_AT 8
#define ZIP_LENGTHS_AT 26
#define GZIP_WINDOW (MAX_WBITS + 16)
#define BARE_WINDOW (-MAX_WBITS)
#define PIECE_SIZE MEGABYTE
#define MAX_UNPACKED (256 * MEGABYTE)

/* The process's and not a runtime's, as with libcurl, which has loaded it already. */
static struct {
    __typeof__(inflateInit2_) *begin;
    __typeof__(inflate) *inflate;
    __typeof__(inflateEnd) *end;
} zlib;

static void load(void)
{
    void *library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    zlib.begin = (__typeof__(zlib.begin))dlsym(library, "inflateInit2_");
    zlib.inflate = (__typeof__(zlib.inflate))dlsym(library, "inflate");
    zlib.end = (__typeof__(zlib.end))dlsym(library, "inflateEnd");
}

struct unpacking {
    const struct policy *policy;
    size_t margin;
    struct wait wait;
    struct buffer text; /* the end of the last piece, and the present one */
    uint64_t total;
};

static bool check_piece(struct unpacking *unpacking, z_stream *stream, int *status, struct error *error)
{
    struct buffer *text = &unpacking->text;
    buffer_drop_front(text, text->length - smaller(text->length, unpacking->margin));
    stream->next_out = (Bytef *)buffer_reserve(text, PIECE_SIZE);
    stream->avail_out = PIECE_SIZE;
    if (!stream->next_out || (*status = zlib.inflate(stream, Z_NO_FLUSH)) == Z_MEM_ERROR)
        return fail_no_memory(error);
    buffer_commit(text, PIECE_SIZE - stream->avail_out);
    unpacking->total += PIECE_SIZE - stream->avail_out;
    if (scrub_would_change(unpacking->policy, buffer_slice(text)))
        return fail(error, ERROR_DENIED, "the response was refused: it is an archive with a secret in it");
    if (unpacking->total > MAX_UNPACKED)
        return fail(error, ERROR_DENIED,
                    "the response was refused: it unpacks to over 256 MB, too much to check for a secret");
    return (clock_now() < unpacking->wait.deadline && !wait_is_cancelled(unpacking->wait.cancel)) ||
           fail(error, ERROR_TASK, "the response was still being checked for a secret when its time ran out");
}

/* As far as it can be unpacked, which is as far as the guest can. `rest` is left after that. */
static bool check_stream(struct unpacking *unpacking, struct slice *rest, int window, struct error *error)
{
    z_stream stream = {.next_in = (const Bytef *)rest->data, .avail_in = (uInt)rest->length};
    if (zlib.begin(&stream, window, ZLIB_VERSION, sizeof stream) != Z_OK)
        return fail_no_memory(error);
    bool is_clean = true;
    for (int status = Z_OK; is_clean && status == Z_OK;)
        is_clean = check_piece(unpacking, &stream, &status, error);
    *rest = slice_last(*rest, stream.avail_in);
    zlib.end(&stream);
    return is_clean;
}

static size_t number_at(struct slice bytes, size_t at)
{
    return (uint8_t)bytes.data[at] | (size_t)(uint8_t)bytes.data[at + 1] << 8U;
}

/* By each entry's own header. One that is only stored has been scrubbed with the rest. */
static bool check_zip(struct unpacking *unpacking, struct slice rest, struct error *error)
{
    for (const char *mark = NULL; rest.length && (mark = memmem(rest.data, rest.length, ZIP_MARK, strlen(ZIP_MARK)));) {
        struct slice entry = slice_after(rest, (size_t)(mark - rest.data));
        rest = slice_after(entry, strlen(ZIP_MARK));
        if (entry.length < ZIP_HEADER_SIZE || number_at(entry, ZIP_METHOD_AT) != Z_DEFLATED)
            continue;
        rest = slice_after(entry,
                           ZIP_HEADER_SIZE + number_at(entry, ZIP_LENGTHS_AT) + number_at(entry, ZIP_LENGTHS_AT + 2));
        buffer_truncate(&unpacking->text, 0);
        if (!check_stream(unpacking, &rest, BARE_WINDOW, error))
            return false;
    }
    return true;
}

bool archive_check(const struct policy *policy, struct slice body, size_t margin, struct wait wait, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!slice_starts(body, GZIP_MARK) && !slice_starts(body, ZIP_MARK))
        return true;
    pthread_once(&once, load);
    if (!zlib.begin || !zlib.inflate || !zlib.end) {
        fail(error, ERROR_UNAVAILABLE, "an archive is checked for secrets with zlib, which is not installed");
        return with_hint(error, "install it: apt-get install zlib1g");
    }
    struct unpacking unpacking = {policy, margin, wait};
    bool is_clean = !slice_starts(body, ZIP_MARK) || check_zip(&unpacking, body, error);
    while (is_clean && slice_starts(body, GZIP_MARK)) {
        size_t before = body.length;
        buffer_truncate(&unpacking.text, 0);
        is_clean = check_stream(&unpacking, &body, GZIP_WINDOW, error);
        body.length = body.length < before ? body.length : 0;
    }
    buffer_free(&unpacking.text);
    return is_clean;
}
