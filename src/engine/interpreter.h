/* The user's own Python: which it is, and which folders it needs. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/error.h"

struct interpreter {
    struct buffer asked;
    struct buffer answer;  /* the probe's, which the rest point into */
    const char *path;      /* absolute, and past any shim */
    const char *tag;       /* what its wheels must fit */
    const char *user_site; /* empty if it has none */
    struct buffer folders; /* fields */
    struct interpreter *next;
};

/* Those that have been asked about. Safe to use from many threads. */
struct interpreters {
    pthread_mutex_t lock;
    struct interpreter *first;
    bool avoids_current_folder; /* whose files can tell a version manager's shim which program to run */
};

/* `name` is a program or a virtual environment; if empty, the python3 on PATH. Unless probe_cache.h has the answer,
 * it is run to ask it, without its site packages. `folder` is libexec/cloche. The answer lasts as long as `known`. */
MUST_CHECK const struct interpreter *interpreter_find(struct interpreters *known, struct slice name, const char *folder,
                                                      int cancel, struct error *error);

/* Whether it is Cloche's own, in `folder`. */
bool interpreter_is_bundled(const struct interpreter *python, const char *folder);

/* Sets `out` to the virtual or conda environment whose site-packages hold `folder`, if there is one. */
void interpreter_find_environment(const char *folder, struct buffer *out);
void interpreters_free(struct interpreters *known);
