/* deno/libcloche-template: what turns a warm Deno into a template. guest/javascript/deno/system.ts loads it. */
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "engine/process/zygote/deno/descriptors.h"
#include "engine/process/zygote/deno/generators.h"
#include "engine/process/zygote/deno/threads.h"
#include "engine/process/zygote/fork_server.h"

#define EXPORTED __attribute__((visibility("default")))

/* The runner calls the first, makes V8 draw a random number, and calls the second. That returns only in a guest, whose
 * event loop and threads are then its own. */
EXPORTED void cloche_template_watch(void);
EXPORTED void cloche_template_serve(void);

/* For a guest, before any code runs. */
EXPORTED void cloche_template_reseed(void);

/* V8 keeps its heap from forks, which would only execute another program. */
static bool pass_on_memory(struct error *error)
{
    SCOPED_BUFFER struct buffer maps = {0};
    if (!file_read("/proc/self/maps", MEGABYTE, -1, &maps, error))
        return false;
    /* A line starts START-END rwxp. */
    for (struct slice rest = buffer_slice(&maps); rest.data && rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        char *at = NULL;
        uintptr_t start = strtoull(line.data, &at, 16);
        uintptr_t end = strtoull(at + 1, &at, 16);
        if (at[4] != 'p')
            return fail(error, ERROR_UNAVAILABLE, "it has memory that its sandboxes would share: %.*s", SHOWN(line));
        /* The kernel refuses this for its own pages, which a fork has anyway. */
        madvise((void *)start, end - start, MADV_DOFORK); /* NOLINT(performance-no-int-to-ptr) */
    }
    return true;
}

void cloche_template_watch(void)
{
    generators_watch();
}

void cloche_template_serve(void)
{
    struct error error = {0};
    if (threads_suspend(&error) && generators_find(&error) && descriptors_note(&error) && pass_on_memory(&error)) {
        malloc_trim(0);
        fork_server_run();
        if (descriptors_remake(&error) && threads_resume(&error))
            return;
    }
    dprintf(STDERR_FILENO, "%s\n", error.message);
    _exit(1);
}

void cloche_template_reseed(void)
{
    if (!generators_reseed())
        _exit(1);
}
