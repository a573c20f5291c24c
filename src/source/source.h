/* From a request's code or file to the text that runs: encoding, fence, language. */
#pragma once

#include "model/request/request.h"

struct source {
    enum language language;
    struct slice name;      /* what errors call it */
    struct slice text;      /* inside the request's `code` */
    bool declares_encoding; /* Python bytes, which the guest decodes as their first lines say */
};

/* Reads `file` into the request's `code`, if it has one. `cancel` is as in struct wait. */
MUST_CHECK bool source_load(struct source *source, struct request *request, int cancel, struct error *error);

/* The same, once the code is in the request. */
MUST_CHECK bool source_examine(struct source *source, struct request *request, struct error *error);

/* Drops one outer Markdown fence, if `text` is wholly inside one, and gives the word that follows its opening. */
struct slice source_drop_fence(struct slice text, struct slice *tag);
