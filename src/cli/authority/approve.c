#include <fcntl.h>
#include <stdio.h>

#include "authority/approver.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/authority/approval_view.h"
#include "cli/authority/prompt.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

#define LEAST_PASSPHRASE 8

static const char usage[] =
    "Usage: cloche approve [FLAGS] [ID]\n\n"
    "Shows each plan or call that waits for a person, as the supervisor holds it, and asks for\n"
    "your passphrase to sign it. With an id, or the start of one, it shows only that.\n";

static const char examples[] = "  cloche approve --init\n"
                               "  cloche approve\n"
                               "  cloche approve 3f9a1c --deny\n"
                               "  sudo -u cloche cloche approve --key - < ~/approver.key\n";

struct approving {
    struct ledger *ledger;
    struct command_line *line;
    const char *init;
    const char *replace;
    const char *key;
    const char *deny;
    const char *list;
    const char *json;
    struct buffer key_path;
    struct buffer sealed;
    int terminal;
};

static bool find_key(struct approving *approving, struct public_key *enrolled, struct error *error)
{
    if (!approver_find(approving->ledger, enrolled, error))
        return false;
    buffer_format(&approving->key_path, "%s%s", approving->key ? approving->key : approving->ledger->home.data,
                  approving->key ? "" : "/approver.key");
    return (!approving->key_path.failed || fail_no_memory(error)) && (approving->terminal = prompt_open(error)) >= 0;
}

static bool choose_passphrase(const struct approving *approving, struct reply *passphrase, struct error *error)
{
    SCOPED_REPLY struct reply again;
    int cancel = approving->line->cancel;
    if (!prompt_ask(approving->terminal, "New passphrase: ", true, cancel, passphrase, error))
        return false;
    if (passphrase->length < LEAST_PASSPHRASE)
        return fail(error, ERROR_INVALID_REQUEST, "a passphrase needs %d characters at least", LEAST_PASSPHRASE);
    return prompt_ask(approving->terminal, "The same passphrase again: ", true, cancel, &again, error) &&
           (slice_equals(reply_slice(passphrase), reply_slice(&again)) ||
            fail(error, ERROR_INVALID_REQUEST, "the passphrases differ; no key was made"));
}

/* A file that the user has named is never replaced: it may be another supervisor's key. */
static bool store_key(const struct approving *approving, struct error *error)
{
    const char *path = approving->key_path.data;
    if (strcmp(path, "-") == 0)
        return terminal_print(&approving->sealed, error);
    SCOPED_FD int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | (approving->key ? O_EXCL : O_TRUNC), 0600);
    return (file >= 0 && file_write_all(file, buffer_slice(&approving->sealed)) && fsync(file) == 0) ||
           fail_errno(error, ERROR_INVALID_REQUEST, "cannot write the key to %s", path);
}

static bool enrol(struct approving *approving, struct error *error)
{
    SCOPED_REPLY struct reply passphrase;
    struct public_key key;
    if (!find_key(approving, &key, error))
        return false;
    if (key.hex[0] && !approving->replace) {
        fail(error, ERROR_CONFLICT, "an approver's key is already enrolled");
        return with_hint(error, "if it or its passphrase is lost, add --replace");
    }
    if (!choose_passphrase(approving, &passphrase, error) ||
        !approver_make(reply_slice(&passphrase), &approving->sealed, &key, error) || !store_key(approving, error) ||
        !approver_enrol(approving->ledger, &key, error))
        return false;
    terminal_say("enrolled the key %s\nits sealed secret half was written to %s", key.hex,
                 strcmp(approving->key_path.data, "-") == 0 ? "standard output" : approving->key_path.data);
    return true;
}

static bool read_key(struct approving *approving, struct error *error)
{
    struct public_key enrolled;
    if (!find_key(approving, &enrolled, error))
        return false;
    if (!enrolled.hex[0]) {
        fail(error, ERROR_INVALID_REQUEST, "no approver's key is enrolled");
        return with_hint(error, "make one with cloche approve --init, or approve with a passkey: see cloche console");
    }
    return command_line_read_text(approving->line, approving->key_path.data, MEGABYTE, &approving->sealed, error) ||
           with_hint(error, "say where the approver's key is with --key");
}

static bool sign(struct approving *approving, const struct approval_request *approval, struct slice passphrase,
                 struct error *error)
{
    uint8_t secret_key[SECRET_KEY_SIZE];
    bool is_signed = approver_unlock(buffer_slice(&approving->sealed), passphrase, secret_key, error) &&
                     approval_decide(approving->ledger, approval, secret_key, error);
    explicit_bzero(secret_key, sizeof secret_key);
    return is_signed;
}

