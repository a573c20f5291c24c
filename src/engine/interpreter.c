#include "engine/interpreter.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/thread.h"
#include "confine/process.h"
#include "engine/probe_cache.h"
#include "model/request/mounts.h"
#include "wire/frame.h"

#define PROBE_TIME (30 * SECOND)
#define MAX_ANSWER (64 * KILOBYTE)
#define GREETING "cloche-probe"

static bool is_program(const struct buffer *path)
{
    struct stat status;
    return stat(buffer_text(path), &status) == 0 && S_ISREG(status.st_mode) && access(path->data, X_OK) == 0;
}

static bool try_path(struct buffer *path, struct slice folder, struct slice name)
{
    path_resolve(path, folder, name);
    return is_program(path);
}

static bool locate(struct slice name, struct buffer *path)
{
    /* A relative entry of PATH would name whatever folder this is run in. */
    for (struct slice rest = slice_of(slice_has(name, '/') ? NULL : secure_getenv("PATH")); rest.length;) {
        struct slice folder = slice_split(&rest, ':');
        if (slice_starts(folder, "/") && try_path(path, folder, name.length ? name : slice_of("python3")))
            return true;
    }
    if (name.length == 0)
        return try_path(path, slice_of("/usr/bin"), slice_of("python3"));
    SCOPED_FREE char *here = realpath(".", NULL);
    SCOPED_BUFFER struct buffer named = {0};
    path_resolve(&named, slice_of(here), name);
    return try_path(path, buffer_slice(&named), slice_of("")) ||
           try_path(path, buffer_slice(&named), slice_of("bin/python3")) ||
           try_path(path, buffer_slice(&named), slice_of("bin/python"));
}

static enum wait_result collect(int pipe, struct wait wait, struct buffer *answer)
{
    for (ssize_t count = 1; count > 0 && answer->length < MAX_ANSWER;) {
        enum wait_result result = wait_for(pipe, POLLIN, wait);
        char *room = buffer_reserve(answer, MAX_ANSWER);
        if (result != WAIT_READY || !room)
            return result;
        if ((count = read(pipe, room, MAX_ANSWER)) > 0)
            buffer_commit(answer, (size_t)count);
    }
    return WAIT_READY;
}

static bool ask(const char *program, const char *script, const char *start, int cancel, struct buffer *answer,
                struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe");
    SCOPED_FD int said = ends[0];
    pid_t child = 0;
    char *arguments[] = {(char *)program, "-I", "-S", (char *)script, NULL};
    errno = process_spawn(arguments, environ, start, (int[]){-1, ends[1], ends[1]}, 3, &child);
    close_fd(&ends[1]);
    if (errno)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot run %s", program);
    enum wait_result result = collect(said, (struct wait){clock_now() + PROBE_TIME, cancel}, answer);
    if (waitpid(child, NULL, WNOHANG) == 0 && kill(-child, SIGKILL) == 0)
        waitpid(child, NULL, 0);
    return result != WAIT_CANCELLED || fail(error, ERROR_CANCELLED, "the run was cancelled");
}

/* Whatever a shim has printed, then the greeting and the strings, each ended by a NUL. */
static bool read_answer(struct interpreter *python)
{
    struct slice rest = buffer_slice(&python->answer);
    if (!slice_ends(slice_split(&rest, '\0'), GREETING) || text_count(rest, '\0') < 3)
        return false;
    python->path = slice_split(&rest, '\0').data;
    python->tag = slice_split(&rest, '\0').data;
    python->user_site = slice_split(&rest, '\0').data;
    while (slice_starts(rest, "/"))
        frame_put_bytes(&python->folders, slice_split(&rest, '\0'));
    return python->path[0] == '/' && !python->folders.failed;
}

