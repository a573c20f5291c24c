/* The store, in Cloche's state folder:
 *
 *   packages/v1/sets/DIGEST/site    the files, named by their content
 *   packages/v1/sets/DIGEST/pack    the same, for a wasm worker: a folder of packs, or in an older set one pack
 *   packages/v1/requests/KEY        a link to the set that a request was resolved to
 *   packages/v1/files/DIGEST        a file that sets share, as hard links
 *   packages/v1/work/KEY/           a set being made
 *
 * A set is complete and on disk before it is renamed into place, and is there before a link names it. */
#include "packages/packages.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "ledger/home.h"
#include "model/request/requirements.h"
#include "packages/bytecode.h"
#include "packages/installer.h"
#include "packages/upkeep.h"
#include "packages/workshop.h"
#include "wire/machine.h"

#define LINK_PREFIX "../sets/"
#define WASM_TAG "cpython-313-wasm32-wasi"
#define WASM_SITE "usr/lib/python3.13/site-packages"
#define INSTALL_TIME (900 * SECOND)
#define MAX_NATIVE_SIZE (16 * GIGABYTE)
#define MAX_WASM_SIZE GIGABYTE

struct order {
    struct package_target target;
    struct buffer requirements;
    struct buffer store;
    struct set_digest key;
};

static void order_free(struct order *order)
{
    buffer_free(&order->requirements);
    buffer_free(&order->store);
}

bool package_set_copy(struct package_set *to, const struct package_set *from)
{
    buffer_append(&to->folder, buffer_slice(&from->folder));
    buffer_append(&to->pack, buffer_slice(&from->pack));
    to->is_locked = from->is_locked && (to->lock = fcntl(from->lock, F_DUPFD_CLOEXEC, 0)) >= 0;
    return !to->folder.failed && !to->pack.failed && to->is_locked == from->is_locked;
}

void package_set_free(struct package_set *set)
{
    if (set->is_locked) {
        futimens(set->lock, NULL);
        close_fd(&set->lock);
    }
    set->is_locked = false;
    buffer_free(&set->folder);
    buffer_free(&set->pack);
}

/* An empty path, which no call accepts, if memory ran out. */
static char *path_in(struct buffer *path, const struct buffer *folder, const char *part, const char *name)
{
    buffer_clear(path);
    buffer_format(path, "%s/%s%s", folder->data, part, name);
    return path->failed ? "" : path->data;
}

static bool find_set(const struct order *order, const char *digest, struct package_set *set)
{
    SCOPED_BUFFER struct buffer path = {0};
    set->lock = open(path_in(&path, &order->store, "sets/", digest), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if ((set->is_locked = set->lock >= 0))
        flock(set->lock, LOCK_SH);
    buffer_format(&set->folder, "%s/sets/%s/site", order->store.data, digest);
    if (packages_are_for_wasm(&order->target))
        buffer_format(&set->pack, "%s/sets/%s/pack", order->store.data, digest);
    if (!set->folder.failed && !set->pack.failed && access(set->folder.data, F_OK) == 0)
        return true;
    package_set_free(set);
    return false;
}

struct slice package_set_name(const struct package_set *set)
{
    return slice_after_last(slice_first(buffer_slice(&set->folder), set->folder.length - strlen("/site")), '/');
}

bool package_set_find(struct slice name, struct package_set *set)
{
    __attribute__((cleanup(order_free))) struct order order = {0};
    SCOPED_BUFFER struct buffer digest = {0};
    buffer_append(&digest, name);
    if (!home_find(&order.store))
        return false;
    buffer_append_text(&order.store, PACKAGE_STORE);
    return !order.store.failed && find_set(&order, buffer_text(&digest), set);
}

static bool find_request(const struct order *order, struct package_set *set)
{
    SCOPED_BUFFER struct buffer path = {0};
    char link[sizeof LINK_PREFIX + sizeof(struct set_digest)] = "";
    ssize_t length = readlink(path_in(&path, &order->store, "requests/", order->key.text), link, sizeof link - 1);
    return length == sizeof link - 2 && find_set(order, link + strlen(LINK_PREFIX), set);
}

static bool make_store(const struct order *order, struct error *error)
{
    static const char *const parts[] = {"sets", "requests", "files", "work"};
    SCOPED_BUFFER struct buffer path = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!home_make(path_in(&path, &order->store, parts[i], ""))) {
            fail_errno(error, ERROR_UNAVAILABLE, "cannot make the folder %s", buffer_text(&path));
            return with_hint(error, "set CLOCHE_HOME to a folder that can be written");
        }
    }
    return true;
}

