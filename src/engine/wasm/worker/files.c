#include "engine/wasm/worker/files.h"

#include "engine/wasm/worker/remote.h"
#include "wire/files/upload.h"

/* Of WASI's dirent, and of the fields in its filestat. */
#define DIRENT_SIZE 24
#define TYPE_OFFSET 16
#define MODE_OFFSET 18
#define SIZE_OFFSET 32
#define MODIFIED_OFFSET 48
#define LISTING_ROOM (8 * KILOBYTE)

/* It is a node of the tree, or the broker's handle, or else a stage in `bytes`. */
struct guest_file {
    struct open_file file;
    struct descriptor open;
    struct buffer bytes; /* for a folder of a mount, the names that have come */
    size_t taken;
    uint64_t cookie;
};

int files_host_errno(enum wasi_errno status)
{
    static const int causes[] = {
        [WASI_EACCES] = EACCES,       [WASI_EBADF] = EBADF,   [WASI_EBUSY] = EBUSY,
        [WASI_EEXIST] = EEXIST,       [WASI_EFBIG] = EFBIG,   [WASI_EILSEQ] = EILSEQ,
        [WASI_EINVAL] = EINVAL,       [WASI_EISDIR] = EISDIR, [WASI_ELOOP] = ELOOP,
        [WASI_EMFILE] = EMFILE,       [WASI_ENOENT] = ENOENT, [WASI_ENAMETOOLONG] = ENAMETOOLONG,
        [WASI_ENOMEM] = ENOMEM,       [WASI_ENOSPC] = ENOSPC, [WASI_ENOTDIR] = ENOTDIR,
        [WASI_ENOTSUP] = ENOTSUP,     [WASI_EPERM] = EPERM,   [WASI_EROFS] = EROFS,
        [WASI_ENOTEMPTY] = ENOTEMPTY, [WASI_EXDEV] = EXDEV,
    };
    if (status == WASI_OK)
        return 0;
    return (size_t)status < COUNT_OF(causes) && causes[status] ? causes[status] : EIO;
}

static struct wasi *wasi_of(struct file_system *system)
{
    return ((struct guest_files *)system)->wasi;
}

static struct tree *tree_of(struct file_system *system)
{
    return wasi_of(system)->tree;
}

static int find(struct file_system *system, struct file_path path, bool follows, struct place *place)
{
    return files_host_errno(lookup(tree_of(system), tree_of(system)->root, path.text, follows, place));
}

static int find_existing(struct file_system *system, struct file_path path, bool follows, struct place *place)
{
    int status = find(system, path, follows, place);
    return status || place->node || place->mount ? status : ENOENT;
}

static int call_at(struct file_system *system, const struct place *place, struct mount_call call)
{
    return files_host_errno(remote_at(wasi_of(system), place, NULL, call).status);
}

static enum file_type type_of(enum wasi_file_type type)
{
    return type == WASI_TYPE_FILE     ? FILE_REGULAR
           : type == WASI_TYPE_FOLDER ? FILE_FOLDER
           : type == WASI_TYPE_LINK   ? FILE_LINK
                                      : FILE_OTHER;
}

/* The tree keeps no modes. */
static void describe_node(const struct tree *tree, const struct node *node, struct file_entry *entry)
{
    enum file_type type = type_of(wasi_type_of(node));
    uint64_t mode = type == FILE_FOLDER ? 0755 : type == FILE_LINK ? 0777 : 0644;
    *entry = (struct file_entry){
        .type = type,
        .size = node->size,
        .mode = node->read_only ? mode & 0555 : mode,
        .modified = node->modified,
        .target = type == FILE_LINK ? node_contents(node) : (struct slice){0},
        .is_mount = node->mount || node == tree->root || node->parent == tree->root,
    };
}

static int describe_remote(struct file_system *system, const struct place *place, bool follows,
                           struct file_entry *entry)
{
    struct buffer *target = &((struct guest_files *)system)->target;
    struct mount_reply reply =
        remote_at(wasi_of(system), place, NULL, (struct mount_call){MOUNT_STATUS, .numbers = {follows}});
    if (reply.status || reply.data.length != WASI_STATUS_SIZE)
        return reply.status ? files_host_errno(reply.status) : EIO;
    *entry = (struct file_entry){
        .type = type_of((enum wasi_file_type)wasi_load(reply.data.data + TYPE_OFFSET, 1)),
        .size = wasi_load(reply.data.data + SIZE_OFFSET, 8),
        .mode = wasi_load(reply.data.data + MODE_OFFSET, 2) & 07777,
        .modified = wasi_load(reply.data.data + MODIFIED_OFFSET, 8),
        .is_mount = place->node,
    };
    buffer_clear(target);
    if (entry->type == FILE_LINK)
        buffer_append(target, remote_at(wasi_of(system), place, NULL, (struct mount_call){MOUNT_READ_LINK}).data);
    entry->target = buffer_slice(target);
    return 0;
}

