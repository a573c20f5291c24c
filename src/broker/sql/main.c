/* cloche-sql DATABASE: answers one SELECT.
 *
 * It opens the database read-only and starts reading, so that SQLite has every file it will need, then confines
 * itself, and only then sees the query. */
#include <sqlite3.h>

#include "confine/confine.h"
#include "confine/helper.h"
#include "model/value.h"

#define MAX_ROWS 10000
#define MAX_MEMORY (128 * MEGABYTE)

static int authorize(void *refused, int action, const char *first, const char *second, const char *database,
                     const char *trigger)
{
    (void)first, (void)database, (void)trigger;
    bool is_reading = action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_RECURSIVE ||
                      (action == SQLITE_FUNCTION && strcasecmp(second, "load_extension") != 0 &&
                       strcasecmp(second, "fts3_tokenizer") != 0);
    *(bool *)refused |= !is_reading;
    return is_reading ? SQLITE_OK : SQLITE_DENY;
}

static bool set_up(const char *path, sqlite3 **database, unsigned *isolation, struct error *error)
{
    /* A table function is entered in the schema when first used, which the authorizer would take for a write. */
    static const char opening[] =
        "PRAGMA temp_store = MEMORY; PRAGMA query_only = ON; PRAGMA trusted_schema = OFF; BEGIN;"
        "SELECT count(*) FROM sqlite_schema; SELECT * FROM json_each('[]'), json_tree('[]');";
    bool has_landlock = false;
    if (!confine_tie_to(HELPER_LIFELINE_FD, error))
        return false;
    /* The limit holds only while memory is counted, which a build of SQLite may have turned off. */
    if (sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 1) || sqlite3_hard_heap_limit64(MAX_MEMORY) < 0)
        return fail(error, ERROR_UNAVAILABLE, "cannot limit SQLite's memory");
    if (sqlite3_open_v2(path, database, SQLITE_OPEN_READONLY, NULL) || sqlite3_busy_timeout(*database, 3000) ||
        sqlite3_db_config(*database, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL) ||
        sqlite3_exec(*database, opening, NULL, NULL, NULL))
        return fail(error, ERROR_UNAVAILABLE, "cannot read the database: %s", sqlite3_errmsg(*database));
    sqlite3_limit(*database, SQLITE_LIMIT_LENGTH, MAX_VALUE_SIZE);
    sqlite3_limit(*database, SQLITE_LIMIT_ATTACHED, 0);
    if (!confine_privileges(error) || !confine_paths(NULL, &has_landlock, error) ||
        !confine_system_calls(CONFINE_QUERY, -1, error))
        return false;
    *isolation = ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    return true;
}

static int bind_value(sqlite3_stmt *statement, int index, yyjson_val *value)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    struct slice word = json_word(value);
    char *end = NULL;
    if (yyjson_is_raw(value)) {
        errno = 0;
        int64_t whole = strtoll(word.data, &end, 10);
        return end == word.data + word.length && errno == 0
                   ? sqlite3_bind_int64(statement, index, whole)
                   : sqlite3_bind_double(statement, index, strtod(word.data, NULL));
    }
    if (yyjson_is_bool(value) || yyjson_is_null(value))
        return yyjson_is_null(value) ? SQLITE_OK : sqlite3_bind_int(statement, index, yyjson_is_true(value));
    if (yyjson_is_obj(value) && value_read_bytes(value, &bytes))
        return sqlite3_bind_blob(statement, index, buffer_text(&bytes), (int)bytes.length, SQLITE_TRANSIENT);
    /* A date or a decimal is bound as its text. */
    value = yyjson_obj_get(value, "$cloche") ? yyjson_obj_get(value, "value") : value;
    return yyjson_is_str(value)
               ? sqlite3_bind_text(statement, index, yyjson_get_str(value), (int)yyjson_get_len(value), SQLITE_STATIC)
               : SQLITE_MISMATCH;
}

static bool bind_all(sqlite3_stmt *statement, yyjson_val *params, struct error *error)
{
    int count = sqlite3_bind_parameter_count(statement);
    if (!yyjson_is_obj(params) && (size_t)count != yyjson_arr_size(params))
        return fail(error, ERROR_TASK, "the query has %d parameters, but params has %zu", count,
                    yyjson_arr_size(params));
    yyjson_arr_iter items = yyjson_arr_iter_with(params);
    for (int index = 1; index <= count; index++) {
        const char *name = sqlite3_bind_parameter_name(statement, index);
        yyjson_val *value =
            yyjson_is_obj(params) && name ? yyjson_obj_get(params, name + 1) : yyjson_arr_iter_next(&items);
        if (bind_value(statement, index, value) != SQLITE_OK)
            return fail(error, ERROR_TASK, "parameter %d is missing, or is not a number, text, bytes or null", index);
    }
    return true;
}

