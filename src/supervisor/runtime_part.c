#include "supervisor/runtime_part.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sqlite3.h>

#include "base/clock.h"
#include "base/tree.h"
#include "supervisor/runtime.h"

#define MAX_DIGEST_ROWS 4096

struct survey {
    const struct part *part;
    bool is_hashing;
    bool is_young;
    struct buffer lines;
};

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static void note_identity(struct survey *survey, struct slice path, const struct stat *status)
{
    uint64_t changed = nanoseconds(status->st_ctim);
    survey->is_young |= clock_read(CLOCK_REALTIME) - changed < FILE_SETTLING_TIME;
    buffer_append(&survey->lines, path);
    buffer_format(&survey->lines, "%c%ju %ju %jd %" PRIu64 " %" PRIu64 "\n", 0, (uintmax_t)status->st_dev,
                  (uintmax_t)status->st_ino, (intmax_t)status->st_size, nanoseconds(status->st_mtim), changed);
}

/* A folder's digest is that of the lines that sha256sum prints for its files. */
static bool survey_entry(void *context, struct tree_entry *entry, struct error *error)
{
    struct survey *survey = context;
    struct digest digest;
    entry->is_skipped = survey->part->skips_bytecode && strcmp(entry->name, "__pycache__") == 0;
    if (S_ISDIR(entry->status.st_mode))
        return true;
    if (S_ISLNK(entry->status.st_mode) && fstatat(entry->at, entry->name, &entry->status, 0) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot read %.*s", SHOWN(entry->path));
    if (!survey->is_hashing)
        note_identity(survey, entry->path, &entry->status);
    else if (tree_hash_file(entry->at, entry->name, 0, (uint64_t)entry->status.st_size, -1, &digest))
        buffer_format(&survey->lines, "%s  %s\n", digest.hex, entry->path.data);
    else
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot read %.*s", SHOWN(entry->path));
    return true;
}

/* Gives the part's digest if `is_hashing`, and otherwise its identity. */
static bool survey_part(struct survey *survey, struct digest *digest, struct error *error)
{
    const struct part *part = survey->part;
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s%s%s", part->path[0], part->path[1], part->path[2]);
    struct stat status;
    struct error cause = {0};
    bool is_read = stat(buffer_text(&path), &status) == 0;
    if (is_read && S_ISDIR(status.st_mode)) {
        SCOPED_FD int folder = open(path.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
        is_read = tree_walk(folder, survey_entry, survey, &cause);
    } else if (is_read && survey->is_hashing) {
        if (tree_hash_file(AT_FDCWD, path.data, 0, (uint64_t)status.st_size, -1, digest))
            return true;
        is_read = false;
    } else if (is_read) {
        note_identity(survey, slice_of(""), &status);
    }
    if (!is_read)
        error_set(error, ERROR_UNAVAILABLE, cause.type ? 0 : errno, "cannot read the runtime's %s, %s%s%s", part->name,
                  buffer_text(&path), cause.type ? ": " : "", cause.message);
    else if (survey->lines.failed)
        is_read = fail_no_memory(error);
    *digest = digest_of(buffer_slice(&survey->lines));
    buffer_free(&survey->lines);
    return is_read || with_hint(error, "cloche doctor says what is missing");
}

bool part_identify(const struct part *part, struct digest *identity, bool *is_young, struct error *error)
{
    struct survey survey = {part};
    bool is_read = survey_part(&survey, identity, error);
    *is_young |= survey.is_young;
    return is_read;
}

bool runtime_hash_folder(const char *path, struct digest *digest, struct error *error)
{
    return survey_part(&(struct survey){&(struct part){"image", {path, "", ""}}, .is_hashing = true}, digest, error);
}

static bool recall(struct ledger *ledger, const struct digest *identity, struct digest *digest)
{
    struct error ignored;
    if (!ledger_begin(ledger, LEDGER_READ, &ignored))
        return false;
    sqlite3_stmt *row = ledger_row(ledger, "SELECT sha256 FROM digests WHERE identity = ?", CELLS(TEXT(identity->hex)));
    const char *text = row ? (const char *)sqlite3_column_text(row, 0) : NULL;
    bool is_found = text && strlen(text) == sizeof digest->hex - 1;
    if (is_found)
        memcpy(digest->hex, text, sizeof digest->hex);
    return ledger_end(ledger, is_found, &ignored);
}

static bool remember(struct ledger *ledger, const struct digest *identity, const struct digest *digest,
                     struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_WRITE, error))
        return false;
    if (ledger_number(ledger, "SELECT count(*) FROM digests", NULL) >= MAX_DIGEST_ROWS)
        ledger_change(ledger, "DELETE FROM digests", NULL);
    ledger_change(ledger, "INSERT OR REPLACE INTO digests (identity, sha256) VALUES (?, ?)",
                  CELLS(TEXT(identity->hex), TEXT(digest->hex)));
    return ledger_end(ledger, true, error);
}

bool part_digest(struct ledger *ledger, const struct part *part, struct digest *digest, struct error *error)
{
    struct survey before = {part};
    struct digest identity;
    struct digest after;
    if (!survey_part(&before, &identity, error))
        return false;
    if (recall(ledger, &identity, digest))
        return true;
    if (!survey_part(&(struct survey){part, .is_hashing = true}, digest, error) ||
        !survey_part(&(struct survey){part}, &after, error))
        return false;
    if (strcmp(identity.hex, after.hex) != 0) {
        fail(error, ERROR_UNAVAILABLE, "the runtime's %s changed while it was being read", part->name);
        return with_hint(error, "try again once it has been installed");
    }
    return before.is_young || remember(ledger, &identity, digest, error);
}
