#include "model/request/variables.h"

#include "wire/egress.h"

void variables_add(struct buffer *list, struct slice entry)
{
    SCOPED_BUFFER struct buffer pair = {0};
    buffer_append(&pair, entry);
    const char *value = slice_has(entry, '=') || pair.failed ? NULL : getenv(pair.data);
    if (value)
        buffer_format(&pair, "=%s", value);
    if (slice_has(buffer_slice(&pair), '='))
        frame_put_bytes(list, buffer_slice(&pair));
    list->failed |= pair.failed;
}

void variables_list(yyjson_val *entries, struct buffer *list)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(entries);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        variables_add(list, json_text(item));
}

void variables_inherit(struct buffer *list, struct slice base)
{
    size_t own = list->length;
    for (struct frame fields = {.rest = base}; fields.rest.length && !fields.broken;) {
        struct slice pair = frame_take_bytes(&fields);
        struct slice value = pair;
        if (!variables_find(slice_first(buffer_slice(list), own), slice_split(&value, '=')).data)
            frame_put_bytes(list, pair);
    }
}

bool variables_check_size(const struct buffer *list, struct error *error)
{
    /* With room for what stands between the items. */
    return list->length <= MAX_ENVIRONMENT_SIZE + MAX_VARIABLES * sizeof(uint64_t) ||
           fail(error, ERROR_INVALID_REQUEST, "env_variables, with their values, are larger than the limit of 1 MB");
}

struct slice variables_find(struct slice list, struct slice name)
{
    struct slice found = {0};
    for (struct frame fields = {.rest = list}; fields.rest.length && !fields.broken;) {
        struct slice pair = frame_take_bytes(&fields);
        struct slice rest = pair;
        if (slice_equals(slice_split(&rest, '='), name))
            found = pair;
    }
    return found;
}

void variables_add_trust(struct buffer *list)
{
    static const char *const names[] = {"SSL_CERT_FILE",     "REQUESTS_CA_BUNDLE",  "PIP_CERT",  "CURL_CA_BUNDLE",
                                        "GIT_SSL_CAINFO",    "NODE_EXTRA_CA_CERTS", "DENO_CERT", "CARGO_HTTP_CAINFO",
                                        "HTTPLIB2_CA_CERTS", "AWS_CA_BUNDLE"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        SCOPED_BUFFER struct buffer pair = {0};
        buffer_format(&pair, "%s=" GUEST_AUTHORITIES, names[i]);
        if (!variables_find(buffer_slice(list), slice_of(names[i])).data)
            frame_put_bytes(list, buffer_slice(&pair));
    }
}
