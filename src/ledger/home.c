#include "ledger/home.h"

#include <sys/stat.h>

#define PLACE_COUNT 3

/* Each place is a variable, and the way from there. */
static bool find(const char *const places[PLACE_COUNT][2], struct buffer *path)
{
    for (size_t i = 0; i < PLACE_COUNT; i++) {
        const char *value = secure_getenv(places[i][0]);
        if (!value || !*value)
            continue;
        char *here = value[0] == '/' ? NULL : realpath(".", NULL);
        buffer_format(path, "%s%s%s%s", here ? here : "", here ? "/" : "", value, places[i][1]);
        free(here);
        return !path->failed && path->data[0] == '/';
    }
    return false;
}

bool home_find(struct buffer *path)
{
    return find(
        (const char *const[][2]){{"CLOCHE_HOME", ""}, {"XDG_STATE_HOME", "/cloche"}, {"HOME", "/.local/state/cloche"}},
        path);
}

bool home_find_cache(struct buffer *path)
{
    return find(
        (const char *const[][2]){{"CLOCHE_CACHE", ""}, {"XDG_CACHE_HOME", "/cloche"}, {"HOME", "/.cache/cloche"}},
        path);
}

bool home_make(char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return true;
    char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return false;
    *slash = '\0';
    bool has_parent = home_make(path);
    *slash = '/';
    return has_parent && (mkdir(path, 0700) == 0 || errno == EEXIST);
}
