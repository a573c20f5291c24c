/* WASI calls on a mount, passed to the broker. */
#pragma once

#include "engine/wasm/worker/lookup.h"
#include "engine/wasm/worker/wasi.h"

/* Makes `call` on the path that `place` leads to. `to` is a second place in the same call, or NULL. */
struct mount_reply remote_at(struct wasi *wasi, const struct place *place, const struct place *to,
                             struct mount_call call);

/* Makes `call` on an open file. */
struct mount_reply remote_on(struct wasi *wasi, const struct descriptor *descriptor, struct mount_call call);

/* Copies up to `room` bytes of a reply to the guest and, unless `count_address` is NEVER, how many they were. */
MUST_CHECK enum wasi_errno remote_store(struct wasi *wasi, struct mount_reply reply, uint64_t address, uint64_t room,
                                        uint64_t count_address);

/* Moves up to `*count` bytes at `*offset`, and advances both as it did. */
MUST_CHECK enum wasi_errno remote_transfer(struct wasi *wasi, const struct descriptor *descriptor, bool writing,
                                           uint64_t *offset, char *bytes, size_t *count);
