#pragma once

/* The shell's runner, inside a sandbox: takes the script from the channel, checks its syntax, and becomes `bash`. */
_Noreturn void shell_runner_serve(const char *bash);
