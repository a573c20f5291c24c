#include "server/e2b/session.h"

#include <sodium.h>

#include "base/thread.h"
#include "model/units.h"
#include "server/e2b/reading.h"

static void destroy(struct lease *lease)
{
    struct session *session = (struct session *)lease;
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
    *session = (struct session){{NEVER, 1, destroy}, .started_at = ledger_now(), .lock = PTHREAD_MUTEX_INITIALIZER};
    random_hex(session->secret, sizeof session->secret);
    return session;
}

bool session_open_box(struct session *session, struct exchange *exchange, enum language language, struct box **box,
                      struct cancel_link *cancel_link, struct error *error)
{
    SCOPED_BUFFER struct buffer settings = {0};
    buffer_format(&settings, "{\"language\":\"%s\",\"idle_timeout\":\"%s\"%s}", language_name(language),
                  units_show_duration(LONGEST_LIFE).text, buffer_text(&session->settings));
    if (settings.failed)
        return fail_no_memory(error);
    exchange->body = buffer_slice(&settings);
    bool is_open = exchange_open_box(exchange, box, cancel_link, error);
    exchange->body = (struct slice){0};
    if (is_open)
        box_join_lease(*box, &session->lease, language == LANGUAGE_PYTHON);
    return is_open;
}

struct search {
    struct slice id;
    struct slice secret;
    struct cancel_link *cancel_link;
    struct tenant *owner;
};

static void tie_if_sought(struct box *box, void *context)
{
    struct search *search = context;
    const char *secret = session_of(box)->secret;
    if (slice_is(search->id, sandbox_id(box->live)) && search->secret.length == strlen(secret) &&
        sodium_memcmp(search->secret.data, secret, search->secret.length) == 0) {
        search->owner = box->owner;
        tenant_tie(box->owner, search->cancel_link);
    }
}

struct tenant *session_tie_owner(struct sandboxes *sandboxes, struct slice id, struct slice secret,
                                 struct cancel_link *cancel_link)
{
    struct search search = {id, secret, cancel_link};
    sandboxes_show_leased(sandboxes, tie_if_sought, &search);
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

void session_settle(struct box *box, struct cancel_link *cancel_link)
{
    SCOPED_ENVELOPE struct envelope closing = {0};
    if (box->is_lost)
        box_close(box, cancel_link, &closing);
}

void session_call(struct work *work, struct box *box, struct cancel_link *cancel_link, bool is_exec,
                  struct envelope *envelope)
{
    work_call(work, box, is_exec, envelope);
    if (envelope->was_attempted)
        metrics_count_run(&work->exchange->server->metrics, envelope->outcome.failure.type, clock_now() - work->start);
    work_end(work);
    session_settle(box, cancel_link);
}
