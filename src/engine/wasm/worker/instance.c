#include "engine/wasm/worker/instance.h"

#include <malloc.h>

#include "engine/wasm/worker/files.h"
#include "engine/wasm/worker/remote.h"
#include "engine/wasm/worker/scratch.h"
#include "engine/wasm/worker/state.h"

/* A few tenths of a millisecond: how late a limit is noticed, and how long output is held back. */
#define FUEL_SLICE 1000000
/* A run that starts again would sleep again. */
#define MOST_SLEEP_TO_REPEAT (50 * MILLISECOND)
#define UNCAPPED_FUEL ((uint64_t)INT64_MAX)
/* Tables are outside the linear memory, so they have a bound of their own. */
#define MAX_TABLES 4
#define MAX_TABLE_ELEMENTS 250000
/* A run that burnt less cannot have gone deep into the stack. */
#define SHALLOW_FUEL 1000000

static bool grow_to(struct instance *instance, uint64_t size, struct error *error)
{
    wasmtime_extern_t memory;
    if (!wasmtime_instance_export_get(instance->context, &instance->handle, "memory", 6, &memory))
        return fail(error, ERROR_INTERNAL, "the interpreter exports no memory");
    uint64_t before = 0;
    uint64_t missing = size - smaller(size, instance->machine->memory.size);
    wasmtime_error_t *failure =
        wasmtime_memory_grow(instance->context, &memory.of.memory, missing / WASM_PAGE_SIZE, &before);
    return !failure || machine_fail(error, ERROR_INTERNAL, "cannot restore the snapshot", failure);
}

static bool instantiate_interpreter(struct instance *instance, struct error *error)
{
    struct machine *machine = instance->machine;
    wasm_trap_t *trap = NULL;
    wasmtime_error_t *failure =
        wasmtime_instance_pre_instantiate(machine->linked, instance->context, &instance->handle, &trap);
    if (failure)
        return machine_fail(error, ERROR_INTERNAL, "cannot instantiate the interpreter", failure);
    /* The module declares the size that its memory had before the snapshot was taken. */
    return trap ? fail(error, ERROR_INTERNAL, "cannot instantiate the interpreter")
                : grow_to(instance, machine->memory.image.length, error);
}

bool instance_prepare(struct instance *instance, struct machine *machine, struct error *error)
{
    *instance = (struct instance){.machine = machine, .store = wasmtime_store_new(machine->engine, NULL, NULL)};
    instance->context = wasmtime_store_context(instance->store);
    wasmtime_store_limiter(instance->store, -1, MAX_TABLE_ELEMENTS, 1, MAX_TABLES, 1);
    if (!scratch_open(&instance->tree, &machine->system))
        return fail_no_memory(error);
    instance->empty_disk = instance->tree.used;
    machine->wasi.tree = &instance->tree;
    machine->wasi.seam = &instance->seam;
    wasi_open(&machine->wasi, machine->is_interpreter || machine->is_rust);
    if (!machine->is_interpreter)
        return true;
    wasmtime_error_t *failure = wasmtime_context_set_fuel(instance->context, UNCAPPED_FUEL);
    return failure ? machine_fail(error, ERROR_INTERNAL, "cannot set fuel", failure)
                   : instantiate_interpreter(instance, error);
}

void instance_fill_table(struct instance *instance)
{
    static const char name[] = "__indirect_function_table";
    wasmtime_extern_t table;
    if (!instance->machine->is_interpreter ||
        !wasmtime_instance_export_get(instance->context, &instance->handle, name, sizeof name - 1, &table))
        return;
    wasmtime_val_t entry;
    for (uint64_t index = 0; wasmtime_table_get(instance->context, &table.of.table, index, &entry); index++) {
    }
}

static void end_by_trap(struct instance *instance, wasm_trap_t *trap)
{
    wasmtime_trap_code_t code = 0;
    bool out_of_fuel = wasmtime_trap_code(trap, &code) && code == WASMTIME_TRAP_CODE_OUT_OF_FUEL;
    if (!instance->seam.ending && !out_of_fuel) {
        wasm_message_t text;
        wasm_trap_message(trap, &text);
        struct slice cause = slice_trim(slice_after_last(slice_trim(slice_of(text.data)), ':'));
        error_set(&instance->detail, ERROR_CRASHED, 0, "%.*s", SHOWN(cause));
        wasm_byte_vec_delete(&text);
    }
    seam_end(&instance->seam, out_of_fuel ? ENDING_FUEL : ENDING_TRAPPED);
    wasm_trap_delete(trap);
}

struct outcome {
    wasm_trap_t *trap;
    wasmtime_error_t *failure;
};

