/* The module _cloche_script: export_state(), make_immortal(), and what cloche._runner does through the ast module, but
 * on the compiler's own tree. Making Python objects of the tree and reading them back would more than double the time
 * to compile. */
#define Py_BUILD_CORE
#include <Python.h>
#include <cloche_hooks.h>
#include <internal/pycore_ast.h>
#include <internal/pycore_compile.h>
#include <internal/pycore_parser.h>
#include <internal/pycore_unicodeobject.h>

#include "../snapshot.h"
#include "script.h"

#define MOST_FLAT_ITEMS 16

static int keep_last_expression(asdl_stmt_seq *body, PyObject *name, PyArena *arena)
{
    Py_ssize_t count = asdl_seq_LEN(body);
    stmt_ty last = count ? asdl_seq_GET(body, count - 1) : NULL;
    if (!last || last->kind != Expr_kind)
        return 0;
    asdl_expr_seq *targets = _Py_asdl_expr_seq_new(1, arena);
    expr_ty target =
        _PyAST_Name(name, Store, last->lineno, last->col_offset, last->end_lineno, last->end_col_offset, arena);
    if (!targets || !target)
        return -1;
    asdl_seq_SET(targets, 0, target);
    expr_ty value = last->v.Expr.value;
    last->kind = Assign_kind;
    last->v.Assign.targets = targets;
    last->v.Assign.value = value;
    last->v.Assign.type_comment = NULL;
    return 0;
}

/* compile_script(source, filename, result_name). The source holds no NUL. */
static PyObject *compile_script(PyObject *module, PyObject *arguments)
{
    const char *source = NULL;
    PyObject *filename = NULL;
    PyObject *result_name = NULL;
    PyArena *arena = PyArg_ParseTuple(arguments, "sUU", &source, &filename, &result_name) ? _PyArena_New() : NULL;
    if (!arena)
        return NULL;
    PyCompilerFlags flags = {PyCF_SOURCE_IS_UTF8 | PyCF_IGNORE_COOKIE | PyCF_ALLOW_TOP_LEVEL_AWAIT, PY_MINOR_VERSION};
    mod_ty tree = _PyParser_ASTFromString(source, filename, Py_file_input, &flags, arena);
    PyCodeObject *code = NULL;
    if (tree && keep_last_expression(tree->v.Module.body, result_name, arena) == 0)
        code = _PyAST_Compile(tree, filename, &flags, -1, arena);
    _PyArena_Free(arena);
    return (PyObject *)code;
}

static int is_scalar(PyObject *value)
{
    return PyLong_CheckExact(value) || PyUnicode_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

/* Whether json's own encoder writes the value just as cloche._values would. It must be short, since one long
 * string may be in it many times. */
static PyObject *is_flat(PyObject *module, PyObject *value)
{
    int flat = is_scalar(value);
    if (PyDict_CheckExact(value) && PyDict_GET_SIZE(value) <= MOST_FLAT_ITEMS) {
        PyObject *key = NULL;
        PyObject *item = NULL;
        flat = 1;
        for (Py_ssize_t at = 0; flat && PyDict_Next(value, &at, &key, &item);)
            flat = PyUnicode_CheckExact(key) && !PyUnicode_EqualToUTF8(key, "$cloche") && is_scalar(item);
    } else if ((PyList_CheckExact(value) || PyTuple_CheckExact(value)) && Py_SIZE(value) <= MOST_FLAT_ITEMS) {
        flat = 1;
        for (Py_ssize_t i = 0; flat && i < Py_SIZE(value); i++)
            flat = is_scalar(PySequence_Fast_GET_ITEM(value, i));
    }
    return PyBool_FromLong(flat);
}

static int add_referent(PyObject *item, void *list)
{
    return item ? PyList_Append(list, item) : 0;
}

/* What the collector does not follow: a code object's parts, and the keys of a dictionary that has only strings. */
static int add_referents(PyObject *item, PyObject *list)
{
    int status = PyObject_IS_GC(item) ? Py_TYPE(item)->tp_traverse(item, add_referent, list) : 0;
    if (PyCode_Check(item)) {
        const PyCodeObject *code = (PyCodeObject *)item;
        PyObject *parts[] = {code->co_consts, code->co_names, code->co_name, code->co_qualname, code->co_filename};
        for (size_t i = 0; i < Py_ARRAY_LENGTH(parts); i++)
            status |= add_referent(parts[i], list);
    }
    PyObject *key = NULL;
    for (Py_ssize_t at = 0; PyDict_Check(item) && PyDict_Next(item, &at, &key, NULL);)
        status |= add_referent(key, list);
    return status;
}

/* Stops counting references to the list's items and to all that they lead to, and empties the list. A run that only
 * uses them then leaves their pages unwritten, and a reset has less to put back. */
static PyObject *make_immortal(PyObject *module, PyObject *list)
{
    for (Py_ssize_t count = 0; (count = PyList_Size(list)) > 0;) {
        PyObject *item = PyList_GET_ITEM(list, count - 1);
        Py_SET_SIZE(list, count - 1);
        if (_Py_IsImmortal(item) || item == list)
            continue;
        /* An interned string has a state that must agree. */
        if (PyUnicode_CheckExact(item) && PyUnicode_CHECK_INTERNED(item))
            _PyUnicode_InternImmortal(PyInterpreterState_Get(), &item);
        else
            item->ob_refcnt = _Py_IMMORTAL_REFCNT;
        if (add_referents(item, list) != 0)
            return NULL;
    }
    return PyErr_Occurred() ? NULL : Py_None;
}

static PyObject *export_to_host(PyObject *module, PyObject *unused)
{
    return PyLong_FromLong(cloche_linux_errno(export_state()));
}

PyObject *script_module_create(void)
{
    static PyMethodDef functions[] = {{"compile_script", compile_script, METH_VARARGS, NULL},
                                      {"is_flat", is_flat, METH_O, NULL},
                                      {"make_immortal", make_immortal, METH_O, NULL},
                                      {"export_state", export_to_host, METH_NOARGS, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = SCRIPT_MODULE, .m_methods = functions};
    return PyModuleDef_Init(&definition);
}
