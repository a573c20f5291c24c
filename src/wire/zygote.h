/* What the supervisor tells a zygote: the helper that keeps one template, and makes sandboxes from it. */
#pragma once

#include "wire/parcel.h"

#define MAX_ORDERED_MOUNTS 64
#define MAX_VIEWS 9

enum template_kind {
    TEMPLATE_FORKING, /* Python, which is forked for each sandbox through its libcloche-template */
    TEMPLATE_DENO,    /* the same, through its own */
    TEMPLATE_SHELL,
};

/* FRAME_BLUEPRINT, a zygote's first. The lists are series of fields. */
struct blueprint {
    enum template_kind kind;
    bool allow_weaker;
    bool has_cgroups;
    struct slice arguments;
    struct slice environment;
    struct slice folders;   /* shown read-only, besides the system's */
    struct slice temporary; /* where scratch space goes if there are no namespaces */
};

/* The open files of a sandbox's cgroup. */
enum cgroup_file {
    CGROUP_JOIN,
    CGROUP_JOIN_CPU, /* under version 1, where CPU time has a hierarchy of its own */
    CGROUP_LIMIT,
    CGROUP_MEMORY,
    CGROUP_KILLS,
    CGROUP_CPU,
    CGROUP_FILE_COUNT,
};

struct ordered_mount {
    int tree; /* detached */
    struct slice host;
    struct slice guest;
    bool is_writable;
    bool is_for_rerun; /* so its tree is read-only, and what is written to it is thrown away */
    bool is_private;   /* this and the rest are as in struct mount */
    size_t view_count; /* if not 0, the tree is a folder of that many views */
    uint64_t spent;
};

/* Whether the guest writes to the host's own folder through it. */
static inline bool ordered_mount_is_direct(const struct ordered_mount *mount)
{
    return mount->is_writable && !mount->is_for_rerun && !mount->is_private;
}

/* FRAME_ORDER: make a sandbox, whose init is to greet the supervisor on `link`. */
/* Programs that a zygote makes up for its sandboxes. It is on their PATH, ahead of the host's. */
#define PROGRAMS_FOLDER "/dev/.cloche/bin"

struct order {
    int link;
    uint64_t cgroup_version; /* 0 for none */
    int cgroup[CGROUP_FILE_COUNT];
    struct ordered_mount mounts[MAX_ORDERED_MOUNTS];
    size_t mount_count;
    bool is_rerun; /* so the mounts that are not for the rerun wait until that is over */
    bool has_home; /* see HOME_FOLDER */
    bool is_spare; /* no run waits for it */
};

/* Whether a sandbox that was made beforehand will do. */
static inline bool order_is_plain(const struct order *order)
{
    return !order->mount_count && !order->has_home;
}

void blueprint_write(struct buffer *out, const struct blueprint *blueprint);
MUST_CHECK bool blueprint_read(struct frame *frame, struct blueprint *blueprint);

MUST_CHECK bool order_send(int socket, const struct order *order);

/* The order borrows the parcel's bytes, and takes its descriptors. */
MUST_CHECK bool order_read(struct parcel *parcel, struct order *order);
void order_close(struct order *order);
