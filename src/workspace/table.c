#include "workspace/table.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/replacement.h"
#include "wire/frame.h"

#define MAGIC "cloche-table 1\n"
#define HEAD_SIZE (sizeof MAGIC + 8)
#define RECORD_SIZE 24
#define MOST_TICKS_AWAITED 30

uint64_t stamp_of(const struct stat *status)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    const uint64_t facts[] = {status->st_ino,
                              status->st_mode,
                              (uint64_t)status->st_size,
                              (uint64_t)status->st_mtim.tv_sec,
                              (uint64_t)status->st_mtim.tv_nsec,
                              (uint64_t)status->st_ctim.tv_sec,
                              (uint64_t)status->st_ctim.tv_nsec};
    uint64_t stamp = STAMP_FOLDER;
    if (S_ISDIR(status->st_mode))
        return stamp;
    crypto_shorthash((unsigned char *)&stamp, (const unsigned char *)facts, sizeof facts, key);
    return stamp | (STAMP_UNKNOWN << 1);
}

uint64_t stamp_to_keep(int at, const char *name, struct stat *status)
{
    for (int waits = 0; waits < MOST_TICKS_AWAITED; waits++) {
        uint64_t now = clock_read(CLOCK_REALTIME_COARSE);
        /* A time that lies well ahead is by another machine's clock. */
        if (S_ISDIR(status->st_mode) || time_is_before(status->st_ctim, clock_timespec(now)) ||
            time_is_before(clock_timespec(now + 20 * MILLISECOND), status->st_ctim))
            return stamp_of(status);
        usleep(1000);
        if (fstatat(at, name, status, AT_SYMLINK_NOFOLLOW) != 0)
            break;
    }
    return STAMP_UNKNOWN;
}

int path_compare(struct slice a, struct slice b)
{
    size_t at = 0;
    while (at < a.length && at < b.length && a.data[at] == b.data[at])
        at++;
    if (at == a.length || at == b.length)
        return (a.length > b.length) - (a.length < b.length);
    return (a.data[at] == '/' ? 0 : (uint8_t)a.data[at]) - (b.data[at] == '/' ? 0 : (uint8_t)b.data[at]);
}

void table_add(struct table_draft *draft, struct record record)
{
    frame_put_number(&draft->records, (uint64_t)draft->paths.length << 16 | record.path.length);
    frame_put_number(&draft->records, record.host);
    frame_put_number(&draft->records, record.copy);
    buffer_append(&draft->paths, record.path);
}

void table_draft_free(struct table_draft *draft)
{
    buffer_free(&draft->records);
    buffer_free(&draft->paths);
}

bool table_save(const struct table_draft *draft, int at, const char *name)
{
    SCOPED_BUFFER struct buffer head = {0};
    SCOPED_REPLACEMENT file = replacement_make("table");
    buffer_append(&head, (struct slice){MAGIC, sizeof MAGIC});
    frame_put_number(&head, draft->records.length / RECORD_SIZE);
    errno = ENOMEM;
    return !(head.failed || draft->records.failed || draft->paths.failed) &&
           replacement_open(&file, at, slice_of(name), false) && replacement_draft_file(&file, 0600) &&
           file_write_all(file.file, buffer_slice(&head)) && file_write_all(file.file, buffer_slice(&draft->records)) &&
           file_write_all(file.file, buffer_slice(&draft->paths)) && replacement_commit(&file, 0);
}

bool table_read(struct table *table, struct slice bytes)
{
    uint64_t count = frame_take_number(&(struct frame){.rest = slice_after(bytes, sizeof MAGIC)});
    bool is_sound = bytes.length >= HEAD_SIZE && memcmp(bytes.data, MAGIC, sizeof MAGIC) == 0 &&
                    count <= (bytes.length - HEAD_SIZE) / RECORD_SIZE;
    *table = (struct table){bytes, is_sound ? count : 0};
    errno = EBADMSG;
    return is_sound;
}

bool table_open(struct table *table, int at, const char *name)
{
    struct stat status;
    SCOPED_FD int file = openat(at, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    table_close(table);
    if (file < 0 || fstat(file, &status) != 0)
        return errno == ENOENT;
    const char *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    return bytes != MAP_FAILED && table_read(table, (struct slice){bytes, (size_t)status.st_size});
}

void table_close(struct table *table)
{
    if (table->bytes.data)
        munmap((void *)table->bytes.data, table->bytes.length);
    *table = (struct table){0};
}

struct record table_at(const struct table *table, size_t index)
{
    struct frame fields = {.rest = slice_after(table->bytes, HEAD_SIZE + index * RECORD_SIZE)};
    struct slice paths = slice_after(table->bytes, HEAD_SIZE + table->count * RECORD_SIZE);
    uint64_t place = frame_take_number(&fields);
    struct record record = {slice_first(slice_after(paths, place >> 16), place & UINT16_MAX)};
    record.host = frame_take_number(&fields);
    record.copy = frame_take_number(&fields);
    return record;
}

size_t table_seek(const struct table *table, struct slice path)
{
    size_t first = 0;
    for (size_t last = table->count; first < last;) {
        size_t middle = first + (last - first) / 2;
        if (path_compare(table_at(table, middle).path, path) < 0)
            first = middle + 1;
        else
            last = middle;
    }
    return first;
}

bool table_find(const struct table *table, struct slice path, struct record *record)
{
    size_t index = table_seek(table, path);
    bool is_found = index < table->count && slice_equals(table_at(table, index).path, path);
    if (is_found)
        *record = table_at(table, index);
    return is_found;
}
