#include "engine/process/blueprint.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"
#include "engine/interpreter.h"
#include "model/request/libraries.h"
#include "packages/packages.h"
#include "wire/zygote.h"

#define BASH "/bin/bash"
/* Numerical libraries start a thread for each processor, and fail if they cannot. They get this part of the limit. */
#define THREAD_SHARE 4
/* V8 is quicker if it lets garbage gather, but that counts against ram, which a live call may lower. */
#define AMPLE_RAM (512 * MEGABYTE)
#define AMPLE_HEAP "--initial-old-space-size=64,--max-semi-space-size=16"
/* Pretenuring is decided by chance, and then multiplies the peak. */
#define SMALL_HEAP "--initial-old-space-size=8,--max-semi-space-size=4,--no-allocation-site-pretenuring"

struct lists {
    struct buffer arguments;
    struct buffer environment;
    struct buffer folders;
};

static void lists_free(struct lists *lists)
{
    buffer_free(&lists->arguments);
    buffer_free(&lists->environment);
    buffer_free(&lists->folders);
}

static PRINTF_LIKE(2, 3) void add(struct buffer *list, const char *format, ...)
{
    char *text = NULL;
    va_list values;
    va_start(values, format);
    list->failed |= vasprintf(&text, format, values) < 0;
    va_end(values);
    if (!list->failed)
        frame_put_bytes(list, slice_of(text));
    free(text);
}

static void add_words(struct buffer *list, struct slice words, char separator)
{
    while (words.length)
        frame_put_bytes(list, slice_split(&words, separator));
}

/* A shell, and a Python's own children, find the same Python and packages. */
static void offer_python(struct lists *lists, const struct recipe *recipe)
{
    const struct interpreter *python = recipe->python;
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer modules = {0};
    if (recipe->packages) {
        buffer_format(&path, "%s/bin:", recipe->packages->folder.data);
        buffer_append(&modules, buffer_slice(&recipe->packages->folder));
    }
    if (python) {
        buffer_format(&path, "%.*s:", (int)(strrchr(python->path, '/') - python->path), python->path);
        buffer_format(&modules, "%s%s", modules.length && *python->user_site ? ":" : "", python->user_site);
        buffer_append(&lists->folders, buffer_slice(&python->folders));
    }
    if (recipe->packages)
        frame_put_bytes(&lists->folders, buffer_slice(&recipe->packages->folder));
    add(&lists->environment, "PATH=%s" PROGRAMS_FOLDER ":/usr/local/bin:/usr/bin:/bin", buffer_text(&path));
    if (modules.length)
        add(&lists->environment, "PYTHONPATH=%s", modules.data);

    cpu_set_t processors;
    uint64_t threads = sched_getaffinity(0, sizeof processors, &processors) == 0 ? (uint64_t)CPU_COUNT(&processors) : 1;
    add(&lists->environment, "OMP_NUM_THREADS=%zu",
        (size_t)larger(1, smaller(threads, recipe->max_processes / THREAD_SHARE)));
}

static void list_python(struct lists *lists, const struct recipe *recipe, const char *folder)
{
    SCOPED_BUFFER struct buffer libraries = {0};
    /* A lone run imports its few standard modules sooner than a template imports all the common ones. */
    bool is_alone = recipe->is_only_run && !recipe->is_rerun;
    libraries_list(is_alone ? libraries_if_slow(recipe->libraries) : recipe->libraries, &libraries);
    add(&lists->arguments, "%s", recipe->python->path);
    /* A run that moves keeps the order of its sets. -I would ignore the seed, so these flags stand for it. */
    bool is_bundled = !recipe->packages && interpreter_is_bundled(recipe->python, folder);
    add_words(&lists->arguments, slice_of(is_bundled ? "-s -P -B -u" : "-I -B -u"), ' ');
    if (is_bundled)
        add(&lists->environment, "PYTHONHASHSEED=0");
    add(&lists->arguments, "%s/python/template.py", folder);
    add(&lists->arguments, "%s", buffer_text(&libraries));
    if (recipe->packages)
        add(&lists->arguments, "%s", recipe->packages->folder.data);
    if (*recipe->python->user_site)
        add(&lists->arguments, "%s", recipe->python->user_site);
    add(&lists->folders, "%s/python", folder);
}

static bool list_deno(struct lists *lists, const struct recipe *recipe, const char *folder, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer flags = {0};
    buffer_format(&path, "%s/deno/deno", folder);
    bool is_there = access(buffer_text(&path), X_OK) == 0;
    add(&lists->arguments, "%s", buffer_text(&path));
    buffer_clear(&path);
    buffer_format(&path, "%s/deno/arguments", folder);
    if (!is_there || !file_read(buffer_text(&path), MEGABYTE, -1, &flags, error)) {
        fail(error, ERROR_UNAVAILABLE, "the process engine runs JavaScript on Deno, which is not in %s/deno", folder);
        return with_hint(error, "install Cloche again or run make, or use --engine wasm");
    }
    add_words(&lists->arguments, buffer_slice(&flags), '\n');
    add(&lists->arguments, "--v8-flags=%s", recipe->is_live || recipe->ram < AMPLE_RAM ? SMALL_HEAP : AMPLE_HEAP);
    add(&lists->arguments, "%s/deno/runner.mjs", folder);
    /* A lone run compiles what it needs sooner than a template compiles what most runs do. */
    if (recipe->is_only_run && !recipe->is_rerun)
        add(&lists->arguments, "--alone");
    add(&lists->folders, "%s/deno", folder);
    add_words(&lists->environment, slice_of("NO_COLOR=1 DENO_NO_UPDATE_CHECK=1 DENO_DIR=/dev/shm/deno"), ' ');
    return true;
}

static bool list_shell(struct lists *lists, struct error *error)
{
    add(&lists->arguments, BASH);
    if (access(BASH, X_OK) == 0)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the language shell needs " BASH);
    return with_hint(error, "install bash");
}

bool blueprint_draw(const struct recipe *recipe, const char *folder, bool has_cgroups, struct buffer *out,
                    struct error *error)
{
    __attribute__((cleanup(lists_free))) struct lists lists = {0};
    enum template_kind kind = recipe->language == LANGUAGE_PYTHON  ? TEMPLATE_FORKING
                              : recipe->language == LANGUAGE_SHELL ? TEMPLATE_SHELL
                                                                   : TEMPLATE_DENO;
    add_words(&lists.environment, slice_of("HOME=/sandbox LANG=C.UTF-8 TERM=xterm-256color"), ' ');
    offer_python(&lists, recipe);
    if (recipe->is_cloned && kind != TEMPLATE_SHELL)
        add(&lists.environment, "CLOCHE_FROZEN=1");
    if (kind == TEMPLATE_FORKING)
        list_python(&lists, recipe, folder);
    else if (!(kind == TEMPLATE_SHELL ? list_shell(&lists, error) : list_deno(&lists, recipe, folder, error)))
        return false;
    const char *temporary = secure_getenv("TMPDIR");
    blueprint_write(out, &(struct blueprint){kind, recipe->allow_weaker, has_cgroups, buffer_slice(&lists.arguments),
                                             buffer_slice(&lists.environment), buffer_slice(&lists.folders),
                                             slice_of(temporary && *temporary == '/' ? temporary : "/tmp")});
    return !(lists.arguments.failed || lists.environment.failed || lists.folders.failed || out->failed) ||
           fail_no_memory(error);
}
