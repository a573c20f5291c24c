#include "server/e2b/session.h"

#include <sodium.h>

#include "base/thread.h"
#include "server/e2b/reading.h"
#include "supervisor/sandbox/files.h"

void session_free(void *context)
{
    struct session *session = context;
    for (size_t i = 0; i < MAX_CONTEXTS; i++)
        free(session->contexts[i].cwd);
    for (size_t i = 0; i < MAX_WATCHERS; i++)
        sandbox_watch_free(session->watchers[i].watch);
    for (struct started *command = NULL; (command = TAILQ_FIRST(&session->commands)); free(command)) {
        TAILQ_REMOVE(&session->commands, command, link);
        buffer_free(&command->config);
    }
    json_free(&session->creation);
    free(session);
}

struct session *session_make(void)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct session){
        .started_at = ledger_now(), .watchers_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&session->commands);
    random_hex(session->secret, sizeof session->secret);
    return session;
}

struct registry_entry *session_open_sandbox(struct session *session, struct exchange *exchange, enum language language,
                                            struct cancel_link *user, struct error *error)
{
    yyjson_val *creation = yyjson_doc_get_root(session->creation);
    struct draft settings = {0};
    draft_text(&settings, "language", slice_of(language_name(language)));
    draft_amount(&settings, "idle_timeout", LONGEST_LIFE / SECOND, "s");
    if (yyjson_is_false(yyjson_obj_get(creation, "allow_internet_access")))
        draft_list(&settings, "allowed_hosts");
    if (yyjson_is_raw(yyjson_obj_get(creation, "memoryMB")))
        draft_amount(&settings, "ram", read_count(creation, "memoryMB", 0), "MB");
    return exchange_set_request(exchange, &settings, error) ? exchange_open_sandbox(exchange, user, error) : NULL;
}

struct search {
    struct slice id;
    struct slice secret;
    struct cancel_link *cancel_link;
    struct tenant *owner;
};

static void tie_if_sought(struct registry_entry *entry, void *context)
{
    struct search *search = context;
    const char *secret = session_of(entry) ? session_of(entry)->secret : NULL;
    if (secret && slice_is(search->id, sandbox_id(entry->sandbox)) && search->secret.length == strlen(secret) &&
        sodium_memcmp(search->secret.data, secret, search->secret.length) == 0) {
        search->owner = entry->owner;
        tenant_tie(entry->owner, search->cancel_link);
    }
}

struct tenant *session_tie_owner(struct registry *registry, struct slice id, struct slice secret,
                                 struct cancel_link *cancel_link)
{
    struct search search = {id, secret, cancel_link};
    registry_visit(registry, false, tie_if_sought, &search);
    return search.owner;
}

bool session_put_variables(const struct session *session, const struct exchange *exchange, yyjson_val *own,
                           struct draft *request, struct error *error)
{
    /* A request's list replaces the policy's. */
    draft_list(request, "env_variables");
    yyjson_arr_iter granted = yyjson_arr_iter_with(exchange->tenant->token.policy.granted.env_variables);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&granted));)
        draft_value(request, NULL, item);
    return read_variables(yyjson_obj_get(yyjson_doc_get_root(session->creation), "envVars"), request, error) &&
           read_variables(own, request, error);
}

void session_settle(struct registry_entry *entry, struct cancel_link *cancel_link)
{
    SCOPED_ENVELOPE struct envelope closing = {0};
    if (sandbox_state(entry->sandbox) == SANDBOX_GONE)
        registry_close(entry, cancel_link, &closing);
}
