#include "confine/folder.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>

#include "base/buffer.h"

/* Unlike realpath(), this still gives the folder after an upgrade has replaced the program. */
static char *find_program(void)
{
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path);
    return length > 0 ? strndup(path, (size_t)length) : NULL;
}

char *helper_find_folder(void)
{
    const char *chosen = secure_getenv("CLOCHE_LIBEXEC");
    if (chosen && *chosen) {
        char *resolved = realpath(chosen, NULL);
        return resolved ? resolved : strdup(chosen);
    }
    Dl_info info;
    struct link_map *object = NULL;
    bool in_library = dladdr1((void *)find_program, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
    SCOPED_FREE char *path = in_library ? realpath(object->l_name, NULL) : find_program();
    struct slice prefix = slice_of(path);
    for (int level = 0; level < 2; level++)
        prefix.length -= smaller(slice_after_last(prefix, '/').length + 1, prefix.length);
    struct buffer folder = {0};
    buffer_append(&folder, prefix);
    buffer_append_text(&folder, "/libexec/cloche");
    /* An AppArmor profile must name the real path. */
    char *resolved = folder.failed ? NULL : realpath(folder.data, NULL);
    if (folder.failed || resolved)
        buffer_free(&folder);
    return resolved ? resolved : folder.data;
}
