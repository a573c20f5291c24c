/* A program in a native sandbox, whose connection the egress helper's code serves on this thread. */
#pragma once

#include "egress/session.h"
#include "hosts.h"

struct program {
    struct slice host; /* where its init says that it was going */
    uint16_t port;
    uint64_t owner;
    bool has_tls;
    struct slice server_name; /* for TLS, as is the next; each may be empty */
    struct slice protocols;
    struct slice says; /* in pieces, as a host's response. With no host above, it must begin with the init's frame. */
    struct buffer heard;
};

/* The fields of FRAME_EGRESS_OPEN that session_open() reads, and its descriptor. */
void guest_write_settings(struct buffer *out, const struct policy *policy);
MUST_CHECK int guest_make_traffic(void);

/* The interpreter has the policy's defaults, and all its secrets. */
MUST_CHECK struct session *guest_open_session(const struct policy *policy);

/* It says all that it has, shuts its sending side when nothing more comes, and then hangs up. */
void guest_run(struct session *session, struct program *program);
