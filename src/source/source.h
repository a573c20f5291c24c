/* From a request's code or file to the text that runs: encoding, fence, language. */
#pragma once

#include "model/request/request.h"
#include "source/scan_order.h"

struct source {
    enum language language;
    struct slice name;      /* what errors call it */
    struct slice text;      /* inside the request's `code` */
    bool declares_encoding; /* Python bytes, which the guest decodes as their first lines say */
};

/* Gives what outline_find() does, for text that starts as a fence or a #! line would. */
typedef bool source_outliner(void *context, struct slice text, struct outline *outline, struct error *error);

/* Reads `file` into the request's `code`, if it has one. `cancel` is as in struct wait. */
MUST_CHECK bool source_load(struct source *source, struct request *request, int cancel, source_outliner *outliner,
                            void *context, struct error *error);

/* The same, once the code is in the request. */
MUST_CHECK bool source_examine(struct source *source, struct request *request, source_outliner *outliner, void *context,
                               struct error *error);
