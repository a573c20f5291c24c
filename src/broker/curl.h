/* libcurl, loaded when first needed. Loading it and its TLS library takes longer than a whole small run. */
#pragma once

#include <curl/curl.h>

#include "base/error.h"
#include "base/wait.h"

/* clang-format off */
#define CURL_FUNCTIONS(X) \
    X(global_init) X(version_info) X(free) X(slist_append) X(slist_free_all) \
    X(easy_init) X(easy_setopt) X(easy_getinfo) X(easy_strerror) X(easy_cleanup) \
    X(multi_init) X(multi_add_handle) X(multi_remove_handle) X(multi_perform) X(multi_poll) X(multi_info_read) \
    X(multi_cleanup) X(url) X(url_set) X(url_get) X(url_cleanup)
/* clang-format on */

struct curl {
#define DECLARE(name) __typeof__(curl_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    CURL_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* NULL if it is not installed, or is too old. */
const struct curl *curl_load(struct error *error);

/* What every request has: no proxy, no protocol but HTTP, and the operator's certificate authorities. */
MUST_CHECK bool curl_configure(const struct curl *curl, CURL *easy);

/* Waits until there may be more to perform. */
MUST_CHECK enum wait_result curl_await(const struct curl *curl, CURLM *multi, struct wait wait);