static int stat_path(struct file_system *system, struct file_path path, bool follows, struct file_entry *entry)
{
    struct place place;
    int status = find_existing(system, path, follows, &place);
    if (status || place.mount)
        return status ? status : describe_remote(system, &place, follows, entry);
    describe_node(tree_of(system), place.node, entry);
    return 0;
}

/* Where the broker has no file without a name to give, the stage stays in memory. */
static int open_remote_stage(struct file_system *system, const struct place *place, struct guest_file *own)
{
    struct file_entry old = {0};
    struct mount_reply reply = remote_at(wasi_of(system), place, NULL, (struct mount_call){MOUNT_STAGE});
    if (reply.status)
        return reply.status == WASI_EROFS ? EROFS : 0;
    own->open.remote = reply.number;
    if (!describe_remote(system, place, true, &old))
        own->file.most = add_saturating(own->file.most, old.size);
    return 0;
}

static int open_remote(struct file_system *system, const struct place *place, enum file_access access,
                       struct guest_file *own)
{
    static const uint64_t flags[] = {[OPEN_TO_LIST] = WASI_OPEN_FOLDER,
                                     [OPEN_TO_CREATE] = WASI_OPEN_CREATE | WASI_OPEN_EXCLUSIVE,
                                     [OPEN_TO_WRITE] = WASI_OPEN_CREATE};
    if (access == OPEN_TO_STAGE)
        return open_remote_stage(system, place, own);
    struct file_entry entry = {0};
    struct mount_call call = {MOUNT_OPEN, .numbers = {flags[access], (flags[access] & WASI_OPEN_CREATE) != 0, true}};
    struct mount_reply reply = remote_at(wasi_of(system), place, NULL, call);
    if (reply.status)
        return files_host_errno(reply.status);
    own->open.remote = reply.number;
    int status = describe_remote(system, &(struct place){.mount = reply.number}, true, &entry);
    own->file.size = entry.size;
    return status ? status : entry.type == FILE_FOLDER && access != OPEN_TO_LIST ? EISDIR : 0;
}

static int check_readable(const struct node *node, bool as_folder)
{
    if (!node)
        return ENOENT;
    if ((node->kind == NODE_FOLDER) != as_folder)
        return as_folder ? ENOTDIR : EISDIR;
    return as_folder || node->kind == NODE_FILE ? 0 : EINVAL;
}

/* Whether a file may be written there. */
static int check_writable(const struct place *place)
{
    if (place->node ? place->node->kind == NODE_FOLDER : place->wants_folder)
        return EISDIR;
    return (place->node ? place->node : place->folder)->read_only ? EROFS : 0;
}

static int open_node(struct tree *tree, struct place *place, enum file_access access, struct guest_file *own)
{
    int status = 0;
    if (access == OPEN_TO_READ || access == OPEN_TO_LIST)
        status = check_readable(place->node, access == OPEN_TO_LIST);
    else
        status = place->node && access == OPEN_TO_CREATE ? EEXIST : check_writable(place);
    if (status || access == OPEN_TO_STAGE)
        return status;
    if (!place->node &&
        (status = files_host_errno(tree_create(tree, place->folder, place->name, NODE_FILE, &place->node))))
        return status;
    tree_hold(own->open.node = place->node);
    own->file.size = place->node->size;
    return 0;
}

static void close_file(struct file_system *system, struct open_file *file)
{
    struct guest_file *own = (struct guest_file *)file;
    if (own->open.remote && wasi_of(system))
        remote_on(wasi_of(system), &own->open, (struct mount_call){MOUNT_CLOSE});
    if (own->open.node && wasi_of(system))
        tree_release(tree_of(system), own->open.node);
    buffer_free(&own->bytes);
    free(own);
}

