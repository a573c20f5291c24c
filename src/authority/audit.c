#include "authority/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "authority/approval.h"
#include "model/units.h"

static bool open_approval(yyjson_val *envelope, struct slice approver, struct buffer *payload, struct error *error)
{
    struct error cause = {0};
    if (is_passkey(approver) ? signature_open_passkey_envelope(envelope, APPROVAL_TYPE, approver, payload, &cause)
                             : signature_open_envelope(envelope, APPROVAL_TYPE, approver, payload))
        return true;
    *error = cause;
    return cause.type != ERROR_UNAVAILABLE &&
           fail(error, ERROR_CONFLICT, "an approval in it is not signed by its approver");
}

static bool check_approval(yyjson_val *approval, yyjson_val *predicate, struct error *error)
{
    SCOPED_BUFFER struct buffer payload = {0};
    struct slice approver = json_member(approval, "approver");
    if (!slice_is(json_member(approval, "state"), "used") || slice_is(approver, "callback"))
        return true;
    if (!open_approval(yyjson_obj_get(approval, "signed"), approver, &payload, error))
        return false;
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&payload), "the approval", error);
    yyjson_val *statement = yyjson_doc_get_root(document);
    yyjson_val *approved =
        slice_is(json_member(approval, "kind"), "plan") ? yyjson_obj_get(predicate, "plan") : approval;
    return (document && slice_equals(json_member(statement, "supervisor"), json_member(predicate, "supervisor")) &&
            slice_equals(json_member(statement, "id"), json_member(approved, "id")) &&
            slice_equals(json_member(statement, "digest"), json_member(approved, "digest"))) ||
           fail(error, ERROR_CONFLICT, "an approval in it was given for something else");
}

bool audit_take(struct audit *audit, yyjson_val *receipt, struct error *error)
{
    SCOPED_BUFFER struct buffer payload = {0};
    if (!slice_is(json_member(receipt, "payloadType"), RECEIPT_TYPE))
        return fail(error, ERROR_CONFLICT, "it is not a receipt");
    if (!signature_open_envelope(receipt, RECEIPT_TYPE, slice_of(audit->key.hex), &payload)) {
        fail(error, ERROR_CONFLICT, "its signature does not hold");
        return with_hint(error, "it has been changed, or is another supervisor's: name that one's key with --key");
    }
    json_free(&audit->statement);
    audit->statement = json_parse(buffer_slice(&payload), "its statement", error);
    yyjson_val *predicate = audit_predicate(audit);
    yyjson_val *chain = yyjson_obj_get(predicate, "chain");
    struct link link = {.digest = digest_of(buffer_slice(&payload))};
    if (!slice_is(json_member(yyjson_doc_get_root(audit->statement), "predicateType"), PREDICATE_TYPE) ||
        !units_parse_count(json_word(yyjson_obj_get(chain, "sequence")), &link.sequence))
        return fail(error, ERROR_CONFLICT, "it is not of a kind that this version of Cloche knows");
    yyjson_arr_iter approvals = yyjson_arr_iter_with(yyjson_obj_get(predicate, "approvals"));
    for (yyjson_val *approval = NULL; (approval = yyjson_arr_iter_next(&approvals));)
        if (!check_approval(approval, predicate, error))
            return false;
    snprintf(link.chain, sizeof link.chain, "%s", json_member(chain, "name").data);
    snprintf(link.previous.hex, sizeof link.previous.hex, "%s", json_member(chain, "previous").data);
    buffer_append(&audit->links, (struct slice){(const char *)&link, sizeof link});
    return !audit->links.failed || fail_no_memory(error);
}

bool audit_binds(const struct audit *audit, const char *name, struct slice bytes)
{
    yyjson_arr_iter subjects = yyjson_arr_iter_with(yyjson_obj_get(yyjson_doc_get_root(audit->statement), "subject"));
    for (yyjson_val *subject = NULL; (subject = yyjson_arr_iter_next(&subjects));)
        if (slice_is(json_member(subject, "name"), name))
            return slice_is(json_member(yyjson_obj_get(subject, "digest"), "sha256"), digest_of(bytes).hex);
    return false;
}

bool audit_link_follows(const struct link *link, const struct chain_link *archived)
{
    return link->sequence <= archived->sequence ||
           (link->sequence == archived->sequence + 1 &&
            (!archived->sequence || strcmp(link->previous.hex, archived->head.hex) == 0));
}

static int compare_links(const void *one, const void *other)
{
    const struct link *a = one;
    const struct link *b = other;
    int order = strcmp(a->chain, b->chain);
    return order ? order : (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

bool audit_chains(struct audit *audit, struct error *error)
{
    if (audit_count(audit) > 1)
        qsort(audit->links.data, audit_count(audit), sizeof(struct link), compare_links);
    for (size_t i = 1; i < audit_count(audit); i++) {
        const struct link *link = &audit_links(audit)[i];
        const struct link *last = link - 1;
        if (strcmp(link->chain, last->chain) != 0 || strcmp(link->digest.hex, last->digest.hex) == 0)
            continue;
        if (link->sequence > last->sequence + 1)
            return fail(error, ERROR_CONFLICT, "receipt %" PRIu64 " of the chain %s is missing", last->sequence + 1,
                        link->chain);
        if (strcmp(link->previous.hex, last->digest.hex) != 0)
            return fail(error, ERROR_CONFLICT, "the chain %s forks at receipt %" PRIu64, link->chain, link->sequence);
    }
    return true;
}

void audit_free(struct audit *audit)
{
    buffer_free(&audit->links);
    json_free(&audit->statement);
}
