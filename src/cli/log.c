#include <sqlite3.h>
#include <time.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "ledger/store.h"
#include "model/units.h"

#define MAX_DEPTH 16

static const char usage[] = "Usage: cloche log [FLAGS] [RUN_ID]\n\n"
                            "Lists the latest runs, newest first. With a run's id, or the start of one, it shows that\n"
                            "run with its tasks, host calls and refusals.\n";

static const char examples[] = "  cloche log --limit 5\n"
                               "  cloche log 3f9a1c --json\n";

enum column {
    STARTED,
    DURATION,
    CPU,
    RAM,
    FUEL,
    RETRIES,
    RUN_ID,
    PARENT_ID,
    TASK_NAME,
    SOURCE,
    LANGUAGE,
    ENGINE,
    ERROR_TYPE,
    MESSAGE,
    HOST_REQUESTS,
    DENIALS,
};

struct view {
    sqlite3 *database;
    bool as_json;
    bool in_full;
    struct buffer out;
};

static void write_time(struct buffer *out, sqlite3_stmt *row)
{
    char text[40] = "";
    struct tm parts;
    time_t seconds = (time_t)(row_number(row, STARTED) / 1000);
    if (gmtime_r(&seconds, &parts))
        strftime(text, sizeof text, "\"%FT%TZ\"", &parts);
    buffer_append_text(out, text);
}

/* The calls are stored as a list's items. */
static yyjson_doc *calls_at(sqlite3_stmt *row, int column)
{
    SCOPED_BUFFER struct buffer list = {0};
    struct error error;
    buffer_format(&list, "[%.*s]", (int)row_text(row, column).length, row_text(row, column).data);
    return json_parse(buffer_slice(&list), "the log", &error);
}

static void write_json(struct buffer *out, sqlite3_stmt *row)
{
    json_next(out, NULL);
    buffer_append_text(out, "{\"started\":");
    write_time(out, row);
    buffer_append_text(out, row_text(row, ERROR_TYPE).length ? ",\"success\":false" : ",\"success\":true");
    for (int column = DURATION; column <= DENIALS; column++) {
        SCOPED_JSON yyjson_doc *calls = column >= HOST_REQUESTS ? calls_at(row, column) : NULL;
        json_next(out, column == DURATION ? "duration_ms"
                       : column == CPU    ? "cpu_ms"
                                          : sqlite3_column_name(row, column));
        if (column <= CPU)
            json_write_milliseconds(out, row_number(row, column));
        else if (column >= HOST_REQUESTS)
            json_write_value(out, yyjson_doc_get_root(calls));
        else if (sqlite3_column_type(row, column) == SQLITE_INTEGER)
            buffer_append_number(out, row_number(row, column));
        else
            json_write_string_or_null(out, row_text(row, column));
    }
}

static void write_calls(struct buffer *out, sqlite3_stmt *row, int column, int indent)
{
    static const char *const keys[] = {"kind", "method", "name", "url", "status", "error", "message"};
    SCOPED_JSON yyjson_doc *calls = calls_at(row, column);
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_doc_get_root(calls));
    for (yyjson_val *call = NULL; (call = yyjson_arr_iter_next(&items));) {
        buffer_format(out, "%*s%s", indent, "", column == DENIALS ? "refused:" : "called:");
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            struct slice word = json_word(yyjson_obj_get(call, keys[i]));
            buffer_append_text(out, word.length ? " " : "");
            terminal_append_line(out, word);
        }
        buffer_append_byte(out, '\n');
    }
}

