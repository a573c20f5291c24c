/* A request, read and checked. It does no I/O: `file` and the names of variables are resolved later. */
#pragma once

#include "model/json.h"
#include "model/language.h"

/* The files in base64, and the other fields at their limits. */
#define MAX_REQUEST_SIZE (400 * MEGABYTE)

struct limits {
    uint64_t timeout;
    uint64_t cpu;
    uint64_t fuel; /* 0 for no cap */
    uint64_t ram;
    uint64_t disk;
    uint64_t max_output;
    uint64_t max_processes;
    uint64_t max_retries;
};

struct request {
    yyjson_doc *document;
    yyjson_val *id;

    struct buffer code;
    bool has_code;
    bool code_is_bytes; /* and so may be in any encoding */
    struct slice file;  /* this and the other slices end in a NUL */
    enum language language;
    struct slice engine; /* empty for auto */

    struct buffer input; /* JSON, or empty */
    struct buffer args;  /* JSON, or empty */
    yyjson_val *arg_list;
    struct slice entry;
    struct buffer standard_input;
    struct buffer files; /* fields: a name and contents for each */
    uint64_t files_size;
    yyjson_val *env_variables;

    struct limits limits;
    bool seeded;
    uint64_t seed;
    bool allow_weaker;
};

/* Fields from outside the request's own text: flags. The objects may be NULL, and must outlast the request. */
struct request_layers {
    yyjson_val *overrides;
    yyjson_val *defaults;
};

/* Free the request whether or not this succeeds. After a failure, `id` is set if it could be read. */
MUST_CHECK bool request_parse(struct request *request, struct slice text, struct request_layers layers,
                              struct error *error);
void request_free(struct request *request);
