/* Wasmtime as a worker has it set up: one module, its memory, its stack and its WASI. */
#pragma once

#include <wasmtime.h>

#include "engine/wasm/worker/wasi.h"

#define MAX_WASI_CALLS 64

struct machine {
    bool is_interpreter;        /* one of ours, and not the user's own module */
    bool is_rust;               /* the module has a runner, and is kept for all the instances that follow */
    const char *cache_settings; /* only for the build: a file that tells Wasmtime where to keep what it compiles */
    wasm_engine_t *engine;
    wasmtime_linker_t *linker;
    wasmtime_module_t *module;
    wasmtime_instance_pre_t *linked;

    struct memory memory;
    struct tree system;
    char *stack;
    size_t stack_size;
    uint64_t fuel; /* what the present instance was given */

    struct wasi wasi;
    struct binding {
        struct machine *machine;
        const struct wasi_call *call;
    } bindings[MAX_WASI_CALLS];
};

/* `machine` must not move afterwards, and lasts until the process ends. Either path may be NULL. */
MUST_CHECK bool machine_open(struct machine *machine, bool is_interpreter, const char *image_path,
                             const char *pack_path, struct error *error);

/* Loads machine code that the build made. It is trusted: never pass what a guest could have written. */
MUST_CHECK bool machine_load(struct machine *machine, const char *path, struct error *error);

MUST_CHECK bool machine_compile(struct machine *machine, struct slice module, struct error *error);

/* Gives back the pages of stack that a deep run has touched. */
void machine_trim_stack(struct machine *machine);

/* Sets `error` from `cause`, and frees that. */
bool machine_fail(struct error *error, enum error_type type, const char *doing, wasmtime_error_t *cause);
