/* The log is a series of frames, each a header and a page, and the header of a commit's last frame says that it is
 * the last: see "The Write-Ahead Log" in SQLite's file format. Nobody is shown a frame until that one has been written.
 * So frames are held back until then, and the failure of the one write is the failure of the commit. Whatever else
 * SQLite does with the file ends the batch. */
#include "ledger/wal_batch.h"

#define FRAME_HEADER_SIZE 24
#define COMMIT_MARK_OFFSET 4 /* of the database's size, which is 0 in other frames */
/* SQLite's own write takes less than 128 KiB. */
#define MOST_HELD (100 * KILOBYTE)

static struct wal_batch *batch_of(const sqlite3_file *file)
{
    return (struct wal_batch *)file->pMethods;
}

/* Writes what is held, and gives the file its own methods back. */
static int finish(struct wal_batch *batch)
{
    batch->file->pMethods = batch->own_methods;
    int size = (int)batch->held.length;
    return size ? batch->own_methods->xWrite(batch->file, batch->held.data, size, batch->offset) : SQLITE_OK;
}

static int on_write(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    struct wal_batch *batch = batch_of(file);
    struct buffer *held = &batch->held;
    bool is_header = size == FRAME_HEADER_SIZE;
    bool follows = !held->length || offset == batch->offset + (sqlite3_int64)held->length;
    if (is_header == batch->has_header || !follows || held->length + (size_t)size > MOST_HELD ||
        !buffer_reserve(held, (size_t)size)) {
        int status = finish(batch);
        return status ? status : file->pMethods->xWrite(file, bytes, size, offset);
    }
    if (!held->length)
        batch->offset = offset;
    buffer_append(held, (struct slice){bytes, (size_t)size});
    batch->has_header = is_header;
    if (is_header)
        batch->is_last_frame = memcmp((const char *)bytes + COMMIT_MARK_OFFSET, "\0\0\0\0", 4) != 0;
    return !is_header && batch->is_last_frame ? finish(batch) : SQLITE_OK;
}

static int on_read(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset)
{
    int status = finish(batch_of(file));
    return status ? status : file->pMethods->xRead(file, bytes, size, offset);
}

static int on_sync(sqlite3_file *file, int flags)
{
    int status = finish(batch_of(file));
    return status ? status : file->pMethods->xSync(file, flags);
}

static int on_truncate(sqlite3_file *file, sqlite3_int64 size)
{
    int status = finish(batch_of(file));
    return status ? status : file->pMethods->xTruncate(file, size);
}

static int on_file_size(sqlite3_file *file, sqlite3_int64 *size)
{
    int status = finish(batch_of(file));
    return status ? status : file->pMethods->xFileSize(file, size);
}

void wal_batch_begin(struct wal_batch *batch, sqlite3 *connection)
{
    sqlite3_file *file = NULL;
    *batch = (struct wal_batch){0};
    if (sqlite3_file_control(connection, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&file) || !file ||
        !file->pMethods)
        return;
    *batch = (struct wal_batch){*file->pMethods, file->pMethods, file};
    batch->methods.xWrite = on_write;
    batch->methods.xRead = on_read;
    batch->methods.xSync = on_sync;
    batch->methods.xTruncate = on_truncate;
    batch->methods.xFileSize = on_file_size;
    file->pMethods = &batch->methods;
    /* At once, since growing would copy it. */
    (void)buffer_reserve(&batch->held, MOST_HELD / 2);
}

/* What is still held belongs to a commit that failed. */
void wal_batch_end(struct wal_batch *batch)
{
    if (batch->file && batch->file->pMethods == &batch->methods)
        batch->file->pMethods = batch->own_methods;
    buffer_free(&batch->held);
}
