/* cloche-rustc TOOLCHAIN WORK: compiles one Rust program in the empty folder WORK, and exits.
 *
 * It confines itself to the toolchain and that folder, and then runs rustc and the linker in turn. rustc only makes an
 * object, so the source has no say in the linker's arguments. The supervisor reads none of their own output. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/file.h"
#include "confine/confine.h"
#include "confine/helper.h"
#include "confine/process.h"
#include "model/json.h"
#include "source/rust.h"
#include "source/rustc/diagnosis.h"
#include "source/rustc/stage.h"

#define MAX_MODULE_SIZE (32 * MEGABYTE)
/* No source has a name that starts with a dot, unless it is the root. */
#define OBJECT ".out/main.o"
#define MODULE ".out/main.wasm"

struct job {
    const char *crates;
    yyjson_val *toolchain;
    struct buffer root;
    bool is_pure;
    uint64_t cpu;
    struct diagnosis diagnosis;
};

static bool read_toolchain(struct job *job, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&path, "%s" RUST_MANIFEST, job->crates);
    if (file_read(buffer_text(&path), MEGABYTE, -1, &text, error))
        job->toolchain = yyjson_doc_get_root(json_parse(buffer_slice(&text), "the toolchain", error));
    if (slice_is(json_word(yyjson_obj_get(job->toolchain, "version")), "1"))
        return true;
    fail(error, ERROR_UNAVAILABLE, "%s is damaged", buffer_text(&path));
    return with_hint(error, "install the toolchain again with: cloche rust install");
}

static bool confine_files(const struct job *job, struct error *error)
{
    struct path_rules rules;
    if (!path_rules_open(&rules, false, error))
        return false;
    SCOPED_FD int ruleset = rules.ruleset;
    if (ruleset < 0) {
        fail(error, ERROR_UNAVAILABLE, "Rust needs Landlock, without which its compiler could read the host's files");
        return with_hint(error, "use Linux 5.13 or later with landlock in its lsm= list");
    }
    yyjson_arr_iter paths = yyjson_arr_iter_with(yyjson_obj_get(job->toolchain, "readable"));
    for (yyjson_val *path = NULL; (path = yyjson_arr_iter_next(&paths));)
        if (!path_rules_allow(&rules, AT_FDCWD, json_text(path).data, PATH_READ, error))
            return false;
    return path_rules_allow(&rules, AT_FDCWD, job->crates, PATH_READ, error) &&
           path_rules_allow(&rules, AT_FDCWD, ".", PATH_PLAIN, error) && path_rules_apply(ruleset, error);
}

