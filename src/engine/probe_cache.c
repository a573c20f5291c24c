#include "engine/probe_cache.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/replacement.h"
#include "ledger/home.h"
#include "wire/frame.h"

#define FOLDER "/pythons"

struct digest {
    unsigned char bytes[crypto_generichash_BYTES];
};

static struct digest digest_of(const struct buffer *text)
{
    struct digest digest;
    crypto_generichash(digest.bytes, sizeof digest.bytes, (const unsigned char *)buffer_text(text), text->length, NULL,
                       0);
    return digest;
}

/* All that an answer depends on, but for files. */
static void write_question(struct buffer *out, const char *program, const char *script)
{
    static const char *const variables[] = {"HOME", "LD_LIBRARY_PATH", "PYTHONEXECUTABLE", "PYTHONNOUSERSITE",
                                            "PYTHONUSERBASE"};
    frame_put_bytes(out, slice_of(program));
    frame_put_bytes(out, slice_of(script));
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        frame_put_bytes(out, slice_of(getenv(variables[i])));
}

/* There are only 256 names, which bounds the folder. */
static void name_entry(const struct buffer *question, char name[3])
{
    snprintf(name, 3, "%02x", digest_of(question).bytes[0]);
}

/* Returns when it last changed. What a folder holds is no part of its state. */
static uint64_t write_state(struct buffer *out, const char *path)
{
    struct stat status = {0};
    frame_put_number(out, lstat(path, &status) == 0 ? 0 : (uint64_t)errno);
    SCOPED_FREE char *target = S_ISLNK(status.st_mode) ? realpath(path, NULL) : NULL;
    uint64_t changed =
        S_ISDIR(status.st_mode) ? 0 : (uint64_t)status.st_ctim.tv_sec * SECOND + (uint64_t)status.st_ctim.tv_nsec;
    const uint64_t numbers[] = {status.st_dev, status.st_ino, status.st_mode, changed};
    buffer_append(out, (struct slice){(const char *)numbers, sizeof numbers});
    frame_put_bytes(out, slice_of(target));
    return changed;
}

/* Of a question, its answer, and the present state of the answer's paths. None may have changed since `before`. */
static bool take_stamp(struct buffer *question, struct slice answer, uint64_t before, struct digest *stamp)
{
    frame_put_bytes(question, answer);
    bool is_dated = false;
    bool is_settled = slice_equals(slice_last(answer, 1), (struct slice){"", 1});
    while (is_settled && answer.length) {
        struct slice word = slice_split(&answer, '\0');
        is_settled = !is_dated || write_state(question, word.data) < before;
        is_dated |= slice_is(word, PROBE_DEPENDS);
    }
    *stamp = digest_of(question);
    return is_dated && is_settled && !question->failed;
}

/* An answer says which of the host's folders a sandbox sees, so one that another user could have written is ignored. */
static bool is_private(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

bool probe_cache_find(const char *program, const char *script, struct buffer *answer)
{
    SCOPED_BUFFER struct buffer question = {0};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer entry = {0};
    struct error ignored;
    struct digest stamp;
    char name[3];
    write_question(&question, program, script);
    name_entry(&question, name);
    if (!home_find_cache(&path))
        return false;
    buffer_format(&path, FOLDER "/%s", name);
    SCOPED_FD int file = open(buffer_text(&path), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 || !is_private(file) || !file_read_from(file, name, MEGABYTE, -1, &entry, &ignored) ||
        entry.length < sizeof stamp)
        return false;
    struct slice kept = slice_after(buffer_slice(&entry), sizeof stamp);
    if (!take_stamp(&question, kept, NEVER, &stamp) || memcmp(&stamp, entry.data, sizeof stamp) != 0)
        return false;
    buffer_append(answer, kept);
    return !answer->failed;
}

void probe_cache_keep(const char *program, const char *script, struct slice answer, uint64_t begun)
{
    SCOPED_BUFFER struct buffer question = {0};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer entry = {0};
    struct digest stamp;
    char name[3];
    write_question(&question, program, script);
    name_entry(&question, name);
    if (!take_stamp(&question, answer, begun, &stamp) || !home_find_cache(&path))
        return;
    buffer_append_text(&path, FOLDER);
    buffer_append(&entry, (struct slice){(const char *)&stamp, sizeof stamp});
    buffer_append(&entry, answer);
    SCOPED_FD int folder =
        !path.failed && !entry.failed && home_make(path.data) ? open(path.data, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    (void)(folder >= 0 && replacement_write(folder, name, buffer_slice(&entry), false));
}
