#include "authority/fido_call.h"

#include "confine/folder.h"
#include "confine/helper.h"

#define PATIENCE (10 * SECOND)
#define MAX_ANSWER_SIZE (2 * KILOBYTE)

static struct helper *start(struct error *error)
{
    SCOPED_FREE char *folder = helper_find_folder();
    SCOPED_BUFFER struct buffer program = {.failed = !folder};
    buffer_format(&program, "%s/cloche-passkey", folder ? folder : "");
    if (!program.failed)
        return helper_spawn((char *[]){program.data, secure_getenv("LD_LIBRARY_PATH"), NULL}, error);
    fail_no_memory(error);
    return NULL;
}

static bool ask(struct helper *helper, const struct buffer *question, struct frame *answer, struct error *error)
{
    struct wait wait = {clock_now() + PATIENCE, -1};
    helper->channel.in.limit = MAX_ANSWER_SIZE;
    if (!helper_take_greeting(helper, channel_receive(&helper->channel, wait, answer), answer, error))
        return false;
    if (!(helper->isolation & ISOLATION_LANDLOCK)) {
        fail(error, ERROR_UNAVAILABLE, "passkeys need Landlock, which is not available on this machine");
        return with_hint(error, "use Linux 5.13 or later with landlock in its lsm= list");
    }
    buffer_append(&helper->channel.out, buffer_slice(question));
    if (channel_receive(&helper->channel, wait, answer) == WAIT_READY)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the helper that checks passkeys gave no answer");
    return with_hint(error, "try again");
}

bool fido_call(const struct buffer *question, struct buffer *storage, struct frame *answer, struct error *error)
{
    struct helper *helper = !question->failed || fail_no_memory(error) ? start(error) : NULL;
    bool is_answered = helper && ask(helper, question, answer, error);
    if (is_answered) {
        buffer_append(storage, answer->rest);
        answer->rest = buffer_slice(storage);
    }
    helper_free(helper);
    if (is_answered && (!storage->failed || fail_no_memory(error)))
        return true;
    error->type = ERROR_UNAVAILABLE;
    return false;
}
