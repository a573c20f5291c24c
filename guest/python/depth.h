/* How deeply calls in C may nest. */
#pragma once

/* Sets the most, in CPython's units, whatever the recursion limit is. */
void depth_set_ceiling(int units);

/* What the native stack that the worker gives an interpreter holds. The stack in memory is checked as it is used. */
#define DEPTH_OF_WORKER 100000
