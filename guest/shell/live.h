#pragma once

#include "shell/script.h"

/* Answers `script`, and then every later job of a live sandbox. */
_Noreturn void shell_live_serve(const char *bash, struct channel *channel, struct script *script);
