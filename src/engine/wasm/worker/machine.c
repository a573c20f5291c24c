#include "engine/wasm/worker/machine.h"

#include <sys/mman.h>

#include "engine/wasm/worker/scratch.h"

/* An interpreter checks its depth against a stack in its linear memory, and this one must outlast that. */
#define INTERPRETER_STACK (128 * MEGABYTE)
#define MODULE_STACK (8 * MEGABYTE)
/* What WASI calls and Wasmtime itself may use beyond the guest's share. */
#define HOST_STACK MEGABYTE
#define STACK_GUARD MEGABYTE
#define KEPT_STACK (256 * KILOBYTE)
#define MAX_WASI_PARAMETERS 9

bool machine_fail(struct error *error, enum error_type type, const char *doing, wasmtime_error_t *cause)
{
    wasm_name_t text;
    wasmtime_error_message(cause, &text);
    /* Wasmtime lists the causes on lines of their own, the deepest last. */
    struct slice deepest = slice_trim(slice_after_last(slice_trim((struct slice){text.data, text.size}), '\n'));
    if (deepest.length > 3 && is_digit(deepest.data[0]) && deepest.data[1] == ':')
        deepest = slice_after(deepest, 3);
    error_set(error, type, 0, "%s: %.*s", doing, (int)smaller(deepest.length, 300), deepest.data);
    wasm_name_delete(&text);
    wasmtime_error_delete(cause);
    return false;
}

static uint8_t *get_memory(void *context, size_t *size, size_t *capacity)
{
    const struct memory *memory = context;
    *size = memory->size;
    *capacity = MEMORY_RESERVATION;
    return (uint8_t *)memory->base;
}

static wasmtime_error_t *grow_memory(void *memory, size_t size)
{
    return memory_grow(memory, size) ? NULL : wasmtime_error_new("no more memory");
}

/* Wasmtime asks for zeros, which a user's module gets. An interpreter has no data section, and gets its snapshot. */
static wasmtime_error_t *new_memory(void *context, const wasmtime_memory_request_t *request,
                                    wasmtime_linear_memory_t *made)
{
    struct memory *memory = context;
    /* Compiled code leaves out bounds checks on the strength of these. */
    if (request->kind != WASMTIME_MEMORY_KIND_LINEAR_MEMORY || request->reserved_size_in_bytes > MEMORY_RESERVATION ||
        request->guard_size_in_bytes > MEMORY_GUARD || memory->size != 0)
        return wasmtime_error_new("the module needs a kind of memory that is not offered");
    *made = (wasmtime_linear_memory_t){memory, get_memory, grow_memory, NULL};
    return grow_memory(memory, request->minimum);
}

static uint8_t *get_stack(void *context, size_t *size)
{
    const struct machine *machine = context;
    *size = machine->stack_size;
    return (uint8_t *)machine->stack + machine->stack_size;
}

static wasmtime_error_t *new_stack(void *context, size_t size, bool zeroed, wasmtime_stack_memory_t *made)
{
    const struct machine *machine = context;
    if (size > machine->stack_size || zeroed)
        return wasmtime_error_new("the stack does not fit");
    *made = (wasmtime_stack_memory_t){context, get_stack, NULL};
    return NULL;
}