static void count_slice(struct instance *instance)
{
    struct seam *seam = &instance->seam;
    if (!instance->slices_until_hot)
        return;
    instance->slices_until_hot--;
    if (instance->slices_until_hot || seam->slept > MOST_SLEEP_TO_REPEAT)
        return;
    seam_close_frame(seam);
    frame_put_raw(&seam->channel->out, FRAME_HOT, (struct slice){0});
}

static bool drive(struct instance *instance, wasmtime_call_future_t *future, const struct outcome *outcome)
{
    struct seam *seam = &instance->seam;
    const struct memory *memory = &instance->machine->memory;
    while (!wasmtime_call_future_poll(future) && !memory->refused && seam_step(seam)) {
        seam_raise(seam);
        count_slice(instance);
        seam_flush(seam);
    }
    /* If the guest is still running, this unwinds it. */
    wasmtime_call_future_delete(future);

    if (memory->refused)
        seam_end(seam, ENDING_MEMORY);
    if (outcome->trap)
        end_by_trap(instance, outcome->trap);
    if (outcome->failure) {
        machine_fail(&instance->detail, ERROR_SYNTAX, "the module cannot run", outcome->failure);
        seam_end(seam, instance->machine->is_interpreter ? ENDING_FAULT : ENDING_REJECTED);
    }
    instance->is_intact = seam->ending == ENDING_NONE;
    return instance->is_intact;
}

static bool keep_launch_data(struct instance *instance, const struct launch *launch, struct slice standard_input)
{
    struct buffer *kept = &instance->launch_data;
    buffer_clear(kept);
    frame_put_bytes(kept, standard_input);
    frame_put_bytes(kept, launch->arguments);
    frame_put_bytes(kept, launch->environment);
    struct frame fields = {.rest = buffer_slice(kept)};
    struct wasi *wasi = &instance->machine->wasi;
    wasi->standard_input = frame_take_bytes(&fields);
    wasi->arguments = frame_take_bytes(&fields);
    wasi->environment = frame_take_bytes(&fields);
    return !kept->failed;
}

/* What a sandbox is given only once. */
static bool load_origin(struct instance *instance, const struct launch *launch, struct slice *standard_input)
{
    struct slice unread = launch->standard_input;
    if (launch->state.length && (!grow_to(instance, state_memory_size(launch->state), &instance->detail) ||
                                 !state_import(&instance->machine->wasi, launch->state, &unread)))
        return fail(&instance->detail, ERROR_INTERNAL, "cannot restore the state of the sandbox");
    *standard_input = launch->idle_timeout ? launch->standard_input : unread;
    instance->tree.now = seam_epoch(&instance->seam, launch);
    if (!(launch->idle_timeout || scratch_fill(&instance->tree, launch->files)) ||
        !scratch_mount(&instance->tree, launch->mounts) ||
        !scratch_add_aliases(&instance->tree, &instance->machine->system))
        return fail_no_memory(&instance->detail);
    if (!launch->idle_timeout)
        scratch_mark_given(&instance->tree, launch->returns);
    return true;
}

static bool load_inputs(struct instance *instance, const struct launch *launch)
{
    struct machine *machine = instance->machine;
    machine->memory.limit = launch->ram;
    instance->slices_until_hot = launch->hot_fuel / FUEL_SLICE;
    machine->fuel = launch->fuel ? smaller(launch->fuel, UNCAPPED_FUEL) : UNCAPPED_FUEL;
    wasmtime_error_t *failure = wasmtime_context_fuel_async_yield_interval(instance->context, FUEL_SLICE);
    failure = failure ? failure : wasmtime_context_set_fuel(instance->context, machine->fuel);
    if (failure)
        return machine_fail(&instance->detail, ERROR_INTERNAL, "cannot set fuel", failure);
    struct slice standard_input = launch->standard_input;
    if (instance->tree.call == 0 && !load_origin(instance, launch, &standard_input))
        return false;
    instance->tree.limit = add_saturating(launch->disk, instance->empty_disk);
    wasi_open_streams(&machine->wasi);
    return keep_launch_data(instance, launch, standard_input) || fail_no_memory(&instance->detail);
}

/* Earlier calls may have left anything in the way of this one's files. */
static enum ending fill_live(struct instance *instance, const struct launch *launch)
{
    instance->tree.call++;
    instance->tree.now = seam_epoch(&instance->seam, launch);
    for (struct frame list = {.rest = launch->files}; list.rest.length && !list.broken;) {
        struct slice name = frame_take_bytes(&list);
        int status = files_place(&instance->machine->wasi, name, frame_take_bytes(&list));
        if (status) {
            error_set(&instance->detail, ERROR_TASK, status, "cannot write the file %.*s",
                      (int)smaller(name.length, MAX_NAME_LENGTH), name.data);
            return status == ENOSPC ? ENDING_DISK : ENDING_BROKE_RULE;
        }
    }
    return ENDING_NONE;
}

