/* What QuickJS's public interface does not offer. tools/hook_quickjs.py puts calls to these hooks, and to some of
 * native.h, into a copy of QuickJS, and that copy is included here. */
#include <math.h>
#include <stdbool.h>

#include "native.h"

struct JSParseState;
struct ValueSlot;
struct array_sort_context;
static int completion_begin(struct JSParseState *parser);
static void completion_end(struct JSParseState *parser);
static bool may_return(struct JSParseState *parser);
static int parse_top_level_return(struct JSParseState *parser);
static bool is_plain_iso_date(const uint8_t *text);
static void notice_overflow(JSContext *context);
static void sort_slots(struct ValueSlot *slots, size_t count, struct array_sort_context *sort);

static inline bool is_number(JSValue value)
{
    return JS_VALUE_GET_TAG(value) == JS_TAG_INT || JS_TAG_IS_FLOAT64(JS_VALUE_GET_TAG(value));
}

static inline double number_of(JSValue value)
{
    return JS_VALUE_GET_TAG(value) == JS_TAG_INT ? JS_VALUE_GET_INT(value) : JS_VALUE_GET_FLOAT64(value);
}

/* fmod() finds one bit at a time, and most of what it is given are whole numbers too large for 32 bits. */
static inline double remainder_of(double dividend, double divisor)
{
    bool is_in_range = dividend >= 1 && dividend < 0x1p63 && divisor >= 1 && divisor < 0x1p63;
    if (is_in_range && trunc(dividend) == dividend && trunc(divisor) == divisor)
        return (double)((int64_t)dividend % (int64_t)divisor);
    return fmod(dividend, divisor);
}

#include <quickjs_hooked.c> /* NOLINT(bugprone-suspicious-include) */

/* More nested calls than Node's stack holds. */
#define NODE_DEPTH 13000
/* V8 sorts an array that is shorter than this without merging. */
#define SHORT_ARRAY 64

static bool keep_completion;

/* Has the next module that is parsed, but not those it imports, leave its last value in import.meta.result. */
void internals_keep_completion(bool keep)
{
    keep_completion = keep;
}

static int completion_begin(JSParseState *parser)
{
    if (!parser->is_module || !keep_completion)
        return 0;
    keep_completion = false;
    parser->cur_func->eval_ret_idx = add_var(parser->ctx, parser->cur_func, JS_ATOM__ret_);
    return parser->cur_func->eval_ret_idx < 0 ? -1 : 0;
}

static void completion_end(JSParseState *parser)
{
    if (!parser->is_module || parser->cur_func->eval_ret_idx < 0)
        return;
    JSAtom name = JS_NewAtom(parser->ctx, "result");
    emit_op(parser, OP_special_object);
    emit_u8(parser, OP_SPECIAL_OBJECT_IMPORT_META);
    emit_op(parser, OP_get_loc);
    emit_u16(parser, (uint16_t)parser->cur_func->eval_ret_idx);
    emit_op(parser, OP_put_field);
    emit_atom(parser, name);
    JS_FreeAtom(parser->ctx, name);
}

static bool may_return(JSParseState *parser)
{
    const JSFunctionDef *code = parser->cur_func;
    return code->is_eval && code->eval_type == JS_EVAL_TYPE_GLOBAL && code->func_kind == JS_FUNC_ASYNC;
}

/* What is returned takes the place of the completion value, in {value}. */
static int parse_top_level_return(JSParseState *parser)
{
    if (next_token(parser))
        return -1;
    emit_op(parser, OP_object);
    if (parser->token.val != ';' && parser->token.val != '}' && parser->token.val != TOK_EOF && !parser->got_lf) {
        if (js_parse_expr(parser))
            return -1;
        emit_op(parser, OP_define_field);
        emit_atom(parser, JS_ATOM_value);
    }
    emit_return(parser, true);
    return js_parse_expect_semi(parser);
}

/* A whole date, and perhaps a time, which QuickJS and V8 read alike. */
static bool is_plain_iso_date(const uint8_t *text)
{
    int fields[9];
    bool is_local = false;
    size_t length = strlen((const char *)text);
    return length >= 10 && text[4] == '-' && text[7] == '-' &&
           (length == 10 || (text[10] == 'T' && (length == 19 || text[length - 1] == 'Z'))) &&
           !strchr((const char *)text, ',') && js_date_parse_isostring(text, fields, &is_local) && fields[3] < 24;
}

static void notice_overflow(JSContext *context)
{
    int depth = 0;
    for (JSStackFrame *frame = context->rt->current_stack_frame; frame && depth < NODE_DEPTH; frame = frame->prev_frame)
        depth++;
    if (depth < NODE_DEPTH)
        system_report_gap("{\"message\":\"the wasm engine's stack holds fewer of these calls than Node's\"}", false);
}

