/* Everything that an attempt needs, worked out once for all the attempts of a run. */
#pragma once

#include "broker/grants.h"
#include "engine/engine.h"
#include "model/envelope.h"
#include "packages/packages.h"
#include "source/rust.h"
#include "source/source.h"
#include "source/typescript.h"
#include "wire/init.h"

struct spec {
    struct request request;
    struct source source;
    struct compiled compiled;
    struct buffer rust_toolchain;
    struct rust_build rust;
    struct grants grants;
    struct recipe recipe;
    struct package_set packages;
    struct slice live_members; /* more of a live call's job */
    struct slice saved;        /* the state that a live sandbox's first call starts from */
    struct buffer environment;
    struct buffer mount_paths;
    struct buffer arguments;
    struct buffer files; /* the script, and then the request's */
    struct launch launch;
    struct buffer run_frame;
};

/* Opens the request's mounts, and resolves its variables. */
MUST_CHECK bool spec_grant(struct spec *spec, const struct policy *policy, const char *helper_folder,
                           struct error *error);

/* Fills in the rest, from the members that come before `arguments`. Each test of a run does so again. */
MUST_CHECK bool spec_complete(struct spec *spec, bool runs_processes, struct error *error);
void spec_write_task_frame(struct buffer *out, const struct spec *spec, struct slice task, const struct launch *launch,
                           const struct buffer *environment, bool has_mounts, struct slice arguments);
/* Adds where the compiler stopped to its message. */
void spec_describe_syntax_error(const struct spec *spec, struct failure *failure);

void spec_free(struct spec *spec);