static bool start_live(struct instance *instance, struct channel *channel, const struct launch *launch)
{
    bool is_copy = instance->tree.call == 0 && launch->state.length;
    enum ending refusal = fill_live(instance, launch);
    seam_start(&instance->seam, channel, launch);
    if (is_copy)
        remote_reopen(&instance->machine->wasi);
    instance->is_intact = !instance->seam.ending;
    seam_end(&instance->seam, refusal);
    return !instance->seam.ending;
}

bool instance_start(struct instance *instance, struct channel *channel, const struct launch *launch)
{
    struct machine *machine = instance->machine;
    instance->is_intact = false;
    bool loaded = load_inputs(instance, launch);
    if (loaded && launch->idle_timeout)
        return start_live(instance, channel, launch);
    seam_start(&instance->seam, channel, launch);
    if (!loaded || !machine->linked) {
        seam_end(&instance->seam, loaded ? ENDING_REJECTED : machine->memory.refused ? ENDING_MEMORY : ENDING_FAULT);
        return false;
    }
    if (machine->is_interpreter)
        return true;
    /* A module may have a start function, which is the user's code like any other. */
    struct outcome outcome = {0};
    return drive(instance,
                 wasmtime_instance_pre_instantiate_async(machine->linked, instance->context, &instance->handle,
                                                         &outcome.trap, &outcome.failure),
                 &outcome);
}

bool instance_find(struct instance *instance, struct slice name, wasmtime_func_t *function)
{
    wasmtime_extern_t item;
    if (!wasmtime_instance_export_get(instance->context, &instance->handle, name.data, name.length, &item))
        return false;
    bool found = item.kind == WASMTIME_EXTERN_FUNC;
    if (found)
        *function = item.of.func;
    wasmtime_extern_delete(&item);
    return found;
}

bool instance_call(struct instance *instance, const wasmtime_func_t *function, const wasmtime_val_t *arguments,
                   size_t argument_count, wasmtime_val_t *results, size_t result_count)
{
    struct outcome outcome = {0};
    return drive(instance,
                 wasmtime_func_call_async(instance->context, function, arguments, argument_count, results, result_count,
                                          &outcome.trap, &outcome.failure),
                 &outcome);
}

bool instance_call_named(struct instance *instance, const char *name)
{
    wasmtime_func_t function;
    if (instance_find(instance, slice_of(name), &function))
        return instance_call(instance, &function, NULL, 0, NULL, 0);
    seam_end(&instance->seam, ENDING_NO_ENTRY);
    return fail(&instance->detail, ERROR_TASK, "the module exports no function named %s", name);
}

bool instance_report(struct instance *instance, struct report *report)
{
    struct machine *machine = instance->machine;
    struct seam *seam = &instance->seam;
    uint64_t left = 0;
    if (wasmtime_context_get_fuel(instance->context, &left))
        return false;
    seam->fuel_burnt = machine->fuel - smaller(left, machine->fuel);
    instance->went_deep = seam->fuel_burnt > SHALLOW_FUEL;
    *report = (struct report){
        .ending = seam->interrupt.reason && seam->ending != ENDING_FAULT ? seam->interrupt.reason : seam->ending,
        .exit_status = seam->exit_status,
        .cpu = seam_cpu_used(seam),
        .ram = memory_used(&machine->memory),
        .fuel = seam->fuel_burnt,
        .detail = slice_of(instance->detail.message),
        .is_kept = seam->is_live && instance->is_intact,
        .held = memory_used(&machine->memory) + instance->tree.used,
    };
    return true;
}

void instance_drop_input(struct instance *instance)
{
    struct wasi *wasi = &instance->machine->wasi;
    wasi->standard_input = wasi->arguments = wasi->environment = (struct slice){0};
    buffer_clear(&instance->launch_data);
}

void instance_trim_stack(struct instance *instance)
{
    if (instance->went_deep)
        machine_trim_stack(instance->machine);
    instance->went_deep = false;
}

void instance_destroy(struct instance *instance)
{
    instance->held_much = instance->tree.most_used + instance->launch_data.length > MEGABYTE;
    wasmtime_store_delete(instance->store);
    wasi_release_all(&instance->machine->wasi);
    tree_destroy(&instance->tree);
    buffer_free(&instance->launch_data);
    buffer_free(&instance->seam.inbound);
}

bool instance_clear_away(struct instance *instance)
{
    instance_trim_stack(instance);
    if (instance->held_much)
        malloc_trim(0);
    return memory_reset(&instance->machine->memory);
}
