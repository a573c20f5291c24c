/* libcloche-template: what turns the user's own Python into a template. guest/python/template.py loads it. */
#include <dlfcn.h>

#include "engine/process/nursery/cradle.h"

__attribute__((visibility("default"))) int cloche_template_serve(void);

/* Returns 0 in each guest, or 1 if this is no CPython. The template never runs Python again, so what comes before a
 * fork is done once for all of them. */
int cloche_template_serve(void)
{
    void (*before)(void) = dlsym(RTLD_DEFAULT, "PyOS_BeforeFork");
    void (*after)(void) = dlsym(RTLD_DEFAULT, "PyOS_AfterFork_Child");
    if (!before || !after)
        return 1;
    before();
    cradle_serve();
    after();
    return 0;
}