/* The lifeline ends the whole process group, which no stage can leave. */
static bool set_up(struct job *job, const char *work, struct error *error)
{
    if (!confine_tie_to(HELPER_LIFELINE_FD, error) || !confine_privileges(error) || !read_toolchain(job, error))
        return false;
    if (!process_tie(HELPER_LIFELINE_FD, -getpid()) || chdir(work) != 0 || mkdir(".out", 0700) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot prepare %s for the Rust compiler", work);
    return confine_files(job, error) && confine_guest_calls(FILTER_GENERAL | FILTER_UNCOUNTED | FILTER_SHARED, error);
}

static bool write_source(struct slice name, struct slice text, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_append(&path, name);
    for (char *slash = path.data; slash && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path.data, 0700);
    }
    SCOPED_FD int file = open(buffer_text(&path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (file >= 0 && file_write_all(file, text)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write %.*s for the Rust compiler", SHOWN(name));
}

static bool take_order(struct job *job, struct frame *frame, struct error *error)
{
    job->is_pure = frame_take_number(frame);
    job->cpu = frame_take_number(frame);
    struct frame sources = {.rest = frame_take_bytes(frame)};
    while (sources.rest.length && !sources.broken) {
        struct slice name = frame_take_bytes(&sources);
        if (job->root.length == 0) {
            /* rustc would take these for a flag, or a file of flags. */
            buffer_append_text(&job->root, slice_starts(name, "-") || slice_starts(name, "@") ? "./" : "");
            buffer_append(&job->root, name);
        }
        if (!write_source(name, frame_take_bytes(&sources), error))
            return false;
    }
    return true;
}

static void add_words(struct stage *stage, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;)
        frame_put_bytes(&stage->words, slice_split(&rest, ' '));
}

static void add_listed(struct stage *stage, const struct job *job, const char *key)
{
    yyjson_arr_iter words = yyjson_arr_iter_with(yyjson_obj_get(job->toolchain, key));
    for (yyjson_val *word = NULL; (word = yyjson_arr_iter_next(&words));)
        frame_put_bytes(&stage->words, json_text(word));
}

static void add_path(struct stage *stage, const char *before, const char *folder, const char *name)
{
    SCOPED_BUFFER struct buffer word = {0};
    buffer_format(&word, "%s%s%s", before, folder, name);
    frame_put_bytes(&stage->words, buffer_slice(&word));
    stage->words.failed |= word.failed;
}

static bool run_rustc(struct job *job, struct stage *stage, const char *edition, bool is_pure)
{
    add_listed(stage, job, "loader");
    add_words(stage, "--preload hide_paths.so");
    add_listed(stage, job, "rustc");
    add_words(stage, edition);
    add_words(stage, "--crate-name=main --crate-type=bin --error-format=json -Awarnings -Copt-level=2 "
                     "-Coverflow-checks=on -Ccodegen-units=1 --emit=obj=- --out-dir=.out");
    /* To write a file itself it would have to set its mode, which the filter refuses. */
    stage->product = OBJECT;
    add_path(stage, "-Ldependency=", job->crates, "");
    add_path(stage, "--extern=cloche=", job->crates, "/libcloche.rlib");
    if (is_pure)
        add_path(stage, "--extern=std=", job->crates, "/libpure.rlib");
    frame_put_bytes(&stage->words, buffer_slice(&job->root));
    return stage_run(stage, job->cpu, &job->diagnosis.error);
}

/* The source names no edition, so it has the latest that it compiles in. The errors are those of the more lenient. */
static bool compile(struct job *job)
{
    static const char *const editions[] = {"--edition=2024", "--edition=2021"};
    for (size_t i = 0; i < COUNT_OF(editions); i++) {
        SCOPED_STAGE struct stage stage = {0};
        SCOPED_STAGE struct stage impure = {0};
        if (!run_rustc(job, &stage, editions[i], job->is_pure) || stage.has_succeeded)
            return stage.has_succeeded;
        if (job->is_pure && !run_rustc(job, &impure, editions[i], false))
            return false;
        if (impure.has_succeeded) {
            diagnose_impurity(&job->diagnosis, buffer_slice(&stage.said));
            return false;
        }
        if (i + 1 == COUNT_OF(editions))
            diagnose_errors(&job->diagnosis, buffer_slice(job->is_pure ? &impure.said : &stage.said));
    }
    return false;
}

/* guest/rust/runner.rs has the wrappers. The stack comes first in memory, so overflowing it traps. */
static bool link_module(struct job *job)
{
    SCOPED_STAGE struct stage stage = {0};
    add_listed(&stage, job, "loader");
    add_listed(&stage, job, "linker");
    add_words(&stage, "--threads=1 --no-demangle --strip-all --stack-first -z stack-size=2097152 --wrap=__main_void "
                      "--wrap=exit -o " MODULE " " OBJECT);
    if (job->is_pure)
        add_words(&stage, "--wrap=chdir --wrap=__wasilibc_find_relpath --wrap=__wasilibc_find_relpath_alloc");
    add_path(&stage, "", job->crates, "/libruntime.a");
    add_listed(&stage, job, "libraries");
    if (stage_run(&stage, job->cpu, &job->diagnosis.error) && !stage.has_succeeded)
        diagnose_link(&job->diagnosis, buffer_slice(&stage.said));
    return stage.has_succeeded;
}

static bool read_module(struct buffer *module, struct error *error)
{
    if (file_read(MODULE, MAX_MODULE_SIZE, -1, module, error))
        return true;
    fail(error, ERROR_MEMORY_LIMIT, "the compiled module is larger than the limit of 32 MB");
    return with_hint(error, LARGE_DATA_HINT);
}

int main(int argc, char **argv)
{
    static struct job job;
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct error *error = &job.diagnosis.error;
    struct buffer module = {0};
    struct frame frame;
    if (argc != 3)
        return 2;
    /* rustc resolves links, and then hide_paths.c must still know the folder. */
    job.crates = realpath(argv[1], NULL) ?: argv[1];
    bool is_ready = set_up(&job, argv[2], error);
    if (!helper_announce(&channel, ISOLATION_SECCOMP | ISOLATION_LANDLOCK, error) || !is_ready ||
        channel_receive(&channel, WAIT_FOREVER, &frame) != WAIT_READY || frame.type != FRAME_COMPILE)
        _exit(1);
    if (take_order(&job, &frame, error) && compile(&job) && link_module(&job) && read_module(&module, error))
        frame_put_raw(&channel.out, FRAME_COMPILED, buffer_slice(&module));
    else
        diagnosis_write(&channel.out, &job.diagnosis);
    _exit(!channel_flush(&channel));
}
