#pragma once

#include <Python.h>

#define HOOKS_MODULE "_cloche_hooks"

PyObject *hooks_module_create(void);

/* Call it as the error that is raised reaches a frame, and is in its traceback. */
void hooks_note_error(PyFrameObject *frame);

/* modes.c */
PyObject *modes_set(PyObject *module, PyObject *arguments);
PyObject *modes_set_in_mount(PyObject *module, PyObject *arguments);
PyObject *modes_has_open_files(PyObject *module, PyObject *unused);
PyObject *modes_umask(PyObject *module, PyObject *mask);
