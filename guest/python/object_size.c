/* __sizeof__, and so sys.getsizeof: the bytes that an object has in a 64-bit CPython 3.13. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_long.h>

#include "gaps.h"

#define POINTER 8LL
#define UNKNOWN (-1)

static long long of_string(PyObject *text)
{
    long long characters = (PyUnicode_GET_LENGTH(text) + 1LL) * PyUnicode_KIND(text);
    if (PyUnicode_IS_COMPACT_ASCII(text))
        return 40 + characters;
    const PyCompactUnicodeObject *compact = (PyCompactUnicodeObject *)text;
    return 56 + characters + (compact->utf8 ? compact->utf8_length + 1 : 0);
}

static long long of_dictionary(const PyDictObject *dictionary)
{
    const PyDictKeysObject *keys = dictionary->ma_keys;
    if (dictionary->ma_values)
        return UNKNOWN;
    if (keys->dk_refcnt != 1)
        return 48;
    long long entries = (2LL << keys->dk_log2_size) / 3;
    return 48 + 32 + (1LL << keys->dk_log2_index_bytes) +
           entries * POINTER * (keys->dk_kind == DICT_KEYS_GENERAL ? 3 : 2);
}

/* A class that is written in Python, as its bases are, holds only pointers. */
static int is_plain_class(const PyTypeObject *type)
{
    while (type->tp_flags & Py_TPFLAGS_HEAPTYPE && !((PyHeapTypeObject *)type)->_ht_tpname)
        type = type->tp_base;
    return type == &PyBaseObject_Type;
}

static long long size_of(PyObject *item)
{
    const PyTypeObject *type = Py_TYPE(item);
    if (item == Py_None || type == &PyRange_Type || is_plain_class(type))
        return 2LL * type->tp_basicsize;
    if (type == &PyLong_Type || type == &PyBool_Type)
        return 24 + 4LL * Py_MAX(_PyLong_DigitCount((PyLongObject *)item), 1);
    if (type == &PyFloat_Type || type == &PyComplex_Type)
        return POINTER + type->tp_basicsize;
    if (type == &PyUnicode_Type)
        return of_string(item);
    if (type == &PyBytes_Type)
        return 33LL + Py_SIZE(item);
    if (type == &PyByteArray_Type)
        return 56LL + ((PyByteArrayObject *)item)->ob_alloc;
    if (type == &PyTuple_Type)
        return 24 + POINTER * Py_SIZE(item);
    if (type == &PyList_Type)
        return 40 + POINTER * ((PyListObject *)item)->allocated;
    if (type == &PyDict_Type)
        return of_dictionary((PyDictObject *)item);
    if (PyAnySet_CheckExact(item)) {
        const PySetObject *set = (PySetObject *)item;
        return 200 + (set->table == set->smalltable ? 0 : 2 * POINTER * (set->mask + 1));
    }
    if (type == &PyGen_Type) {
        _PyInterpreterFrame *frame = (_PyInterpreterFrame *)((PyGenObject *)item)->gi_iframe;
        return 144 + POINTER * _PyFrame_NumSlotsForCodeObject(_PyFrame_GetCode(frame));
    }
    return UNKNOWN;
}

static PyObject *size_on_linux(PyObject *item, PyObject *unused)
{
    long long size = size_of(item);
    if (size != UNKNOWN)
        return PyLong_FromLongLong(size);
    char message[160];
    PyOS_snprintf(message, sizeof message, "the wasm engine cannot give the 64-bit size of a '%.80s' object",
                  Py_TYPE(item)->tp_name);
    gap_report(GAP_REQUIRED, message);
    PyErr_SetString(PyExc_NotImplementedError, message);
    return NULL;
}

PyObject *__real_PyDescr_NewMethod(PyTypeObject *type, PyMethodDef *method);

/* Every type's methods are made here. */
PyObject *__wrap_PyDescr_NewMethod(PyTypeObject *type, PyMethodDef *method)
{
    static PyMethodDef replacement = {"__sizeof__", size_on_linux, METH_NOARGS, "Size of the object in bytes."};
    return __real_PyDescr_NewMethod(type, strcmp(method->ml_name, replacement.ml_name) ? method : &replacement);
}
