/* The names in a folder, closed by scope. */
#pragma once

#include <dirent.h>
#include <fcntl.h>

#include "base/slice.h"

#define SCOPED_LISTING __attribute__((cleanup(listing_close)))

/* Follows no link. NULL on failure, which the others take for an empty folder. */
static inline DIR *listing_open(int at, const char *name)
{
    SCOPED_FD int folder = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = folder >= 0 ? fdopendir(folder) : NULL;
    if (entries)
        take_fd(&folder);
    return entries;
}

static inline const char *listing_next(DIR *entries)
{
    for (struct dirent *entry = NULL; entries && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

/* For /proc: the next name that is a number, or 0. */
static inline pid_t listing_next_number(DIR *entries)
{
    for (const char *name = NULL; (name = listing_next(entries));)
        if (is_digit(name[0]))
            return (pid_t)strtol(name, NULL, 10);
    return 0;
}

static inline void listing_close(DIR **entries)
{
    int saved = errno;
    if (*entries)
        closedir(*entries);
    errno = saved;
}
