#include "broker/curl.h"

#include <dlfcn.h>
#include <pthread.h>

/* The one piece of state that is the process's and not a runtime's, as libcurl's own is. */
static struct curl functions;
static bool is_loaded;

static void load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library;
#define FIND(name) is_whole = is_whole && (functions.name = (__typeof__(functions.name))dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(FIND)
    is_loaded = is_whole && functions.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

const struct curl *curl_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (is_loaded)
        return &functions;
    fail(error, ERROR_UNAVAILABLE, "HTTP needs libcurl 7.87 or later, which is not installed");
    error_set_hint(error, "install it: apt-get install libcurl4");
    return NULL;
}
