#include <inttypes.h>
#include <sqlite3.h>
#include <stdio.h>

#include "authority/sign_in.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "model/request/hosts.h"
#include "model/units.h"

static const char usage[] = "Usage: cloche console [FLAGS]\n\n"
                            "Prints a link that signs in to the console of cloche serve, once, within 10 minutes.\n"
                            "Whoever opens it can enrol a passkey, which then signs in and approves.\n";

static const char examples[] = "  cloche console\n"
                               "  sudo -u cloche cloche console --url https://cloche.example.com\n"
                               "  cloche console --remove 3f9a1c\n";

struct console_flags {
    const char *url;
    const char *list;
    const char *remove;
    const char *sign_out;
    const char *json;
};

static bool fail_url(const char *url, const char *fault, struct error *error)
{
    fail(error, ERROR_INVALID_REQUEST, "--url %s, not %s", fault, url);
    return with_hint(error, "write it as http://localhost:7420, or as https://NAME for a proxy with TLS");
}

/* Writes the origin as a browser will, and leaves in `path` any prefix that a proxy adds. */
static bool read_url(const char *url, struct buffer *origin, struct slice *path, struct error *error)
{
    bool is_secure = slice_starts(slice_of(url), "https://");
    if (!is_secure && !slice_starts(slice_of(url), "http://"))
        return fail_url(url, "must start with http:// or https://", error);
    *path = slice_after(slice_of(url), strlen(is_secure ? "https://" : "http://"));
    struct slice port = slice_split(path, '/');
    struct slice host = slice_split(&port, ':');
    struct slice ending = slice_after_last(host, '.');
    uint64_t usual = is_secure ? 443 : 80;
    uint64_t number = usual;
    if (!text_is_made_of(host, ".-_") || host.length > MAX_HOST_LENGTH || !ending.length || is_digit(ending.data[0]))
        return fail_url(url, "must name its host, since a passkey cannot belong to an address", error);
    if (!is_secure && !slice_is_any_case(ending, "localhost"))
        return fail_url(url, "must be https, since browsers offer passkeys over http only on localhost", error);
    if (port.length && (!units_parse_count(port, &number) || number == 0 || number > UINT16_MAX))
        return fail_url(url, "must have a port from 1 to 65535", error);
    if (path->length && !text_is_made_of(*path, "./-_~"))
        return fail_url(url, "may have only a plain path after its host", error);
    buffer_append_text(origin, is_secure ? "https://" : "http://");
    for (size_t i = 0; i < host.length; i++)
        buffer_append_byte(origin,
                           (char)(host.data[i] >= 'A' && host.data[i] <= 'Z' ? host.data[i] | ' ' : host.data[i]));
    if (number != usual)
        buffer_format(origin, ":%" PRIu64, number);
    path->length -= slice_ends(*path, "/");
    if (slice_is(slice_after_last(*path, '/'), "console"))
        path->length -= smaller(path->length, strlen("/console"));
    return !origin->failed || fail_no_memory(error);
}

static bool make_link(struct ledger *ledger, const struct console_flags *flags, struct buffer *out, struct error *error)
{
    SCOPED_BUFFER struct buffer origin = {0};
    struct slice path;
    struct sign_in link;
    if (!read_url(flags->url ? flags->url : "http://localhost:7420", &origin, &path, error) ||
        !sign_in_make_link(ledger, origin.data, &link, error))
        return false;
    buffer_format(out, "%s%s%s%.*s/console/#link=%s", flags->json ? "{\"link\":\"" : "", origin.data,
                  path.length ? "/" : "", (int)path.length, path.data, link.secret);
    if (flags->json) {
        buffer_append_text(out, "\",\"expires_at\":");
        ledger_write_time(out, link.expires_at);
    } else {
        terminal_say("Open this within 10 minutes, while cloche serve runs. It works once; give it to no agent.");
    }
    buffer_append_text(out, flags->json ? "}\n" : "\n");
    return true;
}

