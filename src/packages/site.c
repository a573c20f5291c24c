#include "packages/site.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/wait.h"
#include "model/units.h"
#include "wire/frame.h"

#define MAX_FILES 500000
#define MAX_DEPTH 64
#define READ_SIZE (256 * KILOBYTE)

static void forget_files(struct site *site)
{
    size_t count = 0;
    const struct site_file *files = site_files(site, &count);
    for (size_t i = 0; i < count; i++)
        free(files[i].path);
    buffer_free(&site->files);
    site->size = 0;
}

void site_close(struct site *site)
{
    forget_files(site);
    close_fd(&site->folder);
}

static bool add_file(struct site *site, const char *path, const struct stat *status, struct error *error)
{
    site->size += (uint64_t)status->st_size;
    if (site->size > site->limit || site->files.length >= MAX_FILES * sizeof(struct site_file))
        return fail(error, ERROR_INVALID_REQUEST, "the packages hold more than %s or %d files",
                    units_show_size(site->limit).text, MAX_FILES);
    struct site_file *file = (void *)buffer_reserve(&site->files, sizeof *file);
    char *copy = file ? strdup(path) : NULL;
    if (!copy)
        return fail_no_memory(error);
    *file = (struct site_file){copy, (uint64_t)status->st_size, status->st_mode & S_IXUSR};
    buffer_commit(&site->files, sizeof *file);
    return true;
}

static bool survey_folder(struct site *site, const char *path, int depth, struct error *error);

