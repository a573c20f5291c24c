#include "engine/wasm/worker/lookup.h"

#include "base/text.h"
#include "wire/protocol.h"

#define MAX_LINKS 32

static struct slice skip_slashes(struct slice path)
{
    while (path.length && path.data[0] == '/')
        path = slice_after(path, 1);
    return path;
}

static enum wasi_errno step(const struct tree *tree, struct slice name, struct place *place)
{
    struct node *folder = place->node;
    if (!folder)
        return WASI_ENOENT;
    if (folder->kind != NODE_FOLDER)
        return WASI_ENOTDIR;
    if (folder->names == 0)
        return WASI_ENOENT;
    if (name.length > MAX_NAME_LENGTH)
        return WASI_ENAMETOOLONG;

    if (slice_is(name, ".")) {
        *place = (struct place){.node = folder};
    } else if (slice_is(name, "..")) {
        /* The top folders of the system tree hang under each run's own root. */
        bool at_top = !folder->parent || !folder->parent->parent;
        *place = (struct place){.node = at_top ? tree->root : folder->parent};
    } else {
        struct tree_entry *entry = tree_find(folder, name);
        *place = (struct place){entry ? entry->node : NULL, folder, entry, name, false};
    }
    return WASI_OK;
}

static enum wasi_errno walk(const struct tree *tree, struct node *start, struct slice path, bool follow, int *links,
                            struct place *place)
{
    bool wants_folder = slice_ends(path, "/");
    *place = (struct place){.node = slice_starts(path, "/") ? tree->root : start};
    for (path = skip_slashes(path); path.length;) {
        struct slice whole = path;
        enum wasi_errno status = step(tree, slice_split(&path, '/'), place);
        if (!status && !place->node && place->folder && place->folder->mount) {
            *place = (struct place){.mount = place->folder->mount, .beyond = {node_contents(place->folder), whole}};
            return WASI_OK;
        }
        struct slice after_name = slice_after(whole, place->name.length);
        path = skip_slashes(path);
        if (!status && place->node && place->node->kind == NODE_LINK && (path.length || follow || wants_folder))
            status = ++*links > MAX_LINKS ? WASI_ELOOP
                                          : walk(tree, place->folder, node_contents(place->node), true, links, place);
        if (status)
            return status;
        if (place->mount) {
            bool has_room = place->beyond[2].length == 0;
            place->beyond[2] = has_room ? after_name : place->beyond[2];
            return has_room || path.length == 0 ? WASI_OK : WASI_ELOOP;
        }
    }
    place->wants_folder |= wants_folder;
    return place->wants_folder && place->node && place->node->kind != NODE_FOLDER ? WASI_ENOTDIR : WASI_OK;
}

enum wasi_errno lookup_check(struct slice path)
{
    if (path.length == 0)
        return WASI_ENOENT;
    if (path.length >= MAX_PATH_LENGTH)
        return WASI_ENAMETOOLONG;
    return slice_has(path, '\0') || !utf8_is_valid(path) ? WASI_EILSEQ : WASI_OK;
}

enum wasi_errno lookup(const struct tree *tree, struct node *start, struct slice path, bool follow, struct place *place)
{
    int links = 0;
    enum wasi_errno status = lookup_check(path);
    status = status ? status : walk(tree, start, path, follow, &links, place);
    if (!status && place->node && place->node->mount)
        *place = (struct place){place->node, .mount = place->node->mount,
                                .beyond = {node_contents(place->node), slice_of(".")}};
    return status;
}
