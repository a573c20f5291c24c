#include "supervisor/supervisor.h"

#include "broker/network/egress.h"
#include "confine/folder.h"

static void close_engines(struct supervisor *supervisor)
{
    for (size_t name = 0; name < ENGINE_COUNT; name++)
        if (supervisor->engine_states[name])
            supervisor->engines[name]->close(supervisor->engine_states[name]);
}

static bool open_engines(struct supervisor *supervisor)
{
    *supervisor = (struct supervisor){
        .folder = helper_find_folder(),
        .engines = {[ENGINE_WASM] = &wasm_engine, [ENGINE_PROCESS] = &process_engine, [ENGINE_VM] = &vm_engine},
        .interpreters.lock = PTHREAD_MUTEX_INITIALIZER,
        .rust_cache.lock = PTHREAD_MUTEX_INITIALIZER};
    bool opened = supervisor->folder && (supervisor->egress = calloc(1, sizeof *supervisor->egress));
    for (size_t name = 0; opened && name < ENGINE_COUNT; name++)
        if (supervisor->engines[name])
            opened = (supervisor->engine_states[name] = supervisor->engines[name]->open(supervisor->folder));
    if (!opened) {
        close_engines(supervisor);
        free(supervisor->egress);
        free(supervisor->folder);
        return false;
    }
    pool_init(&supervisor->compilers, supervisor->folder, "cloche-compiler", "typescript");
    scanners_init(&supervisor->scanners, supervisor->folder);
    supervisor->egress->folder = supervisor->folder;
    interpreter_find_environment(supervisor->folder, &supervisor->environment);
    return true;
}

bool supervisor_open(struct supervisor *supervisor)
{
    if (!open_engines(supervisor))
        return false;
    run_log_open(supervisor->log = &supervisor->own.log);
    ledger_init(supervisor->ledger = &supervisor->own.ledger);
    return true;
}

bool supervisor_open_tenant(struct supervisor *tenant, struct supervisor *parent)
{
    if (!open_engines(tenant))
        return false;
    tenant->log = parent->log;
    tenant->ledger = parent->ledger;
    tenant->activity = parent->activity;
    return true;
}

void supervisor_use_resident(struct supervisor *supervisor, struct resident *resident)
{
    for (size_t name = 0; name < ENGINE_COUNT; name++)
        if (supervisor->engines[name] && supervisor->engines[name]->borrow_from)
            supervisor->engines[name]->borrow_from(supervisor->engine_states[name], resident);
}

void supervisor_close(struct supervisor *supervisor)
{
    bool is_tenant = supervisor->log != &supervisor->own.log;
    if (!is_tenant)
        run_log_hurry(supervisor->log);
    for (size_t name = 0; name < CHECKER_COUNT; name++)
        checker_close(&supervisor->checkers[name]);
    pool_destroy(&supervisor->compilers);
    scanners_destroy(&supervisor->scanners);
    egress_close(supervisor->egress);
    free(supervisor->egress);
    rust_cache_free(&supervisor->rust_cache);
    close_engines(supervisor);
    interpreters_free(&supervisor->interpreters);
    runtimes_free(&supervisor->runtimes);
    if (!is_tenant) {
        run_log_close(supervisor->log);
        ledger_close(supervisor->ledger);
    }
    buffer_free(&supervisor->environment);
    free(supervisor->folder);
}
