/* One sandbox in a worker: a store, an instance and a scratch tree, made for one run, or for the calls of one live
 * sandbox, and then destroyed. */
#pragma once

#include "engine/wasm/worker/machine.h"

struct instance {
    struct machine *machine;
    wasmtime_store_t *store;
    wasmtime_context_t *context;
    wasmtime_instance_t handle;
    struct tree tree;
    struct seam seam;
    struct buffer launch_data; /* what the guest may read after the START frame has gone */
    uint64_t empty_disk;       /* what the tree used before it was given anything */
    bool held_much;
    uint64_t slices_until_hot;
    bool went_deep;
    bool is_intact;      /* no code of the guest's was cut short, so it can be called again */
    struct error detail; /* its message goes with the ending */
};

/* Does what can be done before the request is known. An interpreter is instantiated here, which runs none of
 * its code. */
MUST_CHECK bool instance_prepare(struct instance *instance, struct machine *machine, struct error *error);

/* Gives the instance its limits and inputs, and starts its clocks. A live one is started for each call.
 * This and the calls below return false once the run has ended, with the reason in `seam.ending`. */
MUST_CHECK bool instance_start(struct instance *instance, struct channel *channel, const struct launch *launch);

bool instance_find(struct instance *instance, struct slice name, wasmtime_func_t *function);

/* Runs a function of the guest's a slice of fuel at a time, checking the limits in between. */
MUST_CHECK bool instance_call(struct instance *instance, const wasmtime_func_t *function,
                              const wasmtime_val_t *arguments, size_t argument_count, wasmtime_val_t *results,
                              size_t result_count);

/* Calls an export that takes and returns nothing. */
MUST_CHECK bool instance_call_named(struct instance *instance, const char *name);

/* Measures the run that has ended. `report` borrows from `instance`. After a failure the worker must exit without
 * reporting. */
MUST_CHECK bool instance_report(struct instance *instance, struct report *report);

/* Wasmtime fills in each entry of an interpreter's table at its first call, which is slow on cold caches. This fills
 * them all, for a worker with time to spare. */
void instance_fill_table(struct instance *instance);

/* Gives back the stack that a deep run has touched. */
void instance_trim_stack(struct instance *instance);

/* For a live sandbox between calls, each of which brings its own. */
void instance_drop_input(struct instance *instance);

/* Destroys the instance and its files. */
void instance_destroy(struct instance *instance);

/* Resets the memory that a destroyed instance used. Until it has, the machine refuses to make another. */
MUST_CHECK bool instance_clear_away(struct instance *instance);