static void write_column(struct buffer *out, sqlite3_stmt *statement, int column)
{
    int type = sqlite3_column_type(statement, column);
    if (type == SQLITE_FLOAT) {
        value_write_float(out, sqlite3_column_double(statement, column));
        return;
    }
    /* As a blob, text would be in the database's own encoding, and asking for its size would then free it. */
    struct slice bytes = {type == SQLITE_BLOB ? sqlite3_column_blob(statement, column)
                                              : (const void *)sqlite3_column_text(statement, column)};
    if (!bytes.data && sqlite3_errcode(sqlite3_db_handle(statement)) == SQLITE_NOMEM) {
        out->failed = true;
        return;
    }
    bytes.length = (size_t)sqlite3_column_bytes(statement, column);
    if (type == SQLITE_TEXT)
        json_write_string(out, bytes);
    else if (type == SQLITE_BLOB)
        value_write_tagged_bytes(out, bytes);
    else
        buffer_append(out, type == SQLITE_NULL ? slice_of("null") : bytes);
}

static bool write_rows(sqlite3_stmt *statement, struct buffer *out, struct error *error)
{
    int columns = sqlite3_column_count(statement);
    for (int i = 0; i < columns; i++)
        for (int j = 0; j < i; j++)
            if (slice_is(slice_of(sqlite3_column_name(statement, i)), sqlite3_column_name(statement, j)))
                return fail(error, ERROR_TASK, "two columns are named %s: rename one with AS",
                            sqlite3_column_name(statement, i));
    int status = SQLITE_ROW;
    buffer_append_byte(out, '[');
    for (int rows = 0; (status = sqlite3_step(statement)) == SQLITE_ROW; rows++) {
        json_next(out, NULL);
        buffer_append_byte(out, '{');
        for (int column = 0; column < columns && out->length < MAX_VALUE_SIZE; column++) {
            json_next(out, sqlite3_column_name(statement, column));
            write_column(out, statement, column);
        }
        buffer_append_byte(out, '}');
        if (rows == MAX_ROWS || out->length >= MAX_VALUE_SIZE || out->failed)
            return fail(error, ERROR_TASK, "the result is over the limit of %d rows or 16 MB: add a LIMIT", MAX_ROWS);
    }
    buffer_append_byte(out, ']');
    return status == SQLITE_DONE || fail(error, ERROR_TASK, "%s", sqlite3_errmsg(sqlite3_db_handle(statement)));
}

static bool query(sqlite3 *database, yyjson_val *arguments, struct buffer *out, struct error *error)
{
    static bool refused;
    struct slice text = json_member(arguments, "query");
    yyjson_val *params = yyjson_obj_get(arguments, "params");
    if (yyjson_obj_size(arguments) != 1U + (params != NULL) || text.length == 0 || slice_has(text, '\0'))
        return fail(error, ERROR_TASK, "it takes query, which is text, and optionally params");
    sqlite3_stmt *statement = NULL;
    sqlite3_stmt *second = NULL;
    const char *rest = NULL;
    sqlite3_set_authorizer(database, authorize, &refused);
    int status = sqlite3_prepare_v2(database, text.data, -1, &statement, &rest);
    if (status != SQLITE_OK && !refused)
        return fail(error, ERROR_TASK, "%s", sqlite3_errmsg(database));
    if (refused || !statement || !sqlite3_stmt_readonly(statement) || sqlite3_stmt_isexplain(statement) ||
        sqlite3_column_count(statement) == 0 || sqlite3_prepare_v2(database, rest, -1, &second, NULL) != SQLITE_OK ||
        second)
        return fail(error, ERROR_DENIED, "only one SELECT is allowed");
    return bind_all(statement, params, error) && write_rows(statement, out, error);
}

int main(int argc, char **argv)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct error error = {0};
    sqlite3 *database = NULL;
    unsigned isolation = 0;
    struct frame frame;
    bool ready = argc == 2 && set_up(argv[1], &database, &isolation, &error);
    if (!helper_announce(&channel, isolation, &error) || !ready ||
        channel_receive(&channel, WAIT_FOREVER, &frame) != WAIT_READY)
        _exit(1);
    struct buffer rows = {0};
    yyjson_doc *arguments = json_parse(frame.rest, "the arguments", &error);
    if (arguments && query(database, yyjson_doc_get_root(arguments), &rows, &error))
        frame_put_raw(&channel.out, FRAME_ROWS, buffer_slice(&rows));
    else
        frame_put_raw(&channel.out, error.type == ERROR_DENIED ? FRAME_QUERY_DENIED : FRAME_QUERY_FAILED,
                      slice_of(error.message));
    _exit(!channel_flush(&channel));
}
