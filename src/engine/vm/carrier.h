/* The thread that a live machine has in the supervisor. It carries the streams over the machine's second port, and
 * counts its CPU time. It kills a machine that breaks the protocol there, or overdraws. Any thread may call these. */
#pragma once

#include "engine/vm/monitor.h"
#include "wire/init.h"
#include "wire/stream.h"

struct carrier;

/* Takes over the monitor's second port. The call that `launch` is for is taken to be under way. */
MUST_CHECK struct carrier *carrier_start(struct monitor *monitor, const struct launch *launch, struct error *error);

/* Ends every stream. It takes NULL. */
void carrier_free(struct carrier *carrier);

/* Ends every stream, and leaves the machine running with its CPU time uncounted. */
void carrier_part(struct carrier *carrier);

/* Returns a socket, or -1. */
MUST_CHECK int carrier_open(struct carrier *carrier, const struct stream_header *header, struct error *error);

void carrier_begin_call(struct carrier *carrier, uint64_t cpu);

/* Returns whether the call had the machine to itself, so that the call clock has measured it. */
bool carrier_end_call(struct carrier *carrier);

/* A running count of the CPU time that only calls can answer for. */
uint64_t carrier_call_clock(struct carrier *carrier);

/* If it has killed the machine, sets the error to why and returns true. */
bool carrier_explain(struct carrier *carrier, struct error *error);