/* V8 only ever asks whether a later item goes before an earlier one. With a comparator that is not consistent, such as
 * `a > b ? 1 : -1`, the order depends on that. */
static int compare_slots(const void *first, const void *second, void *sort)
{
    int64_t distance = ((const ValueSlot *)first)->pos - ((const ValueSlot *)second)->pos;
    if (distance > 0)
        return js_array_cmp_generic(first, second, sort) < 0 ? -1 : 1;
    return distance == 0 ? 0 : js_array_cmp_generic(second, first, sort) < 0 ? 1 : -1;
}

/* Puts the leading run in rising order, and returns its length. */
static size_t take_run(ValueSlot *slots, size_t count, struct array_sort_context *sort)
{
    bool is_falling = compare_slots(&slots[1], &slots[0], sort) < 0;
    size_t length = 2;
    while (length < count && (compare_slots(&slots[length], &slots[length - 1], sort) < 0) == is_falling)
        length++;
    for (size_t i = 0; is_falling && i < length / 2; i++) {
        ValueSlot slot = slots[i];
        slots[i] = slots[length - 1 - i];
        slots[length - 1 - i] = slot;
    }
    return length;
}

/* A short array gets the very comparisons that V8 makes: a run, and then binary insertion. */
static void sort_slots(ValueSlot *slots, size_t count, struct array_sort_context *sort)
{
    if (count < 2 || count >= SHORT_ARRAY) {
        rqsort(slots, count, sizeof *slots, compare_slots, sort);
        return;
    }
    for (size_t next = take_run(slots, count, sort); next < count; next++) {
        size_t low = 0;
        for (size_t high = next; low < high;) {
            size_t middle = (low + high) / 2;
            if (compare_slots(&slots[next], &slots[middle], sort) < 0)
                high = middle;
            else
                low = middle + 1;
        }
        ValueSlot slot = slots[next];
        memmove(&slots[low + 1], &slots[low], (next - low) * sizeof slot);
        slots[low] = slot;
    }
}

/* Without this, Math.random() would repeat in every instance of the snapshot. */
void internals_seed(JSContext *context, uint64_t seed)
{
    context->random_state = seed ? seed : 1;
}

/* In a task's sandbox: the top level's calls and its queued jobs are not going on here. */
void internals_forget_caller(JSContext *context)
{
    context->rt->current_stack_frame = NULL;
    init_list_head(&context->rt->job_list);
}

/* What an interrupted call had queued must not run in the next. */
void internals_drop_jobs(JSContext *context)
{
    while (!list_empty(&context->rt->job_list)) {
        JSJobEntry *job = list_entry(context->rt->job_list.next, JSJobEntry, link);
        list_del(&job->link);
        for (int i = 0; i < job->argc; i++)
            JS_FreeValue(context, job->argv[i]);
        js_free(context, job);
    }
}

/* The interrupt handler is asked when this counts down to zero or less. */
int *internals_interrupt_counter(JSContext *context)
{
    return &context->interrupt_counter;
}

JSValue internals_throw_interrupted(JSContext *context)
{
    JS_ThrowInterrupted(context);
    return JS_EXCEPTION;
}

static JSAtom first_uninitialized(JSObject *variables, int *index)
{
    for (; *index < variables->shape->prop_count; ++*index) {
        JSAtom name = get_shape_prop(variables->shape)[*index].atom;
        if (name != JS_ATOM_NULL && JS_IsUninitialized(variables->prop[*index].u.value))
            return name;
    }
    return JS_ATOM_NULL;
}

/* The object that holds the global let, const and class. Those without a value go first, since no code may read one. */
NATIVE(internals_lexicals)
{
    JSObject *variables = JS_VALUE_GET_OBJ(context->global_var_obj);
    JSAtom name = JS_ATOM_NULL;
    for (int index = 0; (name = first_uninitialized(variables, &index)) != JS_ATOM_NULL;) {
        int before = variables->shape->prop_count;
        JS_DupAtom(context, name);
        int status = JS_DeleteProperty(context, context->global_var_obj, name, 0);
        JS_FreeAtom(context, name);
        if (status < 0)
            return JS_EXCEPTION;
        /* Deleting may close up the gaps that it has left. */
        if (variables->shape->prop_count != before)
            index = 0;
    }
    return js_dup(context->global_var_obj);
}

/* [variables, lexicals]: the global names that a script declares. The latter may then hide an earlier var or function.
 */
