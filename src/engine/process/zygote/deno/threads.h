/* fork() copies only the thread that calls it. These carry the others across. */
#pragma once

#include "base/error.h"

/* Ends every other thread once it is waiting, and keeps its stack and registers. */
MUST_CHECK bool threads_suspend(struct error *error);

/* In a fork: has each go on from where it was. The fork is made by _Fork(), since fork() frees their stacks. */
MUST_CHECK bool threads_resume(struct error *error);
