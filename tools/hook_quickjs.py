"""Copies quickjs.c with calls to the hooks that guest/javascript/native/internals.c declares.

Usage: python3 -m tools.hook_quickjs SOURCE OUTPUT

Each hook replaces some text in one function. The build stops if that text is no longer there.
"""

import sys
from pathlib import Path

# The start of a function's definition, the text in it, and what replaces that. "@" stands for the text itself.
HOOKS = [
    # A module gets a completion value, as a script has, for the run's result.
    ("int js_parse_program(", "while (s->token.val != TOK_EOF) {", "if (completion_begin(s)) return -1; @"),
    ("int js_parse_program(", "\n    if (has_using_be) {", "completion_end(s); @"),
    # A script may return, as Node's may.
    (
        "int js_parse_statement_or_decl(",
        "case TOK_RETURN:",
        "@ if (may_return(s)) { if (parse_top_level_return(s)) goto fail; break; }",
    ),
    # Local time.
    ("int get_date_fields(", "tz = -getTimezoneOffset(d);", "int64_t offset = zone_offset(d); tz = offset / 60000;"),
    ("int get_date_fields(", "d += tz * 60000;", "d += offset;"),
    ("double set_date_fields(", "tv += getTimezoneOffset(ti) * 60000;", "tv -= zone_offset_of_local(ti);"),
    ("JSValue js_date_getTimezoneOffset(", "getTimezoneOffset((int64_t)trunc(v))", "-zone_offset(v) / 60000"),
    (
        "JSValue get_date_string(",
        "return js_new_string8_len(ctx, buf, pos);",
        "if (fmt == 1 && (part & 2)) return zone_add_name(ctx, js_new_string8_len(ctx, buf, pos), this_val); @",
    ),
    (
        "JSValue js_Date_parse(",
        "buf[i] = '\\0';",
        '@ if (!is_plain_iso_date(buf)) return engine_call_hook(ctx, "parseDate", 1, &s);',
    ),
    # Errors are worded as V8 words them.
    (
        "JSValue JS_MakeError2(",
        "if (!JS_IsException(msg)) {",
        "if (!JS_IsException(msg) && error_num <= JS_URI_ERROR) wording_defer(ctx, obj, msg, JS_UNDEFINED); else @",
    ),
    *(
        (
            "JSValue js_json_parse(",
            f'JS_ParseJSON_internal(ctx, str, len, "<input>", {record});',
            "@ if (JS_IsException(obj)) wording_add_subject(ctx, JS_NewStringLen(ctx, str, len));",
        )
        for record in ("pr1", "NULL")
    ),
    (
        "int js_json_to_str(",
        'JS_ThrowTypeError(ctx, "circular reference");',
        "@ wording_add_subject(ctx, JS_NewArrayFrom(ctx, 2, (JSValue[]){js_dup(jsc->stack), js_dup(val)}));",
    ),
    (
        "JSValue js_aggregate_error_constructor(",
        "JS_DefinePropertyValueConst(",
        'JS_DefinePropertyValue(ctx, obj, JS_ATOM_message, JS_NewString(ctx, "All promises were rejected"), '
        "JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE); @",
    ),
    # Node's stack has room for almost 2^17 arguments.
    (
        "JSValue *build_arg_list(",
        "if (len > JS_MAX_LOCAL_VARS) {",
        'if (len > 1 << 17) return JS_ThrowRangeError(ctx, "Maximum call stack size exceeded"), NULL; if (false) {',
    ),
    (
        "JSValue js_number_toString(",
        "flags = JS_DTOA_FORMAT_FREE;",
        "if (base != 10 && isfinite(d)) return radix_text(ctx, d, base); @",
    ),
    ("JSValue JS_ThrowStackOverflow(", "return JS_ThrowRangeError", "notice_overflow(ctx); @"),
    (
        "JSValue js_array_sort(",
        "rqsort(array, pos, sizeof(*array), js_array_cmp_generic, &asc);",
        "sort_slots(array, pos, &asc);",
    ),
    ("int js_binary_arith_slow(", "fmod(d1, d2)", "remainder_of(d1, d2)"),
    # Calls are dear in WebAssembly. These spare one in comparing fractions, and in finding an array's method.
    (
        "JSValue JS_CallInternal(",
        "JS_VALUE_GET_INT(op1) binary_op JS_VALUE_GET_INT(op2));",
        "@ sp--; } else if (is_number(op1) && is_number(op2)) { "
        "sp[-2] = js_bool(number_of(op1) binary_op number_of(op2));",
    ),
    (
        "JSValue JS_CallInternal(",
        "obj = JS_MKPTR(JS_TAG_OBJECT, p);\n                            goto get_field2_slow_path;",
        "if (p->class_id != JS_CLASS_ARRAY || __JS_AtomIsTaggedInt(atom)) { @ }",
    ),
]


def body_of(source: str, function: str) -> tuple[int, int]:
    start = source.index(function)
    while source.index(";", start) < source.index("{", start):
        start = source.index(function, start + 1)
    return start, source.index("\n}\n", start)


def hooked(source: str) -> str:
    for function, text, replacement in HOOKS:
        position = source.index(text, *body_of(source, function))
        source = source[:position] + replacement.replace("@", text) + source[position + len(text) :]
    return source


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(hooked(Path(sys.argv[1]).read_text()))
