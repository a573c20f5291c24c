/* The routes that list, describe, make, move and remove a sandbox's files. entries.py does that, as a call inside it.
 */
#include "server/e2b/reading.h"
#include "server/e2b/routes.h"
#include "server/e2b/session.h"

__asm__(".pushsection .rodata\n"
        "entries_py: .incbin \"" ENTRIES_FILE "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char entries_py[] __attribute__((visibility("hidden")));

static bool put_path(yyjson_val *body, const char *name, struct draft *request, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!read_path(json_member(body, name), &path, error))
        return false;
    draft_text(request, NULL, buffer_slice(&path));
    return true;
}

static bool draft_request(struct exchange *exchange, struct error *error)
{
    static const struct member of_move[] = {{"source", SHAPE_TEXT, true}, {"destination", SHAPE_TEXT, true}, {0}};
    static const struct member of_listing[] = {{"path", SHAPE_TEXT}, {"depth", SHAPE_COUNT}, {0}};
    static const struct member of_others[] = {{"path", SHAPE_TEXT, true}, {0}};
    struct slice method = slice_after_last(exchange->path, '/');
    const struct member *members = slice_is(method, "Move")      ? of_move
                                   : slice_is(method, "ListDir") ? of_listing
                                                                 : of_others;
    SCOPED_JSON yyjson_doc *body = read_body(exchange, members, error);
    yyjson_val *root = yyjson_doc_get_root(body);
    if (!body)
        return false;
    SCOPED_DRAFT struct draft request = {0};
    draft_text(&request, "entry", slice_of("serve"));
    draft_text(&request, "code", slice_of(entries_py));
    draft_list(&request, "args");
    draft_text(&request, NULL, method);
    for (const struct member *member = members; member->name; member++) {
        if (member->shape == SHAPE_COUNT)
            draft_amount(&request, NULL, read_count(root, member->name, 1), "");
        else if (!put_path(root, member->name, &request, error))
            return false;
    }
    return exchange_set_request(exchange, &request, error);
}

static bool fail_as_raised(const struct envelope *envelope, struct error *error)
{
    struct slice exception = buffer_slice(&envelope->outcome.failure.exception);
    fail_as(envelope, error);
    if (error->type == ERROR_TASK)
        error->type = slice_is(exception, "FileNotFoundError") ? ERROR_NOT_FOUND
                      : slice_is(exception, "FileExistsError") ? ERROR_CONFLICT
                                                               : ERROR_INVALID_REQUEST;
    return false;
}

bool e2b_serve_entries(struct exchange *exchange, struct error *error)
{
    struct work work;
    if (!draft_request(exchange, error))
        return false;
    work_prepare_call(&work, exchange, exchange->entry);
    SCOPED_ENVELOPE struct envelope envelope;
    work.options.cell = &(struct notebook_cell){0};
    session_call(&work, &exchange->entry_user, false, &envelope);
    return envelope.outcome.failure.type ? fail_as_raised(&envelope, error)
                                         : exchange_answer_json(exchange, HTTP_STATUS_OK, &envelope.outcome.result);
}
