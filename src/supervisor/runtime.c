/* A description is kept in the supervisor, with the identities of the parts that it came from. */
#include "supervisor/runtime.h"

#include "engine/vm/image.h"
#include "supervisor/job.h"
#include "supervisor/runtime_part.h"

#define MAX_PARTS 10
#define MAX_KEPT 32
#define RECHECK_TIME SECOND
/* A large set of packages is looked at less often, so that looking takes at most this part of the time. */
#define RECHECK_SHARE 100

struct runtime {
    struct buffer key;
    struct digest identity;
    struct buffer json;
    uint64_t next_check;
    struct runtime *next;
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
    parts[count++] = (struct part){"zygote", {folder, "/cloche-nursery", ""}};
    if (recipe->language == LANGUAGE_PYTHON) {
        parts[count++] = (struct part){"runner", {folder, "/python", ""}, true};
    } else if (recipe->language == LANGUAGE_SHELL) {
        parts[count++] = (struct part){"bash", {"/bin/bash", "", ""}};
    } else {
        parts[count++] = (struct part){"runner", {folder, "/deno/bundle.js", ""}};
        parts[count++] = (struct part){"launcher", {folder, "/deno/runner.mjs", ""}};
        parts[count++] = (struct part){"deno_template", {folder, "/deno/libcloche-template.so", ""}};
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
    const struct recipe *recipe = &run->spec->recipe;
    const char *folder = run->supervisor->folder;
    size_t count = recipe->image
                       ? list_machine_parts(recipe, parts)
                       : (run->engine->runs_processes ? list_native_parts : list_wasm_parts)(recipe, folder, parts);
    if (recipe->language == LANGUAGE_TYPESCRIPT) {
        parts[count++] = (struct part){"compiler", {folder, "/cloche-compiler", ""}};
        parts[count++] = (struct part){"esbuild", {folder, "/esbuild", ""}};
    }
    return count;
}

/* Brings the description up to date, which costs only a stat for each file unless one has changed. */
static bool refresh(const struct run *run, struct runtime *runtime, struct error *error)
{
    struct part parts[MAX_PARTS];
    struct digest digests[MAX_PARTS];
    size_t count = list_parts(run, parts);
    uint64_t began = clock_now();
    bool is_young = false;
    for (size_t i = 0; i < count; i++)
        if (!part_identify(&parts[i], &digests[i], &is_young, error))
            return false;
    struct digest identity = digest_of((struct slice){(const char *)digests, count * sizeof *digests});
    uint64_t pause = smaller(larger(RECHECK_TIME, (clock_now() - began) * RECHECK_SHARE), 10 * RECHECK_TIME);
    if (strcmp(identity.hex, runtime->identity.hex) != 0) {
        for (size_t i = 0; i < count; i++)
            if (!part_digest(run->supervisor->ledger, &parts[i], &digests[i], error))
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
    const struct recipe *recipe = &run->spec->recipe;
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
    const struct plan_parts *frozen = run->spec->request.frozen;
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
