/* An operation's use of the network: its grant while it lasts, and then its requests and refusals in its envelope. */
#pragma once

#include "broker/network/network.h"
#include "supervisor/job.h"
#include "wire/stream.h"

struct pod;

/* Starts the job's grant. For a native guest that has hosts, it appends what the init is to be told. Call traffic_end()
 * either way. */
MUST_CHECK bool traffic_begin(struct job *job, struct network *network, uint64_t owner, struct network_user *user,
                              struct buffer *for_init, struct error *error);

/* Joins the init to the helper, if the job has hosts and that has not been done. */
MUST_CHECK bool traffic_attach(struct job *job, struct pod *pod, struct network_user *user, struct error *error);

/* Takes the payload of a FRAME_REFUSED. False if it is malformed. */
MUST_CHECK bool traffic_take_refusal(struct job *job, struct network_user *user, struct slice payload);

/* Adds what network_collect() has given to the job's envelope. */
void traffic_record(struct job *job, struct network_user *user, const struct buffer *collected);

/* Once the job has its outcome. If that is a failure, it is told what the network had refused. `flags` are of enum
 * collect_flag. */
void traffic_end(struct job *job, struct network_user *user, uint64_t flags);