NATIVE(internals_declarations)
{
    if (JS_VALUE_GET_TAG(arguments[0]) != JS_TAG_FUNCTION_BYTECODE)
        return JS_ThrowTypeError(context, "not a script");
    JSFunctionBytecode *code = JS_VALUE_GET_PTR(arguments[0]);
    JSValue lists[] = {JS_NewArray(context), JS_NewArray(context)};
    uint32_t lengths[] = {0, 0};
    const uint8_t *end = code->byte_code_buf + code->byte_code_len;
    for (uint8_t *at = code->byte_code_buf; at < end; at += short_opcode_info(*at).size) {
        if (*at != OP_check_define_var)
            continue;
        uint8_t *flags = at + 1 + sizeof(JSAtom);
        int list = *flags & DEFINE_GLOBAL_LEX_VAR ? 1 : 0;
        *flags &= ~DEFINE_GLOBAL_LEX_VAR;
        JS_SetPropertyUint32(context, lists[list], lengths[list]++, JS_AtomToString(context, get_u32(at + 1)));
    }
    return JS_NewArrayFrom(context, COUNT_OF(lists), lists);
}

static JSFunctionBytecode *bytecode_of(JSValueConst function)
{
    JSObject *object = JS_IsObject(function) ? JS_VALUE_GET_OBJ(function) : NULL;
    return object && js_class_has_bytecode(object->class_id) ? object->u.func.function_bytecode : NULL;
}

/* Where the runner was called from, as [function, offset]. An Error would tell too, at many times the cost. */
NATIVE(internals_caller)
{
    JSStackFrame *frame = context->rt->current_stack_frame;
    JSAtom runner = JS_ATOM_NULL;
    for (; frame; frame = frame->prev_frame) {
        JSFunctionBytecode *code = bytecode_of(frame->cur_func);
        if (code && runner == JS_ATOM_NULL)
            runner = code->filename;
        if (code && code->filename != runner && frame->cur_pc)
            return JS_NewArrayFrom(
                context, 2,
                (JSValue[]){js_dup(frame->cur_func), js_int32((int)(frame->cur_pc - code->byte_code_buf - 1))});
    }
    return JS_UNDEFINED;
}

static bool is_test(uint8_t opcode)
{
    static const uint8_t tests[] = {
        OP_typeof,
        OP_typeof_is_undefined,
        OP_typeof_is_function,
        OP_is_undefined,
        OP_is_undefined_or_null,
        OP_if_false,
        OP_if_false8,
        OP_if_true,
        OP_if_true8,
        OP_lnot,
    };
    return memchr(tests, opcode, sizeof tests) != NULL;
}

/* For a getter of the runner's: who reads its property, and why. See Reading in src/host.ts. */
NATIVE(internals_reading)
{
    JSStackFrame *getter = context->rt->current_stack_frame->prev_frame;
    JSStackFrame *reader = getter->prev_frame;
    JSFunctionBytecode *code = reader ? bytecode_of(reader->cur_func) : NULL;
    if (!code || !reader->cur_pc)
        return js_int32(0);
    if (code->filename == bytecode_of(getter->cur_func)->filename)
        return js_int32(2);
    /* &&, ||, ?? and ?. test a copy. */
    const uint8_t *next = reader->cur_pc;
    return js_int32(is_test(next[0] == OP_dup ? next[1] : next[0]));
}

/* [file, line, column] for a function and an offset from internals_caller. */
NATIVE(internals_place)
{
    JSFunctionBytecode *code = bytecode_of(arguments[0]);
    int column = 0;
    int line = code ? find_line_num(context, code, (uint32_t)JS_VALUE_GET_INT(arguments[1]), &column) : 0;
    return JS_NewArrayFrom(context, 3,
                           (JSValue[]){JS_AtomToString(context, code ? code->filename : JS_ATOM_empty_string),
                                       js_int32(line), js_int32(column)});
}

/* What an iterator of a Map or a Set has yet to give, without moving it: [flat items, whether they are pairs]. */
NATIVE(internals_preview_iterator)
{
    JSMapIteratorData *of_set = JS_GetOpaque(arguments[0], JS_CLASS_SET_ITERATOR);
    JSMapIteratorData *iterator = of_set ? of_set : JS_GetOpaque(arguments[0], JS_CLASS_MAP_ITERATOR);
    JSMapState *map = iterator ? JS_GetOpaque(iterator->obj, of_set ? JS_CLASS_SET : JS_CLASS_MAP) : NULL;
    JSValue items = JS_NewArray(context);
    uint32_t length = 0;
    struct list_head *link = !map ? NULL : iterator->cur_record ? &iterator->cur_record->link : &map->records;
    while (link && (link = link->next) != &map->records) {
        JSMapRecord *record = list_entry(link, JSMapRecord, link);
        if (!record->empty && iterator->kind != JS_ITERATOR_KIND_VALUE)
            JS_SetPropertyUint32(context, items, length++, js_dup(record->key));
        if (!record->empty && iterator->kind != JS_ITERATOR_KIND_KEY)
            JS_SetPropertyUint32(context, items, length++, js_dup(of_set ? record->key : record->value));
    }
    JSValue pair[] = {items, JS_NewBool(context, iterator && iterator->kind == JS_ITERATOR_KIND_KEY_AND_VALUE)};
    return JS_NewArrayFrom(context, 2, pair);
}