static bool map_stack(struct machine *machine, struct error *error)
{
    machine->stack_size = (machine->is_interpreter ? INTERPRETER_STACK : MODULE_STACK) + HOST_STACK;
    char *region = mmap(NULL, STACK_GUARD + machine->stack_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (region == MAP_FAILED || mprotect(region, STACK_GUARD, PROT_NONE) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot map a stack for a sandbox");
    machine->stack = region + STACK_GUARD;
    return true;
}

void machine_trim_stack(struct machine *machine)
{
    madvise(machine->stack, machine->stack_size - KEPT_STACK, MADV_DONTNEED);
}

static wasm_config_t *configure(struct machine *machine)
{
    wasm_config_t *config = wasm_config_new();
    wasmtime_config_consume_fuel_set(config, true);
    wasmtime_config_cranelift_opt_level_set(config, WASMTIME_OPT_LEVEL_SPEED);
    /* A confined worker can start no thread. Only the build compiles an interpreter. */
    wasmtime_config_parallel_compilation_set(config, machine->is_interpreter);
    wasmtime_config_native_unwind_info_set(config, false);

    /* An interpreter's code is shipped, so it is for a baseline: naming a target turns off what this processor adds.
     * Were the name refused, the code would be this processor's, which a lesser one then refuses to load. */
    if (machine->is_interpreter) {
#ifdef __x86_64__
        static const char *const level_2[] = {"has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"};
        wasmtime_error_t *failure = wasmtime_config_target_set(config, "x86_64-unknown-linux-gnu");
        for (size_t i = 0; i < COUNT_OF(level_2); i++)
            wasmtime_config_cranelift_flag_enable(config, level_2[i]);
#else
        wasmtime_error_t *failure = wasmtime_config_target_set(config, "aarch64-unknown-linux-gnu");
#endif
        if (failure)
            wasmtime_error_delete(failure);
    }

    /* What would need a second memory, or one that is shared or unbounded, or would not repeat. */
    wasmtime_config_wasm_threads_set(config, false);
    wasmtime_config_wasm_memory64_set(config, false);
    wasmtime_config_wasm_multi_memory_set(config, false);
    wasmtime_config_wasm_custom_page_sizes_set(config, false);
    wasmtime_config_wasm_gc_set(config, false);
    wasmtime_config_wasm_exceptions_set(config, false);
    wasmtime_config_gc_support_set(config, false);
    wasmtime_config_wasm_component_model_set(config, false);
    wasmtime_config_wasm_relaxed_simd_deterministic_set(config, true);

    wasmtime_config_memory_reservation_set(config, MEMORY_RESERVATION);
    wasmtime_config_memory_guard_size_set(config, MEMORY_GUARD);
    wasmtime_config_memory_may_move_set(config, false);
    wasmtime_config_memory_init_cow_set(config, false);
    wasmtime_config_host_memory_creator_set(config, &(wasmtime_memory_creator_t){&machine->memory, new_memory, NULL});

    wasmtime_config_max_wasm_stack_set(config, machine->stack_size - HOST_STACK);
    wasmtime_config_async_stack_size_set(config, machine->stack_size);
    wasmtime_config_host_stack_creator_set(config, &(wasmtime_stack_creator_t){machine, new_stack, NULL});
    return config;
}

/* Every call out of a guest comes here. One whose run is over gets a trap and no answer. */
static wasm_trap_t *dispatch(void *context, wasmtime_caller_t *caller, wasmtime_val_raw_t *values, size_t count)
{
    const struct binding *binding = context;
    struct machine *machine = binding->machine;
    struct seam *seam = machine->wasi.seam;
    uint64_t arguments[MAX_WASI_PARAMETERS];
    for (size_t i = 0; binding->call->parameters[i]; i++)
        arguments[i] = binding->call->parameters[i] == 'I' ? (uint64_t)values[i].i64 : (uint32_t)values[i].i32;

    uint64_t left = 0;
    if (seam->seeded && !wasmtime_context_get_fuel(wasmtime_caller_context(caller), &left))
        seam->fuel_burnt = machine->fuel - left;
    if (machine->memory.refused)
        seam_end(seam, ENDING_MEMORY);
    enum wasi_errno status = seam_step(seam) ? binding->call->handler(&machine->wasi, arguments) : WASI_EIO;
    seam_step_back(seam);
    if (seam->ending)
        return wasmtime_trap_new_code(WASMTIME_TRAP_CODE_INTERRUPT);
    if (count)
        values[0].i32 = (int32_t)status;
    return NULL;
}

static wasmtime_error_t *define(struct machine *machine, struct binding *binding)
{
    const struct wasi_call *call = binding->call;
    const char *module = slice_starts(slice_of(call->name), "cloche_") ? "cloche" : "wasi_snapshot_preview1";
    wasm_valtype_vec_t parameters;
    wasm_valtype_vec_t results;
    wasm_valtype_vec_new_uninitialized(&parameters, strlen(call->parameters));
    for (size_t i = 0; i < parameters.size; i++)
        parameters.data[i] = wasm_valtype_new(call->parameters[i] == 'I' ? WASM_I64 : WASM_I32);
    wasm_valtype_vec_new_uninitialized(&results, strcmp(call->name, "proc_exit") != 0);
    if (results.size)
        results.data[0] = wasm_valtype_new(WASM_I32);
    wasm_functype_t *type = wasm_functype_new(&parameters, &results);
    wasmtime_error_t *failure = wasmtime_linker_define_func_unchecked(
        machine->linker, module, strlen(module), call->name, strlen(call->name), type, dispatch, binding, NULL);
    wasm_functype_delete(type);
    return failure;
}

static bool define_wasi(struct machine *machine, struct error *error)
{
    const struct wasi_call *const tables[] = {wasi_process_calls, wasi_descriptor_calls, wasi_path_calls};
    struct binding *binding = machine->bindings;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct wasi_call *call = tables[i]; call->name; call++, binding++) {
            *binding = (struct binding){machine, call};
            wasmtime_error_t *failure = define(machine, binding);
            if (failure)
                return machine_fail(error, ERROR_INTERNAL, "cannot define WASI", failure);
        }
    }
    return true;
}