static bool survey_entry(struct site *site, const char *path, int depth, struct error *error)
{
    struct stat status;
    if (fstatat(site->folder, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot read %.200s in the packages", path);
    bool is_folder = S_ISDIR(status.st_mode);
    if (!is_folder && !S_ISREG(status.st_mode))
        return fail(error, ERROR_INVALID_REQUEST, "%.200s in the packages is neither a file nor a folder", path);
    if (depth > MAX_DEPTH || strlen(path) > PATH_MAX / 2)
        return fail(error, ERROR_INVALID_REQUEST, "%.200s in the packages lies too deep", path);
    if (fchmodat(site->folder, path, is_folder || status.st_mode & S_IXUSR ? 0755 : 0644, 0) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make %.200s in the packages readable", path);
    return is_folder ? survey_folder(site, path, depth, error) : add_file(site, path, &status, error);
}

static bool survey_folder(struct site *site, const char *path, int depth, struct error *error)
{
    struct dirent **entries = NULL;
    int count = scandirat(site->folder, path, &entries, NULL, NULL);
    bool sound = count >= 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot list %.200s in the packages", path);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        SCOPED_BUFFER struct buffer child = {0};
        buffer_format(&child, "%s%s%s", depth ? path : "", depth ? "/" : "", name);
        if (sound && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            sound = child.failed ? fail_no_memory(error) : survey_entry(site, child.data, depth + 1, error);
        free(entries[i]);
    }
    free(entries);
    return sound;
}

static int compare_files(const void *a, const void *b)
{
    return strcmp(((const struct site_file *)a)->path, ((const struct site_file *)b)->path);
}

bool site_survey(struct site *site, struct error *error)
{
    forget_files(site);
    if (!survey_entry(site, ".", 0, error))
        return false;
    if (site->files.length == 0)
        return fail(error, ERROR_UNAVAILABLE, "the installer installed nothing");
    qsort(site->files.data, site->files.length / sizeof(struct site_file), sizeof(struct site_file), compare_files);
    return true;
}

/* Passes exactly the surveyed size to `take`, in pieces. */
static bool stream(const struct site *site, const struct site_file *file, bool (*take)(void *, struct slice),
                   void *context, struct error *error)
{
    SCOPED_FD int source = openat(site->folder, file->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    SCOPED_BUFFER struct buffer room = {0};
    char *piece = buffer_reserve(&room, smaller(file->size, READ_SIZE));
    for (uint64_t left = file->size; left;) {
        ssize_t count = source >= 0 && piece ? read(source, piece, smaller(left, READ_SIZE)) : -1;
        if (count <= 0 || !take(context, (struct slice){piece, (size_t)count}))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot copy %.200s in the packages", file->path);
        left -= (uint64_t)count;
    }
    return true;
}

static bool into_buffer(void *buffer, struct slice bytes)
{
    buffer_append(buffer, bytes);
    return !((struct buffer *)buffer)->failed;
}

static bool into_digest(void *state, struct slice bytes)
{
    return crypto_generichash_update(state, (const uint8_t *)bytes.data, bytes.length) == 0;
}

static bool into_file(void *fd, struct slice bytes)
{
    return file_write_all(*(int *)fd, bytes);
}

bool site_read(const struct site *site, const struct site_file *file, struct buffer *out, struct error *error)
{
    return stream(site, file, into_buffer, out, error);
}

struct set_digest digest_finish(crypto_generichash_state *state)
{
    uint8_t bytes[DIGEST_SIZE];
    struct set_digest digest;
    crypto_generichash_final(state, bytes, sizeof bytes);
    sodium_bin2hex(digest.text, sizeof digest.text, bytes, sizeof bytes);
    return digest;
}

bool site_digest(const struct site *site, const char *target, int cancel, struct set_digest *digest,
                 struct error *error)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, DIGEST_SIZE);
    into_digest(&state, (struct slice){target, strlen(target) + 1});
    size_t count = 0;
    const struct site_file *files = site_files(site, &count);
    for (const struct site_file *file = files; file < files + count; file++) {
        if (slice_starts(slice_of(file->path), BYTECODE_FOLDER "/") || strstr(file->path, "/" BYTECODE_FOLDER "/"))
            continue;
        if (wait_is_cancelled(cancel))
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        const uint64_t numbers[] = {file->size, file->is_program};
        into_digest(&state, (struct slice){file->path, strlen(file->path) + 1});
        into_digest(&state, (struct slice){(const char *)numbers, sizeof numbers});
        if (!stream(site, file, into_digest, &state, error))
            return false;
    }
    *digest = digest_finish(&state);
    return true;
}

static bool write_pack(const struct site *site, const struct site_file *files, size_t count, const char *guest_folder,
                       const char *path, struct error *error)
{
    SCOPED_BUFFER struct buffer index = {0};
    SCOPED_BUFFER struct buffer head = {0};
    for (size_t i = 0; i < count; i++) {
        SCOPED_BUFFER struct buffer name = {0};
        buffer_format(&name, "%s/%s", guest_folder, files[i].path);
        frame_put_bytes(&index, buffer_slice(&name));
        frame_put_number(&index, files[i].size);
        index.failed |= name.failed;
    }
    frame_put_bytes(&head, buffer_slice(&index));
    if (index.failed || head.failed)
        return fail_no_memory(error);
    SCOPED_FD int pack = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (pack < 0 || !file_write_all(pack, buffer_slice(&head)))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write %s", path);
    for (size_t i = 0; i < count; i++)
        if (!stream(site, &files[i], into_file, &pack, error))
            return false;
    return true;
}

static struct slice top_of(const struct site_file *file)
{
    return slice_first(slice_of(file->path), strcspn(file->path, "/"));
}

bool site_pack(const struct site *site, const char *guest_folder, const char *folder, struct error *error)
{
    size_t count = 0;
    const struct site_file *files = site_files(site, &count);
    if (mkdir(folder, 0755) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make the folder %s", folder);
    for (size_t first = 0, end = 0, number = 0; first < count; first = end) {
        SCOPED_BUFFER struct buffer path = {0};
        while (end < count && slice_equals(top_of(&files[end]), top_of(&files[first])))
            end++;
        buffer_format(&path, "%s/%zu", folder, number++);
        if (!write_pack(site, files + first, end - first, guest_folder, buffer_text(&path), error))
            return false;
    }
    return true;
}
