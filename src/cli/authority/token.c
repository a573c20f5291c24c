#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>

#include "authority/radius.h"
#include "authority/run_entry.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "model/units.h"
#include "supervisor/policy_file.h"

static const char usage[] = "Usage: cloche token (create | list | explain | revoke) [FLAGS] [TOKEN | ID]\n\n"
                            "A token carries a copy of a policy, as the ceiling of all that its holder can do through\n"
                            "cloche serve. create prints it once: only its hash is kept. explain says the worst that\n"
                            "it can do. revoke ends it, its descendants, and their runs and sandboxes.\n";

static const char examples[] = "  cloche token create --policy policy.toml --name shopper --expires 7d\n"
                               "  cloche token explain 3f9a1c --days 3\n"
                               "  cloche token revoke 3f9a1c\n";

struct token_flags {
    const char *policy;
    const char *name;
    const char *expires;
    const char *days;
    const char *json;
    const char *allow_weaker;
    const char *operand;
};

static bool create(struct supervisor *supervisor, const struct token_flags *flags, struct buffer *out,
                   struct error *error)
{
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    uint64_t lifetime = 0;
    if (!flags->policy)
        return fail(error, ERROR_INVALID_REQUEST,
                    "token create needs --policy FILE; an empty file grants only computing");
    if (!units_parse_duration(slice_of(flags->expires), &lifetime) || lifetime == 0)
        return fail(error, ERROR_INVALID_REQUEST, "--expires must be a time with its unit, such as 12h or 30d, not %s",
                    flags->expires);
    if (!policy_load_ceiling(&policy, flags->policy, flags->allow_weaker, supervisor->folder, error) ||
        !token_create(supervisor->ledger, &policy, flags->name, lifetime, out, error))
        return false;
    SCOPED_JSON yyjson_doc *made = flags->json ? NULL : json_parse(buffer_slice(out), "the token", error);
    if (made) {
        buffer_clear(out);
        buffer_append(out, json_member(yyjson_doc_get_root(made), "token"));
    }
    buffer_append_byte(out, '\n');
    return true;
}

static void write_row(struct buffer *out, sqlite3_stmt *row, bool as_json)
{
    struct slice line = row_text(row, 1);
    size_t step = TOKEN_ID_LENGTH + 1;
    if (!as_json) {
        buffer_format(out, "%*s%s  %-7s  expires ", (int)(2 * (line.length / step - 1)), "", row_text(row, 0).data,
                      row_text(row, 3).data);
        terminal_append_time(out, row_number(row, 5));
        buffer_append_text(out, "  ");
        terminal_append_line(out, row_text(row, 2).length ? row_text(row, 2) : row_text(row, 6));
        buffer_append_byte(out, '\n');
        return;
    }
    json_next(out, NULL);
    buffer_append_byte(out, '{');
    json_put_text(out, "token_id", row_text(row, 0));
    json_put_text(out, "parent_id", slice_first(slice_last(slice_first(line, line.length - step), step), step - 1));
    json_put_text(out, "name", row_text(row, 2));
    json_put_text(out, "state", row_text(row, 3));
    json_put_text(out, "policy", row_text(row, 6));
    for (int column = 4; column <= 5; column++) {
        json_next(out, sqlite3_column_name(row, column));
        ledger_write_time(out, row_number(row, column));
    }
    buffer_append_byte(out, '}');
}

static bool list(struct supervisor *supervisor, const struct token_flags *flags, struct buffer *out,
                 struct error *error)
{
    struct ledger *ledger = supervisor->ledger;
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    buffer_append_text(out, flags->json ? "[" : "");
    for (sqlite3_stmt *row =
             ledger_row(ledger,
                        "SELECT id, line, name,"
                        " iif(state = 'active' AND expires_at <= ?, 'expired', current_state(state, line)),"
                        " created_at, expires_at, path FROM tokens ORDER BY line",
                        CELLS(NUMBER(ledger_now())));
         row; row = ledger_next(ledger, row))
        write_row(out, row, flags->json);
    buffer_append_text(out, flags->json ? "]\n" : "");
    if (!ledger_end(ledger, true, error))
        return false;
    if (out->length == 0)
        terminal_say("no tokens yet");
    return true;
}

