/* The supervisor: a run's life from request to envelope. It runs on its caller's thread, and starts others only for a
 * guest's concurrent calls and for the log. */
#pragma once

#include "broker/broker.h"
#include "confine/pool.h"
#include "engine/engine.h"
#include "engine/interpreter.h"
#include "ledger/run_log.h"
#include "model/policy/policy.h"
#include "model/request/draft.h"
#include "source/rust.h"
#include "source/scan.h"
#include "supervisor/runtime.h"
#include "supervisor/typecheck/checkers.h"

struct lent_folders;
struct notebook_cell;

/* Shared by threads. It holds the idle workers, templates and compilers. */
struct supervisor {
    char *folder;
    struct buffer environment;                  /* the virtual environment that Cloche is installed in, or empty */
    const struct engine *engines[ENGINE_COUNT]; /* NULL for ENGINE_AUTO */
    struct engine_state *engine_states[ENGINE_COUNT];
    struct interpreters interpreters;
    struct runtimes runtimes;
    struct pool compilers;
    struct scanners scanners;
    struct checker checkers[CHECKER_COUNT];
    struct egress *egress;
    struct rust_cache rust_cache;
    struct open_files open_files; /* in the mounts that the broker serves */
    struct run_log *log;
    struct ledger *ledger;
    enum audience audience;    /* of hints, where there is no token */
    struct activity *activity; /* a server's; NULL elsewhere */
    struct {
        struct run_log log;
        struct ledger ledger;
    } own; /* a tenant has its parent's */
};

/* Starts no process. False if memory ran out. */
MUST_CHECK bool supervisor_open(struct supervisor *supervisor);

/* One with workers, templates and compilers of its own, for one token. `parent` must outlast it. */
MUST_CHECK bool supervisor_open_tenant(struct supervisor *tenant, struct supervisor *parent);
void supervisor_close(struct supervisor *supervisor);

/* Before its first run: has it borrow what a resident keeps warm. `resident` must outlast it. */
void supervisor_use_resident(struct supervisor *supervisor, struct resident *resident);

/* `stream` is 1 or 2. */
typedef void output_handler(void *context, int stream, const char *bytes, size_t length);

/* A stream has filled half of `max_output`, so no more of it comes until the run ends. */
typedef void output_held_handler(void *context, const char *run_id, int stream);

/* Called as a task starts, with only its name, and as it ends; from any thread. */
typedef void task_handler(void *context, unsigned depth, const struct envelope *task, bool has_ended);

/* Has the client carry out a call of one of the request's `tools`, as a cloche_tool_handler would. */
typedef void client_tool_handler(void *context, struct slice name, cloche_call *call, struct slice arguments);

/* How a server bounds the operations on its live sandboxes. Any may be NULL, and the first two may refuse. */
struct admission_hooks {
    /* The operation is about to wait for its turn. This must not block, or call the sandbox. */
    bool (*on_wait)(struct admission_hooks *hooks, struct error *error);
    /* It has its turn, and has done nothing yet. This may block. */
    bool (*on_turn)(struct admission_hooks *hooks, struct error *error);
    /* It is to wait for a second turn, so it gives back what on_turn() took, which the holder of that turn may be
     * waiting for. */
    void (*on_yield)(struct admission_hooks *hooks);
};

/* A function that takes these and a `request` is given the bytes that the client sent, which its receipt digests. They
 * are parsed as the request, unless `document` has that already. */
struct run_options {
    struct request_layers layers;
    int cancel; /* as in struct wait */
    output_handler *on_output;
    task_handler *on_task;
    void *context;
    const struct policy *policy;         /* may be NULL */
    bool is_own;                         /* Cloche's own code, which is not recorded, and so reaches no tool or host */
    const struct token *token;           /* whose policy that is; NULL for a local caller */
    const struct approval_request *plan; /* if this is its attempt */
    bool is_from_console;                /* the operator's, which is recorded even without a token */
    bool is_for_model;                   /* its outputs are read by one */
    bool is_only_run;                    /* that its supervisor will have */
    waiting_handler *on_waiting;
    output_held_handler *on_output_held; /* may be NULL */
    client_tool_handler *on_client_tool; /* NULL if the client cannot be called back */
    struct admission_hooks *hooks;       /* may be NULL */
    yyjson_doc **document;               /* may be NULL, or point to NULL; it is taken when it is read */
    const struct notebook_cell *cell;    /* for a live call; may be NULL */
    bool is_passive;                     /* for a file operation: see operation.h */
    bool has_home;                       /* to open a live sandbox: see HOME_FOLDER */
    const struct lent_folders *folders;  /* to open one on wasm, in place of its own; may be NULL */
};

/* Always gives an envelope, which the caller frees. */
void supervisor_run(struct supervisor *supervisor, struct slice request, const struct run_options *options,
                    struct envelope *envelope);

/* Compiles a request's Rust as its run would, and runs nothing. It appends the module, or else returns false with the
 * reason in the envelope. The caller frees that either way. */
MUST_CHECK bool supervisor_compile(struct supervisor *supervisor, struct slice request,
                                   const struct run_options *options, struct buffer *module, struct envelope *envelope);

/* Runs a request of Cloche's own, and frees the draft. */
void supervisor_run_own(struct supervisor *supervisor, struct draft *request, int cancel, struct envelope *envelope);

/* Runs code of Cloche's own on JSON `input`, with no grants, and appends its result. */
MUST_CHECK bool supervisor_serve(struct supervisor *supervisor, const char *language, const char *code,
                                 struct slice input, bool allow_weaker, struct wait wait, struct buffer *result,
                                 struct error *error);

/* The envelope of a request that could not even be read. */
void supervisor_refuse(const struct error *error, struct envelope *envelope);
