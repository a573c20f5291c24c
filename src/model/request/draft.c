#include "model/request/draft.h"

#include <inttypes.h>
#include <stdio.h>

#include "wire/protocol.h"

static yyjson_mut_doc *document_of(struct draft *draft)
{
    if (!draft->document && (draft->document = yyjson_mut_doc_new(NULL)))
        yyjson_mut_doc_set_root(draft->document, yyjson_mut_obj(draft->document));
    return draft->document;
}

static void add(struct draft *draft, const char *field, yyjson_mut_val *value)
{
    yyjson_mut_val *root = yyjson_mut_doc_get_root(draft->document);
    draft->has_failed |= !(field ? yyjson_mut_obj_add(root, yyjson_mut_strcpy(draft->document, field), value)
                                 : yyjson_mut_arr_append(draft->list, value));
}

/* yyjson finishes a draft by recursion. */
static bool nests_within(yyjson_val *value, unsigned depth)
{
    if (!yyjson_is_ctn(value))
        return true;
    yyjson_arr_iter items = yyjson_arr_iter_with(value);
    yyjson_obj_iter members = yyjson_obj_iter_with(value);
    bool fits = depth > 0;
    for (yyjson_val *item = NULL; fits && (item = yyjson_arr_iter_next(&items));)
        fits = nests_within(item, depth - 1);
    for (yyjson_val *key = NULL; fits && (key = yyjson_obj_iter_next(&members));)
        fits = nests_within(yyjson_obj_iter_get_val(key), depth - 1);
    return fits;
}

void draft_value(struct draft *draft, const char *field, yyjson_val *value)
{
    if (!nests_within(value, 2 * MAX_NESTING))
        draft->is_too_deep = true;
    else if (value)
        add(draft, field, yyjson_val_mut_copy(document_of(draft), value));
}

void draft_text(struct draft *draft, const char *field, struct slice text)
{
    add(draft, field, yyjson_mut_strncpy(document_of(draft), text.length ? text.data : "", text.length));
}

void draft_switch(struct draft *draft, const char *field, bool is_on)
{
    add(draft, field, yyjson_mut_bool(document_of(draft), is_on));
}

void draft_list(struct draft *draft, const char *field)
{
    yyjson_mut_val *list = yyjson_mut_arr(document_of(draft));
    add(draft, field, list);
    draft->list = list;
}

void draft_amount(struct draft *draft, const char *field, uint64_t number, const char *unit)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64 "%s", number, unit);
    yyjson_mut_doc *document = document_of(draft);
    add(draft, field, *unit ? yyjson_mut_strcpy(document, text) : yyjson_mut_rawcpy(document, text));
}

yyjson_doc *draft_finish(struct draft *draft, struct error *error)
{
    yyjson_doc *request = NULL;
    if (draft->is_too_deep)
        fail(error, ERROR_INVALID_REQUEST, "the request has nesting deeper than the limit of %d", MAX_NESTING);
    else if (draft->has_failed || !(request = yyjson_mut_doc_imut_copy(document_of(draft), NULL)))
        fail_no_memory(error);
    draft_free(draft);
    return request;
}

void draft_free(struct draft *draft)
{
    yyjson_mut_doc_free(draft->document);
    *draft = (struct draft){0};
}
