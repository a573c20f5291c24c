/* Hashing a runtime takes most of a second, so a digest is kept in the ledger under its file's identity, and a whole
 * description is kept in the supervisor with the identities that it came from. */
#include "supervisor/runtime.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/tree.h"
#include "engine/vm/image.h"
#include "ledger/ledger.h"
#include "supervisor/job.h"

#define MAX_PARTS 10
#define MAX_KEPT 32
#define MAX_DIGEST_ROWS 4096
#define RECHECK_TIME SECOND
/* A large set of packages is looked at less often, so that looking takes at most this part of the time. */
#define RECHECK_SHARE 100
/* File times are coarse: a file this young could change again and keep its identity. */
#define SETTLING_TIME (50 * MILLISECOND)

struct runtime {
    struct buffer key;
    struct digest identity;
    struct buffer json;
    uint64_t next_check;
    struct runtime *next;
};

/* A file or a folder. Its path is the three pieces joined. */
struct part {
    const char *name;
    const char *path[3];
    bool skips_bytecode; /* which any Python that is used may add */
};

struct survey {
    const struct part *part;
    bool is_hashing;
    bool is_young;
    struct buffer lines;
};

static size_t list_wasm_parts(const struct recipe *recipe, const char *folder, struct part *parts)
{
    const char *guest = recipe->language == LANGUAGE_PYTHON ? "/python" : "/javascript";
    size_t count = 0;
    parts[count++] = (struct part){"worker", {folder, "/cloche-worker", ""}};
    parts[count++] = (struct part){"wasmtime", {folder, "/libwasmtime.so", ""}};
    if (recipe->rust_toolchain) {
        parts[count++] = (struct part){"compiler", {folder, "/cloche-rustc", ""}};
        parts[count++] = (struct part){"toolchain", {recipe->rust_toolchain, RUST_MANIFEST, ""}};
    }
    if (language_is_module(recipe->language))
        return count;
    parts[count++] = (struct part){"guest_code", {folder, guest, ".cwasm"}};
    parts[count++] = (struct part){"guest_image", {folder, guest, ".image"}};
    parts[count++] = (struct part){"guest_files", {folder, guest, ".pack"}};
    if (recipe->packages)
        parts[count++] = (struct part){"packages", {recipe->packages->pack.data, "", ""}};
    return count;
}

static size_t list_native_parts(const struct recipe *recipe, const char *folder, struct part *parts)
{
    size_t count = 0;
    parts[count++] = (struct part){"nursery", {folder, "/cloche-nursery", ""}};
    if (recipe->language == LANGUAGE_PYTHON) {
        parts[count++] = (struct part){"runner", {folder, "/python", ""}, true};
    } else if (recipe->language == LANGUAGE_SHELL) {
        parts[count++] = (struct part){"bash", {"/bin/bash", "", ""}};
    } else {
        parts[count++] = (struct part){"runner", {folder, "/deno/bundle.js", ""}};
        parts[count++] = (struct part){"launcher", {folder, "/deno/runner.mjs", ""}};
        parts[count++] = (struct part){"deno", {folder, "/deno/deno", ""}};
        parts[count++] = (struct part){"deno_arguments", {folder, "/deno/arguments", ""}};
    }
    if (recipe->python)
        parts[count++] = (struct part){"python", {recipe->python->path, "", ""}};
    if (recipe->packages)
        parts[count++] = (struct part){"packages", {recipe->packages->folder.data, "", ""}};
    return count;
}

static size_t list_machine_parts(const struct recipe *recipe, struct part *parts)
{
    size_t count = 0;
    parts[count++] = (struct part){"image", {recipe->image->folder.data, "", ""}};
    parts[count++] = (struct part){"qemu", {recipe->image->qemu.data, "", ""}};
    parts[count++] = (struct part){"launcher", {recipe->image->launcher.data, "", ""}};
    if (recipe->packages)
        parts[count++] = (struct part){"packages", {recipe->packages->folder.data, "", ""}};
    return count;
}

