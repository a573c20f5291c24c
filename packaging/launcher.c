/* The `cloche` that a wheel puts among Python's scripts. It becomes the real command, which is inside the package,
 * without the time that starting Python would take. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cloche.h"

#define FAULT_OF_HOST 125
/* Through this version's own record, since Pythons that share a folder of scripts may each have a Cloche. */
#define COMMAND "cloche-" CLOCHE_VERSION ".dist-info/../cloche/_bundle/bin/cloche"

/* From the folder above the scripts: a virtual environment or a user's or the system's Python, then pip's --target. */
static const char *const sites[] = {"lib*/*py*/*-packages", "."};

/* That folder, as a pattern that matches nothing else. */
static bool find_prefix(char pattern[static 2 * PATH_MAX])
{
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        return false;
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(path, '/');
        *(slash ? slash : path) = '\0';
    }
    for (const char *next = path; *next; next++) {
        if (strchr("*?[\\", *next))
            *pattern++ = '\\';
        *pattern++ = *next;
    }
    *pattern = '\0';
    return true;
}

int main(int argc, char **argv)
{
    (void)argc;
    char prefix[2 * PATH_MAX];
    bool has_prefix = find_prefix(prefix);
    for (size_t i = 0; has_prefix && i < sizeof sites / sizeof *sites; i++) {
        char pattern[3 * PATH_MAX];
        glob_t found;
        snprintf(pattern, sizeof pattern, "%s/%s/" COMMAND, prefix, sites[i]);
        if (glob(pattern, 0, NULL, &found) != 0)
            continue;
        execv(found.gl_pathv[0], argv);
        fprintf(stderr, "cloche: cannot run %s: %s\nhint: install the wheel again\n", found.gl_pathv[0],
                strerror(errno));
        return FAULT_OF_HOST;
    }
    fputs("cloche: this command is not beside the Python package that it came with\n"
          "hint: link to it rather than copy it, or run python3 -m cloche\n",
          stderr);
    return FAULT_OF_HOST;
}
