#pragma once

#include "engine/engine.h"
#include "wire/zygote.h"

/* Adds the recipe's mounts to the order, each as a detached tree that `program`, as a mount cloner, has made. */
MUST_CHECK bool trees_fetch(const char *program, const struct recipe *recipe, int cancel, struct order *order,
                            struct error *error);

/* Takes the parcel that a helper or an init answers with, or else sets the error that it gave in its place. */
MUST_CHECK bool answer_await(int socket, enum frame_type type, int cancel, struct parcel *parcel, struct error *error);
