#pragma once

/* Fills the table of maths.c. Call it before any of the maths functions. */
void maths_prepare(void);
