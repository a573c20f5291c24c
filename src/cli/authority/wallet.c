#include "authority/wallet.h"

#include <sqlite3.h>

#include "authority/run_entry.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "supervisor/policy_file.h"

static const char usage[] = "Usage: cloche wallet [FLAGS] [NAME]\n\n"
                            "Shows what each wallet has spent in the last 24 hours, and what is left under the cap of\n"
                            "its latest payment or token. With a name, it also lists that wallet's payments.\n";

static const char examples[] = "  cloche wallet\n"
                               "  cloche wallet default --json\n"
                               "  cloche wallet --policy policy.toml\n";

/* The name, currency and cap of each wallet, as they were last seen. */
#define WALLETS                                                                                                        \
    "SELECT name, currency, cap, max(at) FROM (SELECT wallet AS name, currency, daily_cap AS cap, at FROM payments"    \
    " WHERE serial IN (SELECT max(serial) FROM payments GROUP BY wallet) UNION ALL"                                    \
    " SELECT coalesce(policy ->> '$.wallet.name', 'default'), coalesce(policy ->> '$.wallet.currency', 'USD'),"        \
    " daily_cap, created_at FROM tokens WHERE line = id || '/' AND state = 'active' AND policy ->> '$.wallet' NOT "    \
    "NULL)"                                                                                                            \
    " AS known WHERE name = coalesce(?1, name) AND NOT EXISTS (SELECT 1 FROM payments WHERE wallet = known.name AND"   \
    " at > ?2 AND state <> 'released' AND currency <> known.currency) GROUP BY name ORDER BY name"

struct view {
    struct ledger *ledger;
    bool as_json;
    bool in_full;
    struct buffer out;
};

static void write_payment(struct view *view, sqlite3_stmt *row)
{
    struct buffer *out = &view->out;
    if (!view->as_json) {
        buffer_append_text(out, "  ");
        terminal_append_time(out, row_number(row, 0));
        buffer_format(out, "  %12s  %-8s  run %.12s  %s ", money_show(row_number(row, 1)).text, row_text(row, 2).data,
                      row_text(row, 3).data, row_text(row, 4).data);
        terminal_append_line(out, row_text(row, 5));
        buffer_append_byte(out, '\n');
        return;
    }
    json_next(out, NULL);
    buffer_append_text(out, "{\"at\":");
    ledger_write_time(out, row_number(row, 0));
    money_write(out, "amount", row_number(row, 1));
    for (int column = 2; column <= 5; column++)
        json_put_text(out, sqlite3_column_name(row, column), row_text(row, column));
    buffer_append_byte(out, '}');
}

static bool write_wallet(struct view *view, const struct wallet *wallet, struct error *error)
{
    struct buffer *out = &view->out;
    struct balance balance;
    if (!wallet_balance(view->ledger, wallet, NULL, &balance, error))
        return false;
    uint64_t unsure = ledger_number(
        view->ledger,
        "SELECT sum(amount) FROM payments WHERE wallet = ? AND at > ? AND state <> 'released' AND state <> 'paid'",
        CELLS(SLICE(wallet->name), NUMBER(wallet_day_start())));
    if (view->as_json) {
        json_next(out, NULL);
        buffer_append_byte(out, '{');
        json_put_text(out, "name", wallet->name);
        json_put_text(out, "currency", wallet->currency);
        money_write(out, "daily_cap", wallet->daily_cap);
        money_write(out, "spent", balance.spent);
        money_write(out, "unconfirmed", unsure);
        money_write(out, "left", balance.left);
        buffer_append_text(out, view->in_full ? ",\"payments\":[" : "");
    } else {
        buffer_format(out, "%s: %s %s spent in the last 24 hours", wallet->name.data, money_show(balance.spent).text,
                      wallet->currency.data);
        if (unsure)
            buffer_format(out, " (%s of it reserved, with its outcome unknown)", money_show(unsure).text);
        if (balance.left == NO_CAP)
            buffer_append_text(out, "; no daily cap\n");
        else
            buffer_format(out, "; %s left of %s\n", money_show(balance.left).text, money_show(wallet->daily_cap).text);
    }
    for (sqlite3_stmt *row = view->in_full ? ledger_row(view->ledger,
                                                        "SELECT at, amount, state, run_id, tool, merchant FROM payments"
                                                        " WHERE wallet = ? AND at > ? ORDER BY serial",
                                                        CELLS(SLICE(wallet->name), NUMBER(wallet_day_start())))
                                           : NULL;
         row; row = ledger_next(view->ledger, row))
        write_payment(view, row);
    buffer_append_text(out, !view->as_json ? "" : view->in_full ? "]}" : "}");
    return true;
}

static bool write_wallets(struct view *view, const char *name, struct error *error)
{
    sqlite3_stmt *row = ledger_row(view->ledger, WALLETS, CELLS(TEXT(name), NUMBER(wallet_day_start())));
    if (!row && name)
        return fail(error, ERROR_NOT_FOUND, "no wallet named %s has paid, or is in a token's policy", name);
    for (; row; row = ledger_next(view->ledger, row))
        if (!write_wallet(view, &(struct wallet){row_text(row, 0), row_text(row, 1), .daily_cap = row_number(row, 2)},
                          error))
            return false;
    return true;
}

static bool show(struct view *view, const struct wallet *wallet, const char *name, struct error *error)
{
    if (!run_entry_tidy(view->ledger, error) || !ledger_begin(view->ledger, LEDGER_READ, error))
        return false;
    buffer_append_text(&view->out, view->as_json ? "[" : "");
    if (!ledger_end(view->ledger, wallet ? write_wallet(view, wallet, error) : write_wallets(view, name, error), error))
        return false;
    buffer_append_text(&view->out, view->as_json ? "]\n" : "");
    if (view->out.length == 0)
        terminal_say("no wallet has been used yet");
    return terminal_print(&view->out, error);
}

int wallet_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *path = NULL;
    const char *allow_weaker = NULL;
    const struct option options[] = {
        {"--policy", "FILE", "show this policy's wallet, under its cap", &path},
        {"--allow-weaker", NULL, "read the policy even where Landlock is missing", &allow_weaker},
        {"--json", NULL, "print JSON", &as_json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"wallet", options, cancel,
                                                                            .takes_no_request = true};
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    struct view view = {supervisor->ledger, as_json, line.operand};
    bool done =
        parsed &&
        (!path || (policy_load_ceiling(&policy, path, allow_weaker, supervisor->folder, &error) &&
                   (policy.wallet.name.length || fail(&error, ERROR_INVALID_REQUEST, "%s has no [wallet]", path)))) &&
        show(&view, path ? &policy.wallet : NULL, line.operand, &error);
    buffer_free(&view.out);
    return done ? 0 : terminal_fail(&error);
}