static bool explain(struct supervisor *supervisor, const struct token_flags *flags, struct buffer *out,
                    struct error *error)
{
    __attribute__((cleanup(token_free))) struct token token = {0};
    char id[TOKEN_ID_LENGTH + 1];
    uint64_t days = 0;
    if (flags->days && (!units_parse_count(slice_of(flags->days), &days) || days == 0 || days > 100000))
        return fail(error, ERROR_INVALID_REQUEST, "--days must be a whole number above zero, not %s", flags->days);
    SCOPED_BUFFER struct buffer words = {0};
    if (!token_find(supervisor->ledger, slice_of(flags->operand), id, error) ||
        !token_load(supervisor->ledger, id, &token, error) ||
        !radius_write(supervisor->ledger, &token, days, flags->json, flags->json ? out : &words, error))
        return false;
    for (struct slice rest = buffer_slice(&words); rest.length; buffer_append_byte(out, '\n'))
        terminal_append_line(out, slice_split(&rest, '\n'));
    out->failed |= words.failed;
    return true;
}

static bool revoke_token(struct supervisor *supervisor, const struct token_flags *flags, struct buffer *out,
                         struct error *error)
{
    char id[TOKEN_ID_LENGTH + 1];
    uint64_t count = 0;
    if (!token_find(supervisor->ledger, slice_of(flags->operand), id, error) ||
        !token_revoke(supervisor->ledger, NULL, id, &count, error))
        return false;
    if (flags->json)
        buffer_format(out, "{\"token_id\":\"%s\",\"revoked\":%" PRIu64 "}\n", id, count);
    else if (count)
        buffer_format(out, "revoked %s, and %" PRIu64 " beneath it\n", id, count - 1);
    else
        buffer_format(out, "%s had already ended\n", id);
    return true;
}

static const struct action {
    const char *name;
    bool (*act)(struct supervisor *supervisor, const struct token_flags *flags, struct buffer *out,
                struct error *error);
    bool names_token;
} actions[] = {{"create", create}, {"list", list}, {"explain", explain, true}, {"revoke", revoke_token, true}};

static const struct action *find_action(const char *word, const char *operand, struct error *error)
{
    for (const struct action *action = actions; action < actions + COUNT_OF(actions); action++) {
        if (!slice_is(slice_of(word), action->name))
            continue;
        if (action->names_token == (operand != NULL))
            return action;
        fail(error, ERROR_INVALID_REQUEST, "token %s %s", word,
             operand ? "takes only flags" : "needs a token, or its id");
        return NULL;
    }
    fail(error, ERROR_INVALID_REQUEST, "token needs create, list, explain or revoke after it");
    error_set_hint(error, "try cloche token %.*s", SHOWN(text_nearest(slice_of(word), "list create explain revoke")));
    return NULL;
}

int token_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct token_flags flags = {.expires = "30d"};
    const struct option options[] = {
        {"--policy", "FILE", "for create: the ceiling, in TOML", &flags.policy},
        {"--name", "NAME", "for create: what to call it in lists", &flags.name},
        {"--expires", "TIME", "for create: how long it lasts (30d)", &flags.expires},
        {"--allow-weaker", NULL, "for create: read the policy even where Landlock is missing", &flags.allow_weaker},
        {"--days", "N", "for explain: the days until someone looks (until it expires)", &flags.days},
        {"--json", NULL, "print JSON", &flags.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"token", options, cancel,
                                                                            .takes_no_request = true};
    SCOPED_BUFFER struct buffer out = {0};
    struct error error = {0};
    const char *word = *words && **words != '-' ? *words++ : "";
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    flags.operand = line.operand;
    supervisor->ledger->is_brief = true;
    const struct action *action = parsed ? find_action(word, line.operand, &error) : NULL;
    return action && action->act(supervisor, &flags, &out, &error) && terminal_print(&out, &error)
               ? 0
               : terminal_fail(&error);
}
