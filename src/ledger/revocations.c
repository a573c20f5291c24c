#include "ledger/revocations.h"

#include <fcntl.h>
#include <sys/stat.h>

#define ROOM (64 * KILOBYTE)

bool revocations_open(struct revocations *revocations, const char *home, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    struct stat status;
    buffer_format(&path, "%s/ledger.revoked", home);
    revocations->file = open(buffer_text(&path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (revocations->file < 0 || fstat(revocations->file, &status) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open %s", buffer_text(&path));
    /* If the disk is full already, a later process takes the room. */
    if ((uint64_t)status.st_size < ROOM)
        (void)fallocate(revocations->file, 0, 0, ROOM);
    return true;
}

void revocations_close(struct revocations *revocations)
{
    close_fd(&revocations->file);
    buffer_free(&revocations->ids);
}

bool revocations_read(struct revocations *revocations, struct error *error)
{
    char first = 0;
    buffer_clear(&revocations->ids);
    ssize_t count = pread(revocations->file, &first, 1, 0);
    if (first) {
        char *room = buffer_reserve(&revocations->ids, ROOM);
        if (!room)
            return fail_no_memory(error);
        count = pread(revocations->file, room, ROOM, 0);
        /* What follows the last "/" is a write that never finished. */
        const char *last = count > 0 ? memrchr(room, '/', strnlen(room, (size_t)count)) : NULL;
        buffer_commit(&revocations->ids, last ? (size_t)(last + 1 - room) : 0);
    }
    return count >= 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot read the ledger's revocations");
}

bool revocations_add(struct revocations *revocations, const char *id, bool is_by_operator)
{
    struct buffer *ids = &revocations->ids;
    size_t start = ids->length;
    buffer_format(ids, "%s/", id);
    size_t size = ids->length - start + 1; /* with the NUL that ends the list */
    return !ids->failed && ids->length < (is_by_operator ? ROOM : ROOM / 2) &&
           pwrite(revocations->file, ids->data + start, size, (off_t)start) == (ssize_t)size &&
           fdatasync(revocations->file) == 0;
}

bool revocations_cover(const struct revocations *revocations, struct slice line)
{
    while (revocations->ids.length && line.length) {
        struct slice id = slice_split(&line, '/');
        if (memmem(revocations->ids.data, revocations->ids.length, id.data, id.length))
            return true;
    }
    return false;
}

/* If this fails, they are only applied again. */
void revocations_clear(struct revocations *revocations)
{
    if (pwrite(revocations->file, "", 1, 0) == 1)
        buffer_clear(&revocations->ids);
}
