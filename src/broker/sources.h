/* Serves the source modules beside a run's `file`.
 *
 * The runner finds the imports, since parsing is a guest's work, and asks for each before any of the code has run.
 * Whatever it asks, it gets only source of its own language from beneath the file's folder: no data, no name that
 * starts with a dot, and nothing that a link would add. */
#pragma once

#include "broker/broker.h"

void sources_serve(struct host_call *call);
