#include "broker/curl.h"

#include <dlfcn.h>
#include <pthread.h>

#include "cloche.h"

#define CONNECT_TIME_MS 15000L
/* For CURLOPT_QUICK_EXIT. */
#define LEAST_VERSION CURL_VERSION_BITS(7U, 87U, 0U)

/* The one piece of state that is the process's and not a runtime's, as libcurl's own is. */
static struct curl functions;
static bool is_loaded;
static const char *too_old;

static void load(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library;
#define FIND(name) is_whole = is_whole && (functions.name = (__typeof__(functions.name))dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(FIND)
    if (!is_whole || functions.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return;
    const curl_version_info_data *found = functions.version_info(CURLVERSION_FIRST);
    is_loaded = found->version_num >= LEAST_VERSION;
    too_old = is_loaded ? NULL : found->version;
}

const struct curl *curl_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (is_loaded)
        return &functions;
    if (too_old) {
        fail(error, ERROR_UNAVAILABLE, "HTTP needs libcurl 7.87 or later, and this machine has %s", too_old);
        error_set_hint(error, "upgrade it, or put the folder of a later libcurl.so.4 in LD_LIBRARY_PATH");
    } else {
        fail(error, ERROR_UNAVAILABLE, "HTTP needs libcurl 7.87 or later, which is not installed");
        error_set_hint(error, "install it: apt-get install libcurl4");
    }
    return NULL;
}

bool curl_configure(const struct curl *curl, CURL *easy)
{
    const char *authorities = secure_getenv("SSL_CERT_FILE");
    authorities = authorities && *authorities ? authorities : secure_getenv("CURL_CA_BUNDLE");
#define SET(option, value) (curl->easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)
    return SET(PROTOCOLS_STR, "http,https") && SET(PROXY, "") && SET(NOSIGNAL, 1L) &&
           SET(USERAGENT, "cloche/" CLOCHE_VERSION) && SET(CONNECTTIMEOUT_MS, CONNECT_TIME_MS) &&
           /* Decoded here, so that the limit and the scrubbing of secrets see the real bytes. */
           SET(ACCEPT_ENCODING, "") &&
           /* A lookup that hangs is left behind, and not waited for. */
           SET(QUICK_EXIT, 1L) && (!authorities || !*authorities || SET(CAINFO, authorities));
#undef SET
}

enum wait_result curl_await(const struct curl *curl, CURLM *multi, struct wait wait)
{
    uint64_t now = clock_now();
    if (now >= wait.deadline)
        return WAIT_DEADLINE;
    struct curl_waitfd cancel = {wait.cancel, CURL_WAIT_POLLIN, 0};
    int most = (int)smaller((wait.deadline - now) / MILLISECOND + 1, 1000);
    if (curl->multi_poll(multi, &cancel, cancel.fd >= 0, most, NULL) != CURLM_OK)
        return WAIT_FAILED;
    return cancel.revents ? WAIT_CANCELLED : WAIT_READY;
}
