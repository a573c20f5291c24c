/* Integers where CPython on Linux has a 64-bit long or size_t, and this build has 32 bits. See edits/sizes.toml. */
#include <cloche_hooks.h>
#include <sys/stat.h>

#include "gaps.h"

#define SMALL_READ (1 << 22)

static const char narrow[] = "the wasm engine cannot take a size or count beyond 32 bits here";
static long long noted;

static long long as_signed(PyObject *number, const char *type)
{
    int overflow = 0;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow)
        PyErr_Format(PyExc_OverflowError, "Python int too large to convert to C %s", type);
    return value;
}

static int is_integer(PyObject *number)
{
    if (!PyLong_Check(number))
        PyErr_SetString(PyExc_TypeError, "an integer is required");
    return PyLong_Check(number);
}

long long cloche_as_long(PyObject *number)
{
    return as_signed(number, "long");
}

long long cloche_as_size(PyObject *number)
{
    return is_integer(number) ? as_signed(number, "ssize_t") : -1;
}

unsigned long long cloche_as_unsigned_long(PyObject *number)
{
    if (!is_integer(number))
        return ULLONG_MAX;
    int overflow = 0;
    long long small = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (small >= 0)
        return small;
    if (overflow > 0 && _PyLong_NumBits(number) <= 64)
        return PyLong_AsUnsignedLongLong(number);
    PyErr_SetString(PyExc_OverflowError, overflow > 0 ? "Python int too large to convert to C unsigned long"
                                                      : "can't convert negative value to unsigned int");
    return ULLONG_MAX;
}

unsigned long long cloche_as_address(PyObject *number)
{
    unsigned long long address = PyLong_Check(number) && _PyLong_Sign(number) < 0
                                     ? (unsigned long long)cloche_as_long(number)
                                     : cloche_as_unsigned_long(number);
    return address == ULLONG_MAX && PyErr_Occurred() ? 0 : address;
}

long long cloche_index_as_size(PyObject *index, PyObject *error_type)
{
    PyObject *number = PyNumber_Index(index);
    if (!number)
        return -1;
    int overflow = 0;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    Py_DECREF(number);
    if (overflow)
        PyErr_Format(error_type, "cannot fit '%.200s' into an index-sized integer", Py_TYPE(index)->tp_name);
    return value;
}

int cloche_optional_size(PyObject *index, long long *size)
{
    if (index == Py_None)
        return 1;
    if (!PyIndex_Check(index)) {
        PyErr_Format(PyExc_TypeError, "argument should be integer or None, not '%.200s'", Py_TYPE(index)->tp_name);
        return 0;
    }
    *size = cloche_index_as_size(index, PyExc_OverflowError);
    return *size != -1 || !PyErr_Occurred();
}

static Py_ssize_t clamped(long long value)
{
    return (Py_ssize_t)Py_MAX(Py_MIN(value, PY_SSIZE_T_MAX), PY_SSIZE_T_MIN);
}

Py_ssize_t cloche_clamped_size(PyObject *number)
{
    if (PyLong_Check(number) && PyUnstable_Long_IsCompact((PyLongObject *)number))
        return PyUnstable_Long_CompactValue((PyLongObject *)number);
    return clamped(cloche_as_size(number));
}

int cloche_optional_clamped_size(PyObject *index, Py_ssize_t *size)
{
    long long wide = *size;
    int is_valid = cloche_optional_size(index, &wide);
    *size = clamped(wide);
    return is_valid;
}

Py_ssize_t cloche_readable_size(int fd, Py_ssize_t wanted, Py_ssize_t buffered)
{
    struct stat status;
    if (wanted <= SMALL_READ || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return wanted;
    return (Py_ssize_t)Py_MIN(wanted, Py_MAX(status.st_size + buffered, SMALL_READ));
}

void cloche_note_overflow(PyObject *number, int is_signed)
{
    /* Anything else has an __index__, which must not be called twice. */
    int overflow = 0;
    noted = PyLong_Check(number) ? PyLong_AsLongLongAndOverflow(number, &overflow) : -1;
    if (!overflow || (!is_signed && _PyLong_NumBits(number) <= 64))
        gap_suspect(GAP_REQUIRED, narrow);
    else
        gap_withdraw(narrow);
}

int cloche_forget_overflow(void)
{
    return gap_withdraw(narrow);
}

/* A length is converted last, so the number that did not fit is the length. */
static long long recovered_length(void)
{
    if (!PyErr_ExceptionMatches(PyExc_OverflowError) || noted < 0 || !cloche_forget_overflow())
        return -1;
    PyErr_Clear();
    return noted;
}

PyObject *cloche_wide_length(void)
{
    long long length = recovered_length();
    return length < 0 ? NULL : PyLong_FromLongLong(length);
}

long long cloche_sequence_length(PyObject *sequence)
{
    Py_ssize_t length = PySequence_Size(sequence);
    return length < 0 ? recovered_length() : length;
}

PyObject *cloche_item_at(PyObject *sequence, long long index)
{
    PyObject *key = PyLong_FromLongLong(index);
    PyObject *item = key ? PyObject_GetItem(sequence, key) : NULL;
    Py_XDECREF(key);
    return item;
}