static int open_file(struct file_system *system, struct file_path path, enum file_access access,
                     struct open_file **file)
{
    struct place place;
    struct guest_file *own = calloc(1, sizeof *own);
    if (!own)
        return ENOMEM;
    own->file.most = file_system_bound(system);
    int status = find(system, path, access != OPEN_TO_CREATE, &place);
    if (!status)
        status =
            place.mount ? open_remote(system, &place, access, own) : open_node(tree_of(system), &place, access, own);
    /* The folders on the way are made later. */
    if (status && (status != ENOENT || access != OPEN_TO_STAGE)) {
        close_file(system, &own->file);
        return status;
    }
    *file = &own->file;
    return 0;
}

static int next_remote(struct file_system *system, struct guest_file *own, struct file_entry *entry)
{
    for (;;) {
        *entry = (struct file_entry){0};
        if (own->bytes.length < own->taken + DIRENT_SIZE) {
            struct mount_call call = {MOUNT_LIST, .numbers = {own->cookie, LISTING_ROOM}};
            struct mount_reply reply = remote_on(wasi_of(system), &own->open, call);
            buffer_clear(&own->bytes);
            buffer_append(&own->bytes, reply.data);
            own->taken = 0;
            if (reply.status || own->bytes.length < DIRENT_SIZE)
                return own->bytes.failed ? ENOMEM : files_host_errno(reply.status);
        }
        struct slice rest = slice_after(buffer_slice(&own->bytes), own->taken);
        struct slice name = slice_first(slice_after(rest, DIRENT_SIZE), wasi_load(rest.data + 16, 4));
        own->cookie = wasi_load(rest.data, 8);
        own->taken += DIRENT_SIZE + name.length;
        int status =
            describe_remote(system, &(struct place){.mount = own->open.remote, .beyond = {name}}, false, entry);
        entry->name = name;
        if (status != ENOENT)
            return status;
    }
}

static int next_entry(struct file_system *system, struct open_file *folder, struct file_entry *entry)
{
    struct guest_file *own = (struct guest_file *)folder;
    if (own->open.remote)
        return next_remote(system, own, entry);
    const struct tree_entry *found = tree_list_from(own->open.node, own->cookie);
    *entry = (struct file_entry){0};
    if (found) {
        describe_node(tree_of(system), found->node, entry);
        entry->name = found->name;
        own->cookie = found->cookie;
    }
    return 0;
}

static int read_file(struct file_system *system, struct open_file *file, uint64_t offset, size_t most,
                     struct buffer *out)
{
    struct guest_file *own = (struct guest_file *)file;
    struct mount_reply reply = {0};
    if (own->open.remote)
        reply = remote_on(wasi_of(system), &own->open, (struct mount_call){MOUNT_READ, .numbers = {offset, most}});
    else
        reply.data = slice_after(own->open.node ? node_contents(own->open.node) : buffer_slice(&own->bytes), offset);
    buffer_append(out, slice_first(reply.data, most));
    return out->failed ? ENOMEM : files_host_errno(reply.status);
}

static int write_file(struct file_system *system, struct open_file *file, uint64_t offset, struct slice bytes)
{
    struct guest_file *own = (struct guest_file *)file;
    if (own->open.remote)
        return files_host_errno(
            remote_on(wasi_of(system), &own->open, (struct mount_call){MOUNT_WRITE, .numbers = {offset}, .data = bytes})
                .status);
    if (own->open.node)
        return files_host_errno(tree_write(tree_of(system), own->open.node, offset, bytes));
    buffer_append(&own->bytes, bytes);
    return own->bytes.failed ? ENOMEM : 0;
}

static int resize_file(struct file_system *system, struct open_file *file, uint64_t size)
{
    const struct descriptor *open = &((struct guest_file *)file)->open;
    return files_host_errno(
        open->remote ? remote_on(wasi_of(system), open, (struct mount_call){MOUNT_RESIZE, .numbers = {size}}).status
                     : tree_resize(tree_of(system), open->node, size));
}

static int adopt(struct file_system *system, struct open_file *stage, struct file_path path)
{
    struct guest_file *own = (struct guest_file *)stage;
    struct tree *tree = tree_of(system);
    struct place place;
    int status = find(system, path, true, &place);
    if (status || place.mount || own->open.remote || (status = check_writable(&place)))
        return status ? status : EXDEV;
    bool is_new = !place.node;
    if (is_new && (status = files_host_errno(tree_create(tree, place.folder, place.name, NODE_FILE, &place.node))))
        return status;
    status = files_host_errno(tree_take_contents(tree, place.node, &own->bytes));
    if (status && is_new)
        tree_unlink(tree, place.folder, place.folder->last);
    return status;
}

