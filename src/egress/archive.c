#include "egress/archive.h"

#include "model/secrets/scrub.h"

#define GZIP_MARK "\x1F\x8B\x08"
#define ZIP_MARK "PK\x03\x04"
#define ZIP_HEADER_SIZE 30
#define ZIP_METHOD_AT 8
#define ZIP_LENGTHS_AT 26
#define GZIP_WINDOW (MAX_WBITS + 16)
#define BARE_WINDOW (-MAX_WBITS)
#define PIECE_SIZE (256 * KILOBYTE)
/* It may unpack to this much, and to this many times its own size on top. */
#define FREE_UNPACKED (256 * MEGABYTE)
#define MOST_GROWTH 20

static struct slice unchecked(const struct archive *archive)
{
    return slice_after(buffer_slice(&archive->packed), archive->checked);
}

static bool may_become(struct slice start, const char *mark)
{
    return start.length < strlen(mark) && slice_equals(start, slice_first(slice_of(mark), start.length));
}

static bool check_piece(struct archive *archive, int *status, struct error *error)
{
    struct buffer *text = &archive->text;
    z_stream *stream = &archive->stream;
    buffer_drop_front(text, text->length - smaller(text->length, archive->margin));
    stream->next_out = (Bytef *)buffer_reserve(text, PIECE_SIZE);
    stream->avail_out = PIECE_SIZE;
    if (!stream->next_out || (*status = inflate(stream, Z_NO_FLUSH)) == Z_MEM_ERROR)
        return fail_no_memory(error);
    buffer_commit(text, PIECE_SIZE - stream->avail_out);
    archive->unpacked_total += PIECE_SIZE - stream->avail_out;
    if (scrub_would_change(archive->policy, buffer_slice(text)))
        return fail(error, ERROR_DENIED, "the response was refused: it is an archive with a secret in it");
    if (archive->unpacked_total > FREE_UNPACKED + MOST_GROWTH * archive->packed_total)
        return fail(error, ERROR_DENIED, "the response was refused: it unpacks to too much to check for a secret");
    return !*archive->is_stopped || fail(error, ERROR_TASK, "the response was stopped");
}

/* As far as it can be unpacked, which is as far as the guest can. */
static bool check_stream(struct archive *archive, struct error *error)
{
    z_stream *stream = &archive->stream;
    struct slice rest = unchecked(archive);
    stream->next_in = (const Bytef *)rest.data;
    stream->avail_in = (uInt)rest.length;
    int status = Z_OK;
    while (status == Z_OK)
        if (!check_piece(archive, &status, error))
            return false;
    archive->checked += rest.length - stream->avail_in;
    archive->is_inflating = status == Z_BUF_ERROR;
    if (!archive->is_inflating)
        inflateEnd(stream);
    return true;
}

static size_t number_at(struct slice bytes, size_t at)
{
    return (uint8_t)bytes.data[at] | (size_t)(uint8_t)bytes.data[at + 1] << 8U;
}

/* Moves on to the next packed stream, and returns whether all that comes before that is here. A zip's entries are found
 * by their own headers. One that is only stored is scrubbed with the rest. */
static bool find_stream(struct archive *archive)
{
    struct slice mark = slice_of(archive->kind == ARCHIVE_GZIP ? GZIP_MARK : ZIP_MARK);
    for (;;) {
        struct slice rest = unchecked(archive);
        const char *found = rest.length ? memmem(rest.data, rest.length, mark.data, mark.length) : NULL;
        archive->checked += found ? (size_t)(found - rest.data) : rest.length - smaller(rest.length, mark.length - 1);
        struct slice entry = unchecked(archive);
        if (!found || archive->kind == ARCHIVE_GZIP)
            return found;
        if (entry.length < ZIP_HEADER_SIZE)
            return false;
        if (number_at(entry, ZIP_METHOD_AT) == Z_DEFLATED) {
            size_t size = ZIP_HEADER_SIZE + number_at(entry, ZIP_LENGTHS_AT) + number_at(entry, ZIP_LENGTHS_AT + 2);
            archive->checked += size <= entry.length ? size : 0;
            return size <= entry.length;
        }
        archive->checked += mark.length;
    }
}

static bool check(struct archive *archive, struct error *error)
{
    do {
        if (!archive->is_inflating && !find_stream(archive))
            return true;
        if (!archive->is_inflating) {
            archive->stream = (z_stream){0};
            if (inflateInit2(&archive->stream, archive->kind == ARCHIVE_GZIP ? GZIP_WINDOW : BARE_WINDOW) != Z_OK)
                return fail_no_memory(error);
            archive->is_inflating = true;
            buffer_truncate(&archive->text, 0);
        }
        if (!check_stream(archive, error))
            return false;
    } while (!archive->is_inflating);
    return true;
}

bool archive_pass(struct archive *archive, struct slice bytes, bool is_last, struct buffer *out, struct error *error)
{
    struct buffer *packed = &archive->packed;
    buffer_append(packed, bytes);
    archive->packed_total += bytes.length;
    struct slice start = buffer_slice(packed);
    if (archive->kind == ARCHIVE_UNKNOWN && !may_become(start, GZIP_MARK) && !may_become(start, ZIP_MARK))
        archive->kind = slice_starts(start, GZIP_MARK)  ? ARCHIVE_GZIP
                        : slice_starts(start, ZIP_MARK) ? ARCHIVE_ZIP
                                                        : ARCHIVE_OTHER;
    if (packed->failed)
        return fail_no_memory(error);
    if ((archive->kind == ARCHIVE_GZIP || archive->kind == ARCHIVE_ZIP) && !check(archive, error))
        return false;
    /* The last bytes may hold the start of an echo. */
    size_t passed = is_last || archive->kind == ARCHIVE_OTHER
                        ? packed->length
                        : archive->checked - smaller(archive->checked, archive->margin);
    buffer_append(out, slice_first(buffer_slice(packed), passed));
    buffer_drop_front(packed, passed);
    archive->checked -= smaller(archive->checked, passed);
    return true;
}

void archive_free(struct archive *archive)
{
    if (archive->is_inflating)
        inflateEnd(&archive->stream);
    archive->is_inflating = false;
    buffer_free(&archive->packed);
    buffer_free(&archive->text);
}