bool machine_open(struct machine *machine, bool is_interpreter, const char *image_path, const char *pack_path,
                  struct error *error)
{
    machine->is_interpreter = is_interpreter;
    machine->wasi.memory = &machine->memory;
    struct slice pack = {0};
    if (!memory_open(&machine->memory, image_path, DIRTY_BY_SCAN, error) || !map_stack(machine, error) ||
        (pack_path && !map_installed_file(pack_path, &pack, NULL, error)) ||
        !scratch_build_system(&machine->system, pack, error))
        return false;
    wasm_config_t *config = configure(machine);
    wasmtime_error_t *failure =
        machine->cache_settings ? wasmtime_config_cache_config_load(config, machine->cache_settings) : NULL;
    machine->engine = wasm_engine_new_with_config(config);
    if (failure)
        return machine_fail(error, ERROR_INTERNAL, machine->cache_settings, failure);
    machine->linker = wasmtime_linker_new(machine->engine);
    return define_wasi(machine, error);
}

static bool link_module(struct machine *machine, struct error *error)
{
    wasmtime_error_t *failure = wasmtime_linker_instantiate_pre(machine->linker, machine->module, &machine->linked);
    return !failure || machine_fail(error, ERROR_SYNTAX, "the module imports more than WASI preview 1", failure);
}

bool machine_load(struct machine *machine, const char *path, struct error *error)
{
    wasmtime_error_t *failure = wasmtime_module_deserialize_file(machine->engine, path, &machine->module);
    if (!failure) {
        void *start = NULL;
        void *end = NULL;
        /* A short run is spread over 500 pages of code, and after a pause most of its time is in missing them. */
        wasmtime_module_image_range(machine->module, &start, &end);
        madvise(start, (size_t)((char *)end - (char *)start), MADV_HUGEPAGE);
        return link_module(machine, error);
    }
    machine_fail(error, ERROR_UNAVAILABLE, path, failure);
    return with_hint(error, "the processor must be x86-64-v2 or later; if it is, install Cloche again");
}

bool machine_compile(struct machine *machine, struct slice module, struct error *error)
{
    wasmtime_error_t *failure =
        wasmtime_module_new(machine->engine, (const uint8_t *)module.data, module.length, &machine->module);
    return failure ? machine_fail(error, ERROR_SYNTAX, "the module is not valid", failure)
                   : link_module(machine, error);
}
