#include "supervisor/sandbox/packages.h"

#include <inttypes.h>
#include <stdio.h>

#include "supervisor/sandbox/copy.h"

/* Sets `all` to the sandbox's entries and the call's, or leaves it empty if the call adds none. */
static bool join_packages(const struct contents *contents, yyjson_val *added, struct buffer *all, struct error *error)
{
    SCOPED_JSON yyjson_doc *before =
        json_parse(contents->packages.length ? buffer_slice(&contents->packages) : slice_of("[]"), "packages", error);
    buffer_append_byte(all, '[');
    size_t known = yyjson_arr_size(yyjson_doc_get_root(before));
    size_t count = 0;
    for (size_t i = 0; i < known + yyjson_arr_size(added); i++) {
        yyjson_val *entry =
            i < known ? yyjson_arr_get(yyjson_doc_get_root(before), i) : yyjson_arr_get(added, i - known);
        bool is_new = true;
        for (size_t j = 0; i >= known && j < known; j++)
            is_new &= !slice_equals(json_text(entry), json_text(yyjson_arr_get(yyjson_doc_get_root(before), j)));
        if (is_new) {
            json_next(all, NULL);
            json_write_value(all, entry);
            count++;
        }
    }
    buffer_append_byte(all, ']');
    if (count == known)
        buffer_clear(all);
    return before && (!all->failed || fail_no_memory(error));
}

/* The running interpreter is shown the larger set, which then takes the place of the old. */
static bool attach(struct sandbox *sandbox, struct sandbox *grown, int cancel, struct error *error)
{
    struct pod *pod = sandbox->contents.pod;
    char path[64];
    snprintf(path, sizeof path, LATE_PACKAGES "%" PRIu64, ++pod->last_number);
    if (!pod_check(pod, pod->engine->attach(pod->container, grown->contents.set.folder.data, path, error), error) ||
        !call_own(sandbox, "add_packages", (struct runner_orders){.packages_path = path}, (struct slice){0}, cancel,
                  error))
        return false;
    pthread_mutex_lock(&sandbox->group->lock);
    sandbox->contents.late_packages = pod->last_number;
    struct contents old = sandbox->contents;
    sandbox->contents.packages = grown->contents.packages;
    sandbox->contents.set = grown->contents.set;
    grown->contents.packages = old.packages;
    grown->contents.set = old.set;
    pthread_mutex_unlock(&sandbox->group->lock);
    return true;
}

/* The sandbox moves to a container that has the larger set. */
static bool move(struct sandbox *sandbox, struct sandbox *grown, int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer saved = {0};
    if (!copy_save(sandbox, &saved, error) ||
        !call_own(grown, "add_packages", (struct runner_orders){.has_new_packages = true}, buffer_slice(&saved), cancel,
                  error))
        return false;
    sandbox_swap_contents(sandbox, grown);
    return true;
}

static bool grow(struct call *call, struct sandbox *grown, struct error *error)
{
    struct sandbox *sandbox = call->sandbox;
    const struct engine *engine = sandbox->group->engine;
    struct contents *contents = &grown->contents;
    if (!join_packages(&sandbox->contents, call->spec.request.packages, &contents->packages, error))
        return false;
    if (contents->packages.length == 0)
        return true;
    SCOPED_JSON yyjson_doc *entries = json_parse(buffer_slice(&contents->packages), "packages", error);
    if (!entries || !run_provide_packages(&call->run, yyjson_doc_get_root(entries), &contents->set, error))
        return false;
    if (contents->set.folder.length == 0)
        return true;
    if (engine->attach || engine->save)
        return (engine->attach ? attach : move)(sandbox, grown, call->options.cancel, error);
    fail(error, ERROR_UNAVAILABLE, "packages cannot be added to a virtual machine that is running");
    return with_hint(error, "name them when the sandbox is opened");
}

bool call_add_packages(struct call *call, struct error *error)
{
    const struct sandbox *sandbox = call->sandbox;
    if (!call->spec.request.packages)
        return true;
    struct sandbox *grown = sandbox_make(sandbox->group);
    if (!grown)
        return fail_no_memory(error);
    memcpy(grown->id, sandbox->id, sizeof grown->id);
    grown->contents = (struct contents){.seed = sandbox->contents.seed + 1, .most_ram = sandbox->contents.most_ram};
    bool done = grow(call, grown, error);
    sandbox_empty(grown);
    sandbox_release(grown);
    return done;
}