static int make_node(struct tree *tree, struct place *place, enum node_kind kind)
{
    return place->node ? EEXIST
           : place->folder->read_only
               ? EROFS
               : files_host_errno(tree_create(tree, place->folder, place->name, kind, &place->node));
}

static int make_folder(struct file_system *system, struct file_path path)
{
    struct place place;
    int status = find(system, path, false, &place);
    return status        ? status
           : place.mount ? call_at(system, &place, (struct mount_call){MOUNT_MAKE_FOLDER})
                         : make_node(tree_of(system), &place, NODE_FOLDER);
}

static int make_link(struct file_system *system, struct file_path path, struct slice target)
{
    struct place place;
    int status = find(system, path, false, &place);
    if (!status && place.mount)
        return call_at(system, &place, (struct mount_call){MOUNT_MAKE_LINK, .data = target});
    if (status || (status = lookup_check(target) ? EPERM : make_node(tree_of(system), &place, NODE_LINK)))
        return status;
    if ((status = files_host_errno(tree_write(tree_of(system), place.node, 0, target))))
        tree_unlink(tree_of(system), place.folder, place.folder->last);
    return status;
}

static int set_attributes(struct file_system *system, struct file_path path, const struct file_entry *like)
{
    struct place place;
    struct mount_call call = {MOUNT_SET_TIMES, .numbers = {0, like->modified, WASI_TIME_MODIFIED}};
    int status = find_existing(system, path, false, &place);
    /* Only a private mount takes it. */
    if (!status && place.mount)
        call_at(system, &place, (struct mount_call){MOUNT_SET_TIMES, .numbers = {like->mode, 0, MOUNT_SETS_MODE}});
    return status        ? status
           : place.mount ? call_at(system, &place, call)
                         : files_host_errno(wasi_set_times(wasi_of(system), place.node, call.numbers));
}

static int unlink_name(struct file_system *system, struct file_path path, bool is_folder)
{
    struct place place;
    int status = find_existing(system, path, false, &place);
    return status ? status : files_host_errno(wasi_remove(wasi_of(system), &place, is_folder));
}

static int rename_path(struct file_system *system, struct file_path from, struct file_path to)
{
    struct wasi *wasi = wasi_of(system);
    struct place source;
    struct place target;
    int status = find_existing(system, from, false, &source);
    status = status ? status : find(system, to, false, &target);
    status = status ? status : files_host_errno(wasi_rename(wasi, &source, &target));
    /* A rename onto itself changes nothing, and is refused where a removal would be. */
    int refusal = status == EXDEV && source.mount ? files_host_errno(wasi_rename(wasi, &source, &source)) : 0;
    return refusal == EROFS ? refusal : status;
}

struct guest_files guest_files_make(struct wasi *wasi)
{
    static const struct file_calls calls = {
        .stat = stat_path,
        .open = open_file,
        .close = close_file,
        .next = next_entry,
        .read = read_file,
        .write = write_file,
        .resize = resize_file,
        .adopt = adopt,
        .make_folder = make_folder,
        .make_link = make_link,
        .set_attributes = set_attributes,
        .unlink = unlink_name,
        .rename = rename_path,
    };
    return (struct guest_files){{&calls, wasi->tree->limit}, wasi};
}

void guest_files_free(struct guest_files *files)
{
    buffer_free(&files->target);
}

int files_place(struct wasi *wasi, struct slice name, struct slice contents)
{
    __attribute__((cleanup(guest_files_free))) struct guest_files files = guest_files_make(wasi);
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_append_text(&whole, "/sandbox/");
    buffer_append(&whole, name);
    if (whole.failed)
        return ENOMEM;
    struct slice path = buffer_slice(&whole);
    struct place place;
    if (find(&files.system, file_path_of(path), true, &place) || !place.mount)
        return upload_place(&files.system, path, contents);
    enum wasi_errno status =
        tree_create_path(wasi->tree, wasi->tree->root, slice_after(path, 1), NODE_FILE, &place.node);
    return files_host_errno(status ? status : tree_write(wasi->tree, place.node, 0, contents));
}