static void write_text(struct view *view, sqlite3_stmt *row, int depth)
{
    struct buffer *out = &view->out;
    struct slice outcome = row_text(row, ERROR_TYPE).length ? row_text(row, ERROR_TYPE) : slice_of("success");
    buffer_format(out, "%*s%.*s  ", 4 * depth, "", SHOWN(slice_first(row_text(row, RUN_ID), 12)));
    terminal_append_time(out, row_number(row, STARTED));
    buffer_format(out, "  %-15.*s %9.1f ms  ", SHOWN(outcome), (double)row_number(row, DURATION) / (double)MILLISECOND);
    struct slice name = row_text(row, row_text(row, PARENT_ID).length ? TASK_NAME : SOURCE);
    terminal_append_line(out, name);
    buffer_append_text(out, name.length && row_text(row, MESSAGE).length ? ": " : "");
    terminal_append_line(out, utf8_trim_end(slice_first(row_text(row, MESSAGE), view->in_full ? SIZE_MAX : 60)));
    buffer_append_byte(out, '\n');
    if (!view->in_full)
        return;
    buffer_format(out, "%*scpu %.1f ms, memory %s, fuel %.*s, retries %.*s\n", 4 * depth + 2, "",
                  (double)row_number(row, CPU) / (double)MILLISECOND, units_show_size(row_number(row, RAM)).text,
                  SHOWN(row_text(row, FUEL).length ? row_text(row, FUEL) : slice_of("unknown")),
                  SHOWN(row_text(row, RETRIES)));
    write_calls(out, row, HOST_REQUESTS, 4 * depth + 2);
    write_calls(out, row, DENIALS, 4 * depth + 2);
}

/* Writes the rows that `filter` selects, where ?1 is `word`, and counts them. */
static int write_rows(struct view *view, const char *filter, struct slice word, int depth)
{
    SCOPED_BUFFER struct buffer query = {0};
    sqlite3_stmt *row = NULL;
    buffer_format(&query, "SELECT " STORE_COLUMNS " FROM runs WHERE %s", filter);
    sqlite3_prepare_v2(view->database, buffer_text(&query), -1, &row, NULL);
    sqlite3_bind_text(row, 1, word.data, (int)word.length, SQLITE_TRANSIENT);
    int count = 0;
    int status = SQLITE_ROW;
    for (; (status = sqlite3_step(row)) == SQLITE_ROW; count++) {
        if (view->as_json)
            write_json(&view->out, row);
        else
            write_text(view, row, depth);
        buffer_append_text(&view->out, view->as_json && view->in_full ? ",\"tasks\":[" : "");
        if (view->in_full && depth < MAX_DEPTH)
            write_rows(view, "parent_id = ?1 ORDER BY started_ms, serial", row_text(row, RUN_ID), depth + 1);
        buffer_append_text(&view->out, !view->as_json ? "" : view->in_full ? "]}" : "}");
    }
    view->out.failed |= status != SQLITE_DONE;
    sqlite3_finalize(row);
    return count;
}

static bool write_log(struct view *view, const char *id, const char *limit, struct error *error)
{
    uint64_t count = 0;
    if (!units_parse_count(slice_of(limit), &count))
        return fail(error, ERROR_INVALID_REQUEST, "--limit must be a whole number, not %s", limit);
    buffer_append_text(&view->out, view->as_json && !id ? "[" : "");
    int found = id ? write_rows(view, "substr(run_id, 1, length(?1)) = ?1 LIMIT 2", slice_of(id), 0)
                   : write_rows(view, "parent_id IS NULL ORDER BY serial DESC LIMIT ?1", slice_of(limit), 0);
    buffer_append_text(&view->out, !view->as_json ? "" : id ? "\n" : "]\n");
    if (view->out.failed)
        return fail(error, ERROR_UNAVAILABLE, "cannot read the run log: %s", sqlite3_errmsg(view->database));
    if (id && found != 1) {
        fail(error, ERROR_INVALID_REQUEST, "%s run in the log has an id that starts with %s",
             found ? "more than one" : "no", id);
        return with_hint(error, "see the ids with cloche log");
    }
    if (!found && !view->as_json)
        terminal_say("no runs yet");
    return terminal_print(&view->out, error);
}

int log_verb(struct supervisor *supervisor, char **words, int cancel)
{
    (void)supervisor;
    const char *as_json = NULL;
    const char *limit = "20";
    const struct option options[] = {
        {"--json", NULL, "print JSON", &as_json},
        {"--limit", "N", "how many runs to list (20)", &limit},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"log", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    __attribute__((cleanup(store_close))) struct store store = {.database.lock = -1};
    if (!parsed || !store_open(&store, &error))
        return terminal_fail(&error);
    struct view view = {store.database.connection, as_json, line.operand};
    bool done = write_log(&view, line.operand, limit, &error);
    buffer_free(&view.out);
    return done ? 0 : terminal_fail(&error);
}
