#include "server/e2b/session.h"

#include <sodium.h>

#include "base/thread.h"
#include "model/units.h"
#include "server/e2b/reading.h"

void session_free(void *context)
{
    struct session *session = context;
    for (size_t i = 0; i < MAX_CONTEXTS; i++)
        free(session->contexts[i].cwd);
    json_free(&session->creation);
    buffer_free(&session->settings);
    buffer_free(&session->variables);
    free(session);
}

struct session *session_make(void)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    *session = (struct session){.started_at = ledger_now(), .lock = PTHREAD_MUTEX_INITIALIZER};
    random_hex(session->secret, sizeof session->secret);
    return session;
}

struct registry_entry *session_open_sandbox(struct session *session, struct exchange *exchange, enum language language,
                                            struct cancel_link *user, struct error *error)
{
    SCOPED_BUFFER struct buffer settings = {0};
    buffer_format(&settings, "{\"language\":\"%s\",\"idle_timeout\":\"%s\"%s}", language_name(language),
                  units_show_duration(LONGEST_LIFE).text, buffer_text(&session->settings));
    if (settings.failed) {
        fail_no_memory(error);
        return NULL;
    }
    exchange->body = buffer_slice(&settings);
    struct registry_entry *entry = exchange_open_sandbox(exchange, user, error);
    exchange->body = (struct slice){0};
    return entry;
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

bool session_put_variables(const struct session *session, yyjson_val *own, struct buffer *request, struct error *error)
{
    json_next(request, "env_variables");
    buffer_append(request, buffer_slice(&session->variables));
    bool are_sound = read_variables(own, request, error);
    buffer_append_byte(request, ']');
    return are_sound;
}

void session_settle(struct registry_entry *entry, struct cancel_link *cancel_link)
{
    SCOPED_ENVELOPE struct envelope closing = {0};
    if (sandbox_state(entry->sandbox) != SANDBOX_WHOLE)
        registry_close(entry, cancel_link, &closing);
}

void session_call(struct work *work, struct cancel_link *cancel_link, bool is_exec, struct envelope *envelope)
{
    sandbox_run(work->entry->sandbox, work->exchange->body, is_exec, &work->options, envelope);
    work_end_run(work, envelope);
    session_settle(work->entry, cancel_link);
}
