#include "supervisor/rust_spec.h"

#include "broker/sources.h"
#include "ledger/home.h"
#include "packages/workshop.h"
#include "supervisor/scanning.h"

/* A small limit is meant for the code, not for its compiler. */
#define LEAST_COMPILE_CPU (10 * SECOND)

bool rust_locate(struct buffer *toolchain, struct error *error)
{
    if (!home_find_cache(toolchain))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder for the Rust toolchain: set CLOCHE_CACHE");
    buffer_append_text(toolchain, "/rust/v1/crates/" RUST_STAMP);
    return !toolchain->failed || fail_no_memory(error);
}

bool rust_is_installed(void)
{
    SCOPED_BUFFER struct buffer toolchain = {0};
    SCOPED_BUFFER struct buffer key = {0};
    struct error error;
    return rust_locate(&toolchain, &error) && rust_key(&(struct rust_order){.toolchain = toolchain.data}, &key, &error);
}

bool rust_spec_check(struct spec *spec, struct error *error)
{
    SCOPED_BUFFER struct buffer key = {0};
    if (spec->request.entry.length) {
        fail(error, ERROR_INVALID_REQUEST, "Rust has no entry but main");
        return with_hint(error, "call the function from main, and give its value to cloche::result");
    }
    if (!rust_locate(&spec->rust_toolchain, error))
        return false;
    spec->recipe.rust_toolchain = spec->rust_toolchain.data;
    return rust_key(&(struct rust_order){.toolchain = spec->rust_toolchain.data}, &key, error);
}

static bool read_file(void *context, enum frame_type question, struct slice path, struct buffer *text,
                      struct error *error)
{
    const struct broker *broker = context;
    if (question != FRAME_SCAN_FILE)
        return fail(error, ERROR_TASK, "no such module");
    for (struct frame files = {.rest = buffer_slice(&broker->request->files)}; files.rest.length && !files.broken;) {
        bool is_wanted = slice_equals(frame_take_bytes(&files), path);
        struct slice contents = frame_take_bytes(&files);
        if (is_wanted) {
            buffer_append(text, contents);
            return true;
        }
    }
    return sources_find(broker, path, text, error);
}

static bool gather(struct run *run, struct buffer *sources, struct error *error)
{
    static const char *const words[] = {"mod", "include"};
    const struct source *source = &run->spec->source;
    struct scan scan = {{SCAN_RUST, .name = source->name, .text = source->text},
                        read_file,
                        &run->broker,
                        .asks_once = run->broker.gathering,
                        .files = sources};
    if (scanning_sees_any(source->text, words, COUNT_OF(words)))
        return scanning_run(run, LANGUAGE_RUST, &scan, &(struct findings){0}, error);
    frame_put_bytes(sources, source->name);
    frame_put_bytes(sources, source->text);
    return !sources->failed || fail_no_memory(error);
}

/* The folder is in Cloche's home, which no mount can show. */
static bool compile(struct rust_order order, struct rust_build *build, struct error *error)
{
    SCOPED_BUFFER struct buffer parent = {0};
    SCOPED_WORKSHOP struct workshop workshop = {.lock = -1};
    char name[33];
    random_hex(name, sizeof name);
    bool has_home = home_find(&parent);
    buffer_append_text(&parent, "/compiling");
    if (!has_home || parent.failed || !home_make(parent.data)) {
        fail(error, ERROR_UNAVAILABLE, "cannot make a folder for the Rust compiler in Cloche's home");
        return with_hint(error, "set CLOCHE_HOME to a folder that can be written");
    }
    if (!workshop_open(&workshop, parent.data, name, order.wait, error))
        return false;
    order.work = workshop.path.data;
    return rust_compile(&order, build, error);
}

bool rust_spec_compile(struct run *run, struct wait wait, struct error *error)
{
    struct spec *spec = run->spec;
    struct rust_cache *cache = &run->supervisor->rust_cache;
    SCOPED_BUFFER struct buffer sources = {0};
    SCOPED_BUFFER struct buffer key = {0};
    if (!gather(run, &sources, error))
        return false;
    struct rust_order order = {run->supervisor->folder,
                               spec->recipe.rust_toolchain,
                               .sources = buffer_slice(&sources),
                               .is_pure = spec->request.pure,
                               .cpu = larger(spec->request.limits.cpu, LEAST_COMPILE_CPU),
                               .wait = wait};
    if (!rust_key(&order, &key, error))
        return false;
    spec->recipe.module_digest = &spec->rust.digest;
    if (rust_cache_find(cache, buffer_slice(&key), &spec->rust))
        return !spec->rust.module.failed || fail_no_memory(error);
    run->engine->expect(run->engine_state, &spec->recipe);
    if (!compile(order, &spec->rust, error))
        return false;
    rust_cache_add(cache, buffer_slice(&key), &spec->rust);
    return true;
}

void rust_spec_describe(const struct spec *spec, struct failure *failure)
{
    failure->line = spec->rust.line;
    buffer_append(&failure->exception, buffer_slice(&spec->rust.exception));
    buffer_append(&failure->traceback, buffer_slice(&spec->rust.report));
}