static size_t list_parts(const struct run *run, struct part *parts)
{
    const struct recipe *recipe = &run->plan->recipe;
    const char *folder = run->supervisor->folder;
    size_t count = run->engine->is_machine
                       ? list_machine_parts(recipe, parts)
                       : (run->engine->is_native ? list_native_parts : list_wasm_parts)(recipe, folder, parts);
    if (recipe->language == LANGUAGE_TYPESCRIPT) {
        parts[count++] = (struct part){"compiler", {folder, "/cloche-compiler", ""}};
        parts[count++] = (struct part){"esbuild", {folder, "/esbuild", ""}};
    }
    return count;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static void note_identity(struct survey *survey, struct slice path, const struct stat *status)
{
    uint64_t changed = nanoseconds(status->st_ctim);
    survey->is_young |= clock_read(CLOCK_REALTIME) - changed < SETTLING_TIME;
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

static bool digest_part(struct ledger *ledger, const struct part *part, struct digest *digest, struct error *error)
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

/* Brings the description up to date, which costs only a stat for each file unless one has changed. */
static bool refresh(const struct run *run, struct runtime *runtime, struct error *error)
{
    struct part parts[MAX_PARTS];
    struct digest digests[MAX_PARTS];
    size_t count = list_parts(run, parts);
    uint64_t began = clock_now();
    bool is_young = false;
    for (size_t i = 0; i < count; i++) {
        struct survey survey = {&parts[i]};
        if (!survey_part(&survey, &digests[i], error))
            return false;
        is_young |= survey.is_young;
    }
    struct digest identity = digest_of((struct slice){(const char *)digests, count * sizeof *digests});
    uint64_t pause = smaller(larger(RECHECK_TIME, (clock_now() - began) * RECHECK_SHARE), 10 * RECHECK_TIME);
    if (strcmp(identity.hex, runtime->identity.hex) != 0) {
        for (size_t i = 0; i < count; i++)
            if (!digest_part(run->supervisor->ledger, &parts[i], &digests[i], error))
                return false;
        buffer_free(&runtime->json);
        buffer_format(&runtime->json, "{\"cloche\":\"%s\",\"engine\":\"%s\",\"sha256\":{", CLOCHE_VERSION,
                      run->engine->name);
        for (size_t i = 0; i < count; i++)
            buffer_format(&runtime->json, "%s\"%s\":\"%s\"", i ? "," : "", parts[i].name, digests[i].hex);
        buffer_append_text(&runtime->json, "}}");
    }
    runtime->identity = is_young || runtime->json.failed ? (struct digest){0} : identity;
    runtime->next_check = clock_now() + pause;
    return !runtime->json.failed || fail_no_memory(error);
}

static void free_list(struct runtime *list)
{
    for (struct runtime *next = NULL; list; list = next) {
        next = list->next;
        buffer_free(&list->key);
        buffer_free(&list->json);
        free(list);
    }
}

/* Moves it to the front, and drops the one that was used longest ago if there are too many. */
static struct runtime *find_or_add(struct runtimes *known, struct slice key)
{
    struct runtime **link = &known->first;
    for (size_t place = 1; *link && place < MAX_KEPT && !slice_equals(buffer_slice(&(*link)->key), key); place++)
        link = &(*link)->next;
    struct runtime *runtime = *link;
    if (runtime && slice_equals(buffer_slice(&runtime->key), key)) {
        *link = runtime->next;
    } else {
        free_list(runtime);
        *link = NULL;
        if (!(runtime = calloc(1, sizeof *runtime)))
            return NULL;
        buffer_append(&runtime->key, key);
    }
    runtime->next = known->first;
    return known->first = runtime;
}

static bool describe(const struct run *run, bool is_afresh, struct buffer *json, struct error *error)
{
    const struct recipe *recipe = &run->plan->recipe;
    struct runtimes *known = &run->supervisor->runtimes;
    SCOPED_BUFFER struct buffer key = {0};
    frame_put_number(&key, recipe->language);
    frame_put_bytes(&key, slice_of(run->engine->name));
    frame_put_bytes(&key, slice_of(recipe->rust_toolchain));
    frame_put_bytes(&key, slice_of(recipe->python ? recipe->python->path : NULL));
    frame_put_bytes(&key, recipe->packages ? buffer_slice(&recipe->packages->folder) : slice_of(""));

    pthread_mutex_lock(&known->lock);
    struct runtime *runtime = key.failed ? NULL : find_or_add(known, buffer_slice(&key));
    bool is_known = runtime ? (!is_afresh && clock_now() < runtime->next_check) || refresh(run, runtime, error)
                            : fail_no_memory(error);
    if (is_known)
        buffer_append(json, buffer_slice(&runtime->json));
    else if (runtime)
        runtime->next_check = 0;
    pthread_mutex_unlock(&known->lock);
    return is_known && (!json->failed || fail_no_memory(error));
}

bool runtime_describe(const struct run *run, struct buffer *json, struct error *error)
{
    const struct frozen_parts *frozen = run->plan->request.frozen;
    size_t start = json->length;
    if (!describe(run, frozen, json, error))
        return false;
    if (!frozen || slice_equals(slice_after(buffer_slice(json), start), frozen->runtime))
        return true;
    fail(error, ERROR_CONFLICT, "the runtime or its packages have changed since the plan was made");
    return with_hint(error, "make the plan again, and have that one approved");
}

bool runtime_describe_afresh(const struct run *run, struct buffer *json, struct error *error)
{
    return describe(run, true, json, error);
}

void runtimes_free(struct runtimes *known)
{
    free_list(known->first);
    known->first = NULL;
}