static bool pack_for_wasm(const struct order *order, struct site *site, const struct buffer *workshop, struct wait wait,
                          struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (order->target.service && !(bytecode_add(site, &order->target, wait, error) && site_survey(site, error)))
        return false;
    if (!site_pack(site, WASM_SITE, path_in(&path, workshop, "set/pack", ""), error))
        return false;
    SCOPED_SITE struct site packs = {open(path.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC), UINT64_MAX};
    if (!site_survey(&packs, error))
        return false;
    site_share_files(&packs, order->store.data);
    return true;
}

/* Moves what the installer made into the store, unless another request has come to the same set. */
static bool keep_set(const struct order *order, const struct buffer *workshop, struct wait wait,
                     struct set_digest *digest, struct error *error)
{
    SCOPED_BUFFER struct buffer from = {0};
    SCOPED_BUFFER struct buffer to = {0};
    SCOPED_SITE struct site site = {
        open(path_in(&from, workshop, "set/site", ""), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
        packages_are_for_wasm(&order->target) ? MAX_WASM_SIZE : MAX_NATIVE_SIZE,
    };
    if (site.folder < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot open the installed packages");
    if (!site_survey(&site, error) || !site_digest(&site, order->target.tag, wait.cancel, digest, error))
        return false;
    if (access(path_in(&to, &order->store, "sets/", digest->text), F_OK) == 0)
        return true;
    if (packages_are_for_wasm(&order->target) && !pack_for_wasm(order, &site, workshop, wait, error))
        return false;
    site_share_files(&site, order->store.data);
    if (syncfs(site.folder) != 0 ||
        (rename(path_in(&from, workshop, "set", ""), buffer_text(&to)) != 0 && errno != ENOTEMPTY && errno != EEXIST))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot store the packages in %s", buffer_text(&to));
    return true;
}

/* The link may be there already, if its set was removed. */
static bool keep_request(const struct order *order, const struct set_digest *digest, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    char link[sizeof LINK_PREFIX + sizeof *digest];
    snprintf(link, sizeof link, LINK_PREFIX "%s", digest->text);
    unlink(path_in(&path, &order->store, "requests/", order->key.text));
    return symlink(link, buffer_text(&path)) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write %s", buffer_text(&path));
}

static bool install(const struct order *order, const char *folder, int cancel, struct package_set *set,
                    struct error *error)
{
    SCOPED_WORKSHOP struct workshop workshop = {.lock = -1};
    SCOPED_BUFFER struct buffer work = {0};
    if (!make_store(order, error) ||
        !workshop_open(&workshop, path_in(&work, &order->store, "work", ""), order->key.text,
                       (struct wait){clock_now() + INSTALL_TIME, cancel}, error))
        return false;
    if (find_request(order, set))
        return true;
    struct wait wait = {clock_now() + INSTALL_TIME, cancel};
    struct set_digest digest;
    if (!installer_run(buffer_slice(&order->requirements), &order->target, folder, workshop.path.data, wait, error) ||
        !keep_set(order, &workshop.path, wait, &digest, error) || !keep_request(order, &digest, error))
        return false;
    if (find_set(order, digest.text, set))
        return true;
    fail(error, ERROR_UNAVAILABLE, "the stored set of packages is damaged");
    return with_hint(error, "remove %s/sets/%s", order->store.data, digest.text);
}

bool packages_provide(yyjson_val *entries, struct package_target target, const char *folder, int cancel,
                      struct package_set *set, struct error *error)
{
    *set = (struct package_set){0};
    target.tag = target.python ? target.tag : target.is_for_machine ? MACHINE_PYTHON_TAG : WASM_TAG;
    __attribute__((cleanup(order_free))) struct order order = {target};
    if (!requirements_normalise(entries, &order.requirements, error))
        return false;
    if (!target.tag || order.requirements.length == 0)
        return fail(error, ERROR_INTERNAL, "a set of packages needs a target and at least one entry");
    if (!home_find(&order.store)) {
        fail(error, ERROR_UNAVAILABLE, "there is no folder to keep packages in");
        return with_hint(error, "set CLOCHE_HOME or HOME");
    }
    buffer_append_text(&order.store, PACKAGE_STORE);
    if (order.store.failed)
        return fail_no_memory(error);

    if (sodium_init() < 0)
        return fail(error, ERROR_UNAVAILABLE, "libsodium could not start");
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, DIGEST_SIZE);
    crypto_generichash_update(&state, (const uint8_t *)target.tag, strlen(target.tag) + 1);
    crypto_generichash_update(&state, (const uint8_t *)order.requirements.data, order.requirements.length);
    order.key = digest_finish(&state);
    return find_request(&order, set) || install(&order, folder, cancel, set, error);
}
