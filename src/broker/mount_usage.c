#include "broker/mount_usage.h"

#include <search.h>

struct open_file {
    dev_t device;
    ino_t inode;
    size_t opens;
    struct mount_usage *creditor; /* if it has been removed */
    const void *owner;
};

static int compare_files(const void *first, const void *second)
{
    const struct open_file *a = first;
    const struct open_file *b = second;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static struct open_file *find(struct open_files *files, const struct stat *file)
{
    void *found = tfind(&(struct open_file){file->st_dev, file->st_ino}, &files->index, compare_files);
    return found ? *(struct open_file **)found : NULL;
}

static void refund(struct mount_usage *usage, const struct stat *file)
{
    if (S_ISREG(file->st_mode)) {
        usage->growth -= file->st_size;
        usage->filled -= (int64_t)filled_size(file);
    }
    usage->growth -= NODE_CHARGE;
    usage->filled -= NODE_CHARGE;
}

bool open_files_add(struct open_files *files, const struct stat *file)
{
    pthread_mutex_lock(&files->lock);
    struct open_file *open = find(files, file);
    if (!open && (open = malloc(sizeof *open))) {
        *open = (struct open_file){file->st_dev, file->st_ino};
        if (!tsearch(open, &files->index, compare_files)) {
            free(open);
            open = NULL;
        }
    }
    if (open)
        open->opens++;
    pthread_mutex_unlock(&files->lock);
    errno = ENOMEM;
    return open;
}

void open_files_drop(struct open_files *files, const struct stat *file)
{
    pthread_mutex_lock(&files->lock);
    struct open_file *open = find(files, file);
    if (open && --open->opens == 0) {
        if (open->creditor)
            refund(open->creditor, file);
        tdelete(open, &files->index, compare_files);
        free(open);
    }
    pthread_mutex_unlock(&files->lock);
}

bool open_files_refund(struct open_files *files, const struct stat *file, struct mount_usage *usage, const void *owner)
{
    pthread_mutex_lock(&files->lock);
    struct open_file *open = find(files, file);
    if (open) {
        open->creditor = usage;
        open->owner = owner;
    } else {
        refund(usage, file);
    }
    pthread_mutex_unlock(&files->lock);
    return open;
}

static void disown(const void *node, VISIT visit, void *owner)
{
    struct open_file *open = *(struct open_file *const *)node;
    (void)visit;
    if (open->owner == owner)
        open->creditor = NULL;
}

void open_files_disown(struct open_files *files, const void *owner)
{
    pthread_mutex_lock(&files->lock);
    twalk_r(files->index, disown, (void *)owner);
    pthread_mutex_unlock(&files->lock);
}
