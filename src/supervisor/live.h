/* Live sandboxes: the functions behind cloche_sandbox_*(). Each fills an envelope, which the caller frees. */
#pragma once

#include "supervisor/supervisor.h"

struct live;

/* NULL unless the envelope is a success. */
struct live *live_open(struct supervisor *supervisor, struct slice settings, const struct run_options *options,
                       struct envelope *envelope);
const char *live_id(const struct live *live);
const struct request *live_settings(const struct live *live);

/* The memory that its settings take in this process, until it and all its copies have been freed. */
uint64_t live_settings_size(const struct live *live);

void live_run(struct live *live, struct slice request, bool is_exec, const struct run_options *options,
              struct envelope *envelope);

/* Reads into `data`, writes it, or lists into the envelope's result. */
void live_visit(struct live *live, enum control_kind kind, const char *path, struct slice written, struct buffer *data,
                int cancel, struct envelope *envelope);

/* A snapshot is a live sandbox that is never called itself. NULL unless the envelope is a success. */
struct live *live_copy(struct live *live, bool as_snapshot, int cancel, struct envelope *envelope);
void live_restore(struct live *live, struct live *snapshot, int cancel, struct envelope *envelope);

void live_close(struct live *live, struct envelope *envelope);
void live_free(struct live *live);
