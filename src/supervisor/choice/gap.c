#include "supervisor/choice/gap.h"

#include "base/text.h"
#include "model/json.h"

#define MAX_GAP_SIZE (64 * KILOBYTE)

bool gap_read(struct slice payload, struct gap *gap)
{
    struct error ignored = {0};
    SCOPED_JSON yyjson_doc *document = payload.length <= MAX_GAP_SIZE ? json_parse(payload, "the gap", &ignored) : NULL;
    yyjson_val *claim = yyjson_doc_get_root(document);
    struct slice message = utf8_trim_end(slice_first(json_member(claim, "message"), sizeof gap->message - 1));
    if (message.length == 0 || slice_has(message, '\0'))
        return false;
    *gap = (struct gap){.is_optional = yyjson_is_true(yyjson_obj_get(claim, "optional")),
                        .needs_library = yyjson_is_true(yyjson_obj_get(claim, "library"))};
    memcpy(gap->message, message.data, message.length);
    return true;
}

void gap_fail(const struct gap *gap, const char *fix, struct outcome *outcome)
{
    struct failure *failure = &outcome->failure;
    if (!gap->message[0])
        return;
    if (!failure->type) {
        struct error error = {0};
        error_set(&error, ERROR_TASK, 0, "%s", gap->message);
        error_set_hint(&error, "%s", fix);
        outcome_fail(outcome, &error);
        return;
    }
    /* The runner knows more of a missing library, such as the name of its package. */
    if (gap->needs_library && failure->hint.length)
        return;
    if (failure->type == ERROR_TASK || failure->type == ERROR_CRASHED)
        buffer_clear(&failure->hint);
    buffer_append_text(&failure->hint, failure->hint.length ? "; also, " : "");
    if (!strstr(buffer_text(&failure->message), gap->message))
        buffer_format(&failure->hint, "%s: ", gap->message);
    buffer_append_text(&failure->hint, fix);
}
