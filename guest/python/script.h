#pragma once

#include <Python.h>

#define SCRIPT_MODULE "_cloche_script"

PyObject *script_module_create(void);
