/* Most of a short run is page faults, as the guest gets its own copy of what it touches of the template. A spare can
 * take them beforehand, on another processor, if it knows which pages those will be. */
#pragma once

#include "base/buffer.h"

/* In a fork of the template that has rehearsed: appends the ranges that it has written or mapped. */
void hot_pages_find(struct buffer *ranges);

/* Faults them in, until the descriptor `stop` becomes readable. It changes no byte. */
void hot_pages_load(struct slice ranges, int stop);