static bool report(const struct approving *approving, const struct approval_request *approval, const char *state,
                   struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    buffer_format(&out, approving->json ? "{\"state\":\"%s\",\"id\":\"%s\"}\n" : "%s %s\n", state, approval->id);
    return terminal_print(&out, error);
}

static bool ask_person(struct approving *approving, const struct approval_request *approval, struct error *error)
{
    SCOPED_BUFFER struct buffer view = {0};
    SCOPED_REPLY struct reply reply;
    int cancel = approving->line->cancel;
    if (!approval_view_write(&view, approving->ledger, approval, error))
        return false;
    if (view.failed || !file_write_all(approving->terminal, buffer_slice(&view)))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot show it on the terminal");
    if (!prompt_ask(approving->terminal, "\nPassphrase to approve this once (or n to deny, Enter to skip): ", true,
                    cancel, &reply, error))
        return false;
    struct slice answer = reply_slice(&reply);
    if (answer.length == 0)
        return report(approving, approval, "skipped", error);
    if (slice_is_any_case(answer, "n") || slice_is_any_case(answer, "no") || slice_is_any_case(answer, "deny"))
        return approval_decide(approving->ledger, approval, NULL, error) &&
               report(approving, approval, "denied", error);
    return sign(approving, approval, answer, error) && report(approving, approval, "approved", error);
}

static bool decide(struct approving *approving, struct slice id, struct error *error)
{
    __attribute__((cleanup(approval_request_free))) struct approval_request approval = {0};
    if (!approval_find(approving->ledger, NULL, id, &approval, error))
        return false;
    if (approving->deny)
        return approval_decide(approving->ledger, &approval, NULL, error) &&
               report(approving, &approval, "denied", error);
    if (strcmp(approval.state, "pending") == 0)
        return ask_person(approving, &approval, error);
    return !approving->line->operand ||
           fail(error, ERROR_CONFLICT, "%.12s is no longer waiting: it is %s", approval.id, approval.state);
}

static bool list(const struct approving *approving, struct slice ids, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    buffer_append_text(&out, approving->json ? "[" : "");
    while (ids.length) {
        __attribute__((cleanup(approval_request_free))) struct approval_request approval = {0};
        if (!approval_find(approving->ledger, NULL, slice_split(&ids, ' '), &approval, error))
            return false;
        approval_view_list(&out, &approval, approving->json);
    }
    buffer_append_text(&out, approving->json ? "]\n" : "");
    return terminal_print(&out, error);
}

static bool work_through(struct approving *approving, struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    const char *start = approving->line->operand;
    if (approving->deny && !start)
        return fail(error, ERROR_INVALID_REQUEST, "--deny needs an id, from cloche approve --list");
    if (!approval_list(approving->ledger, start, &ids, error))
        return false;
    size_t count = text_count(buffer_slice(&ids), ' ');
    if (start && count != 1) {
        fail(error, ERROR_NOT_FOUND, "%s has an id that starts with %s", count ? "more than one request" : "nothing",
             start);
        return with_hint(error, "see what waits with cloche approve --list");
    }
    if (count == 0 && !approving->json)
        terminal_say("nothing is waiting");
    if (count == 0 || approving->list || (approving->json && !start))
        return list(approving, buffer_slice(&ids), error);
    if (!approving->deny && !read_key(approving, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); rest.length;)
        if (!decide(approving, slice_split(&rest, ' '), error))
            return false;
    return true;
}

int approve_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct approving approving = {supervisor->ledger, .terminal = -1};
    const struct option options[] = {
        {"--list", NULL, "only list what waits", &approving.list},
        {"--deny", NULL, "deny the one that is named, which needs no key", &approving.deny},
        {"--init", NULL, "make the approver's key, and enrol it", &approving.init},
        {"--replace", NULL, "with --init: retire the key that is enrolled", &approving.replace},
        {"--key", "FILE", "the sealed key; - for standard input or output (approver.key in the state)", &approving.key},
        {"--json", NULL, "print JSON; with no id, only list", &approving.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"approve", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    approving.line = &line;
    bool done = parsed && (approving.init ? enrol : work_through)(&approving, &error);
    buffer_free(&approving.key_path);
    buffer_free(&approving.sealed);
    close_fd(&approving.terminal);
    return done ? 0 : terminal_fail(&error);
}
