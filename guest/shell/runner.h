#pragma once

/* The shell's runner, inside a sandbox: takes the script from the channel, checks its syntax, and becomes `bash`.
 * In a live sandbox it stays, as the parent of each call's. */
_Noreturn void shell_runner_serve(const char *bash);
