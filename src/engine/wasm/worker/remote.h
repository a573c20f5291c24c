/* WASI calls on a mount, passed to the broker. */
#pragma once

#include "engine/wasm/worker/lookup.h"
#include "engine/wasm/worker/wasi.h"

/* Makes `call` on the path that `place` leads to. `to` is a second place in the same call, or NULL. */
struct mount_reply remote_at(struct wasi *wasi, const struct place *place, const struct place *to,
                             struct mount_call call);

/* Makes `call` on an open file. */
struct mount_reply remote_on(struct wasi *wasi, const struct descriptor *descriptor, struct mount_call call);

/* A handle that the broker never gives, so every call on it fails with EBADF. */
#define REMOTE_LOST UINT64_MAX

/* Notes how `opened` was reached: from the folder `start`, at `place`. */
void remote_remember(struct descriptor *opened, const struct descriptor *start, const struct place *place);

/* In a copy, opens again what was open in a mount. What has gone from there stays lost. */
void remote_reopen(struct wasi *wasi);

/* Copies up to `room` bytes of a reply to the guest and, unless `count_address` is NEVER, how many they were. */
MUST_CHECK enum wasi_errno remote_store(struct wasi *wasi, struct mount_reply reply, uint64_t address, uint64_t room,
                                        uint64_t count_address);

/* Moves up to `*count` bytes at `*offset`, and advances both as it did. */
MUST_CHECK enum wasi_errno remote_transfer(struct wasi *wasi, const struct descriptor *descriptor, bool writing,
                                           uint64_t *offset, char *bytes, size_t *count);
