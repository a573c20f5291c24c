#include "engine/wasm/worker/module_entry.h"

#include <inttypes.h>

#include "model/value.h"

#define MAX_VALUES 16

static bool is_number(const wasm_valtype_t *type, wasm_valkind_t *kind)
{
    static const wasm_valkind_t kinds[] = {WASM_I32, WASM_I64, WASM_F32, WASM_F64};
    bool found = false;
    /* Compared, since asking for the kind of an unusual type aborts. */
    for (size_t i = 0; i < COUNT_OF(kinds) && !found; i++) {
        wasm_valtype_t *number = wasm_valtype_new(kinds[i]);
        found = wasmtime_wasm_valtype_equal(type, number);
        wasm_valtype_delete(number);
        *kind = kinds[i];
    }
    return found;
}

static bool parse_number(struct slice word, wasm_valkind_t kind, wasmtime_val_t *value)
{
    char text[64] = {0};
    if (word.length == 0 || word.length >= sizeof text)
        return false;
    memcpy(text, word.data, word.length);
    char *end = NULL;
    errno = 0;
    if (kind == WASM_F32) {
        *value = (wasmtime_val_t){WASMTIME_F32, {.f32 = strtof(text, &end)}};
    } else if (kind == WASM_F64) {
        *value = (wasmtime_val_t){WASMTIME_F64, {.f64 = strtod(text, &end)}};
    } else {
        int64_t number = strtoll(text, &end, 10);
        if (kind == WASM_I32 && (number < INT32_MIN || number > UINT32_MAX))
            return false;
        *value = kind == WASM_I32 ? (wasmtime_val_t){WASMTIME_I32, {.i32 = (int32_t)number}}
                                  : (wasmtime_val_t){WASMTIME_I64, {.i64 = number}};
    }
    return errno == 0 && *end == '\0';
}

static bool read_arguments(const wasm_functype_t *type, struct slice list, wasmtime_val_t *values, struct error *error)
{
    const wasm_valtype_vec_t *parameters = wasm_functype_params(type);
    const wasm_valtype_vec_t *results = wasm_functype_results(type);
    wasm_valkind_t kind = WASM_I32;
    bool fits = parameters->size <= MAX_VALUES && results->size <= MAX_VALUES;
    for (size_t i = 0; fits && i < results->size; i++)
        fits = is_number(results->data[i], &kind);
    if (!fits)
        return fail(error, ERROR_TASK, "an entry may take and return only numbers, up to %d", MAX_VALUES);

    struct frame words = {.rest = list};
    frame_take_bytes(&words); /* the program's name */
    for (size_t i = 0; fits && i < parameters->size; i++)
        fits = is_number(parameters->data[i], &kind) && parse_number(frame_take_bytes(&words), kind, &values[i]);
    if (!fits || !frame_is_spent(&words))
        return fail(error, ERROR_TASK, "args must be the %zu numbers that the entry takes", parameters->size);
    return true;
}

static void write_number(struct buffer *out, const wasmtime_val_t *value)
{
    if (value->kind == WASMTIME_I32 || value->kind == WASMTIME_I64) {
        buffer_format(out, "%" PRId64, value->kind == WASMTIME_I32 ? value->of.i32 : value->of.i64);
        return;
    }
    value_write_float(out, value->kind == WASMTIME_F32 ? value->of.f32 : value->of.f64);
}

static void send_results(struct instance *instance, const wasmtime_val_t *results, size_t count)
{
    SCOPED_BUFFER struct buffer out = {0};
    size_t mark = frame_begin(&out, FRAME_RETURNED);
    buffer_append_text(&out, count == 0 ? "null" : count > 1 ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(&out, i ? "," : "");
        write_number(&out, &results[i]);
    }
    buffer_append_text(&out, count > 1 ? "]" : "");
    frame_end(&out, mark);
    seam_send(&instance->seam, FRAME_CHANNEL, buffer_slice(&out));
}

static bool call_export(struct instance *instance, const wasmtime_func_t *function)
{
    wasmtime_val_t arguments[MAX_VALUES];
    wasmtime_val_t results[MAX_VALUES];
    wasm_functype_t *type = wasmtime_func_type(instance->context, function);
    size_t argument_count = wasm_functype_params(type)->size;
    size_t result_count = wasm_functype_results(type)->size;
    bool fits = read_arguments(type, instance->machine->wasi.arguments, arguments, &instance->detail);
    wasm_functype_delete(type);
    if (!fits) {
        seam_end(&instance->seam, ENDING_NO_ENTRY);
        return false;
    }
    wasmtime_func_t initialize;
    if (instance_find(instance, slice_of("_initialize"), &initialize) && !instance_call_named(instance, "_initialize"))
        return false;
    if (!instance_call(instance, function, arguments, argument_count, results, result_count))
        return false;
    send_results(instance, results, result_count);
    return true;
}

bool module_entry_call(struct instance *instance, struct slice entry)
{
    wasmtime_func_t function;
    if (entry.length == 0) {
        /* Returning from main is exiting with 0. */
        if (instance_call_named(instance, "_start"))
            seam_end(&instance->seam, ENDING_EXITED);
        return false;
    }
    if (instance_find(instance, entry, &function))
        return call_export(instance, &function);
    seam_end(&instance->seam, ENDING_NO_ENTRY);
    return fail(&instance->detail, ERROR_TASK, "the module exports no function named %.*s", SHOWN(entry));
}