static void write_passkey(struct buffer *out, sqlite3_stmt *row, bool as_json)
{
    if (!as_json) {
        buffer_format(out, "%s  %s  enrolled ", row_text(row, 0).data, row_text(row, 1).data);
        terminal_append_time(out, row_number(row, 4));
        buffer_append_text(out, row_text(row, 2).length ? "  " : "");
        terminal_append_line(out, row_text(row, 2));
        buffer_append_byte(out, '\n');
        return;
    }
    json_next(out, NULL);
    buffer_append_byte(out, '{');
    for (int column = 0; column <= 3; column++)
        json_put_text(out, sqlite3_column_name(row, column), row_text(row, column));
    for (int column = 4; column <= 5; column++) {
        json_next(out, sqlite3_column_name(row, column));
        if (row_number(row, column))
            ledger_write_time(out, row_number(row, column));
        else
            buffer_append_text(out, "null");
    }
    buffer_append_byte(out, '}');
}

static bool list(struct ledger *ledger, const struct console_flags *flags, struct buffer *out, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    buffer_append_text(out, flags->json ? "[" : "");
    for (sqlite3_stmt *row = ledger_row(ledger,
                                        "SELECT id, origin, name, public_key, enrolled_at, used_at FROM passkeys"
                                        " WHERE retired_at IS NULL ORDER BY rowid",
                                        NULL);
         row; row = ledger_next(ledger, row))
        write_passkey(out, row, flags->json);
    buffer_append_text(out, flags->json ? "]\n" : "");
    if (!ledger_end(ledger, true, error))
        return false;
    if (out->length == 0)
        terminal_say("no passkey is enrolled");
    return true;
}

static bool remove_passkey(struct ledger *ledger, const struct console_flags *flags, struct buffer *out,
                           struct error *error)
{
    char id[PASSKEY_ID_LENGTH + 1];
    if (!passkey_remove(ledger, flags->remove, id, error))
        return false;
    buffer_format(out, flags->json ? "{\"removed\":\"%s\"}\n" : "removed %s, with its sessions and unused approvals\n",
                  id);
    return true;
}

static bool sign_out(struct ledger *ledger, const struct console_flags *flags, struct buffer *out, struct error *error)
{
    uint64_t count = 0;
    if (!sign_in_end(ledger, NULL, &count, error))
        return false;
    buffer_format(out, flags->json ? "{\"ended\":%" PRIu64 "}\n" : "sessions and links ended: %" PRIu64 "\n", count);
    return true;
}

int console_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct console_flags flags = {0};
    const struct option options[] = {
        {"--url", "URL", "the server, as the browser reaches it (http://localhost:7420)", &flags.url},
        {"--list", NULL, "list the passkeys", &flags.list},
        {"--remove", "ID", "remove a passkey, with its sessions and unused approvals", &flags.remove},
        {"--sign-out", NULL, "end every session and link", &flags.sign_out},
        {"--json", NULL, "print JSON", &flags.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"console", options, cancel,
                                                                            .takes_no_request = true};
    SCOPED_BUFFER struct buffer out = {0};
    struct error error = {0};
    bool is_sound = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    if (is_sound && line.operand)
        is_sound =
            fail(&error, ERROR_INVALID_REQUEST, "console takes only flags: --url, --list, --remove or --sign-out");
    if (is_sound && !!flags.url + !!flags.list + !!flags.remove + !!flags.sign_out > 1)
        is_sound = fail(&error, ERROR_INVALID_REQUEST, "give only one of --url, --list, --remove and --sign-out");
    typeof(list) *act = flags.list ? list : flags.remove ? remove_passkey : flags.sign_out ? sign_out : make_link;
    return is_sound && act(supervisor->ledger, &flags, &out, &error) && terminal_print(&out, &error)
               ? 0
               : terminal_fail(&error);
}
