/* What the edited CPython calls in guest/python. A change here builds CPython again. */
#pragma once

#include <Python.h>

/* sizes.c: conversions with the range and the errors that CPython's have where long and size_t are 64 bits. */
long long cloche_as_long(PyObject *number);
unsigned long long cloche_as_unsigned_long(PyObject *number);
unsigned long long cloche_as_address(PyObject *number);
long long cloche_as_size(PyObject *number);
long long cloche_index_as_size(PyObject *index, PyObject *error_type);
int cloche_optional_size(PyObject *index, long long *size);
long long cloche_sequence_length(PyObject *sequence);
PyObject *cloche_item_at(PyObject *sequence, long long index);

/* For an argument that means "at most": any 64-bit value, clamped to 32 bits. No container can tell the difference. */
Py_ssize_t cloche_clamped_size(PyObject *number);
int cloche_optional_clamped_size(PyObject *index, Py_ssize_t *size);
/* No more than a file holds, with `buffered` bytes besides. */
Py_ssize_t cloche_readable_size(int fd, Py_ssize_t wanted, Py_ssize_t buffered);

/* Called as a conversion to 32 bits fails. If 64 would do, and the error reaches Python code, it is a gap. */
void cloche_note_overflow(PyObject *number, int is_signed);
/* Withdraws that note. Returns whether there was one. */
int cloche_forget_overflow(void);
/* After a length has failed: the length, if it was only too large for 32 bits, or else NULL with the error kept. */
PyObject *cloche_wide_length(void);

/* depth.c */
int cloche_is_too_deep(void);

/* linux_numbers.c: C code keeps WASI's numbers, and Python code sees Linux's. */
int cloche_linux_errno(int wasi_number);
const char *cloche_linux_strerror(int linux_number);
int cloche_linux_open_flags(int wasi_flags);
int cloche_wasi_open_flags(int linux_flags);
int cloche_add_open_flags(PyObject *module);
clockid_t cloche_wasi_clock(int linux_number);

/* local_time.c */
void cloche_tzset(void);