static bool probe(struct interpreter *python, struct slice name, const char *folder, const char *start, int cancel,
                  struct error *error)
{
    SCOPED_BUFFER struct buffer program = {0};
    SCOPED_BUFFER struct buffer script = {0};
    buffer_format(&script, "%s/probe.py", folder);
    uint64_t begun = clock_read(CLOCK_REALTIME_COARSE);
    enum error_type type = name.length ? ERROR_INVALID_REQUEST : ERROR_UNAVAILABLE;
    if (!locate(name, &program)) {
        if (name.length)
            fail(error, type, "python is %.*s, which is neither a program nor a virtual environment", SHOWN(name));
        else
            fail(error, type, "the process engine needs a Python, and PATH has no python3");
    } else if (probe_cache_find(program.data, buffer_text(&script), &python->answer)) {
        return read_answer(python) || fail_no_memory(error);
    } else if (!ask(program.data, buffer_text(&script), start, cancel, &python->answer, error)) {
        return false;
    } else if (read_answer(python)) {
        /* A shim may choose another Python each time. */
        if (strcmp(python->path, program.data) == 0)
            probe_cache_keep(program.data, buffer_text(&script), buffer_slice(&python->answer), begun);
        return true;
    } else {
        struct slice last = slice_after_last(slice_trim(buffer_slice(&python->answer)), '\n');
        fail(error, type, "%s cannot be used as python: %.*s", program.data,
             SHOWN(last.length && utf8_is_valid(last) ? last : slice_of("it did not answer as one")));
    }
    return with_hint(error, "install CPython 3.10 or later, and name it or its virtual environment with --python");
}

static void interpreter_free(struct interpreter *python)
{
    buffer_free(&python->asked);
    buffer_free(&python->answer);
    buffer_free(&python->folders);
    free(python);
}

const struct interpreter *interpreter_find(struct interpreters *known, struct slice name, const char *folder,
                                           int cancel, struct error *error)
{
    /* All that the name's meaning depends on. */
    SCOPED_BUFFER struct buffer asked = {0};
    SCOPED_FREE char *here = name.length && !slice_starts(name, "/") ? realpath(".", NULL) : NULL;
    frame_put_bytes(&asked, name);
    frame_put_bytes(&asked, slice_of(here));
    frame_put_bytes(&asked, slice_of(slice_has(name, '/') ? NULL : secure_getenv("PATH")));

    if (thread_lock(&known->lock, cancel) != 0) {
        fail(error, ERROR_CANCELLED, "the run was cancelled");
        return NULL;
    }
    struct interpreter *python = known->first;
    while (python && !slice_equals(buffer_slice(&python->asked), buffer_slice(&asked)))
        python = python->next;
    if (!python && (python = calloc(1, sizeof *python))) {
        buffer_append(&python->asked, buffer_slice(&asked));
        if (probe(python, name, folder, known->avoids_current_folder ? "/" : ".", cancel, error)) {
            python->next = known->first;
            known->first = python;
        } else {
            interpreter_free(python);
            python = NULL;
        }
    } else if (!python) {
        fail_no_memory(error);
    }
    pthread_mutex_unlock(&known->lock);
    return python;
}

bool interpreter_is_bundled(const struct interpreter *python, const char *folder)
{
    return path_is_within(slice_of(python->path), slice_of(folder));
}

void interpreter_find_environment(const char *folder, struct buffer *out)
{
    static const char *const marks[] = {"pyvenv.cfg", "conda-meta"};
    const char *site = strstr(folder, "/site-packages/cloche/");
    struct slice top = {folder, site ? (size_t)(site - folder) : 0};
    for (int level = 0; level < 2; level++) /* lib/pythonX.Y */
        top.length -= smaller(top.length, slice_after_last(top, '/').length + 1);
    for (size_t i = 0; top.length && !out->length && i < COUNT_OF(marks); i++) {
        SCOPED_BUFFER struct buffer mark = {0};
        buffer_format(&mark, "%.*s/%s", (int)top.length, top.data, marks[i]);
        if (access(buffer_text(&mark), F_OK) == 0)
            buffer_append(out, top);
    }
}

void interpreters_free(struct interpreters *known)
{
    for (struct interpreter *python = NULL; (python = known->first); interpreter_free(python))
        known->first = python->next;
}
