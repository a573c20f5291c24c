/* On Linux the empty path names nothing. wasi-libc would take it for the working folder. */
#include <errno.h>
#include <stddef.h>

int __real___wasilibc_find_relpath_alloc(const char *path, const char **prefix, char **relative, size_t *size,
                                         int can_grow);
int __real_chdir(const char *path);

/* Every call that takes a path comes here, but chdir(). */
int __wrap___wasilibc_find_relpath_alloc(const char *path, const char **prefix, char **relative, size_t *size,
                                         int can_grow)
{
    errno = *path ? errno : ENOENT;
    return *path ? __real___wasilibc_find_relpath_alloc(path, prefix, relative, size, can_grow) : -1;
}

int __wrap_chdir(const char *path)
{
    errno = *path ? errno : ENOENT;
    return *path ? __real_chdir(path) : -1;
}
