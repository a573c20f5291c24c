/* The built-in `fetch_url` tool: a page as a compact record for a model to read. The page is parsed in a sandbox. */
#include "base/text.h"
#include "broker/http.h"
#include "broker/tool.h"
#include "model/secrets/scrub.h"
#include "model/value.h"

#define MAX_RECORD 8192
#define MAX_LINE 500
#define MAX_LINKS 2048
/* More would not reach the record. */
#define MAX_PAGE (2 * MEGABYTE)

/* On one line, whatever the page says, so that it cannot forge a label. */
static void put_line(struct buffer *record, const char *label, struct slice text)
{
    buffer_append_text(record, label);
    text = utf8_trim_end(slice_first(text, MAX_LINE));
    for (size_t i = 0; i < text.length; i++)
        buffer_append_byte(record, (char)((uint8_t)text.data[i] < ' ' ? ' ' : text.data[i]));
    buffer_append_byte(record, '\n');
}

static void write_record(struct buffer *record, const struct exchange *exchange, yyjson_val *page)
{
    buffer_format(record, "STATUS: %ld\n", exchange->status);
    put_line(record, "URL: ", buffer_slice(&exchange->address));
    put_line(record, "TITLE: ", json_member(page, "title"));
    put_line(record, "DESCRIPTION: ", json_member(page, "description"));
    buffer_append_text(record, "LINKS:\n");
    size_t end = record->length + MAX_LINKS;
    yyjson_arr_iter links = yyjson_arr_iter_with(yyjson_obj_get(page, "links"));
    for (yyjson_val *link = NULL; (link = yyjson_arr_iter_next(&links));) {
        struct slice url = json_text(link);
        if (url.length <= MAX_LINE && record->length + url.length < end && http_would_allow(exchange, url))
            put_line(record, "  - ", url);
    }
    buffer_append_text(record, "BODY:\n");
    buffer_append(record, utf8_trim_end(slice_first(json_member(page, "body"), MAX_RECORD - record->length)));
}

static bool summarize(struct exchange *exchange, struct buffer *record)
{
    struct host_call *call = exchange->call;
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_BUFFER struct buffer result = {0};
    buffer_append_byte(&input, '[');
    value_write_tagged_bytes(&input, slice_first(buffer_slice(&exchange->response), MAX_PAGE));
    buffer_append_byte(&input, ',');
    json_write_string(&input, http_header(&exchange->response_headers, "content-type"));
    buffer_append_byte(&input, ',');
    json_write_string(&input, buffer_slice(&exchange->address));
    buffer_append_byte(&input, ']');
    if (!call->broker->service(call->broker->service_context, "python",
                               "import cloche._page as p, cloche\np.summarize(*cloche.input)", buffer_slice(&input),
                               call->wait, &result, &call->error))
        return false;
    /* Markup may have stood inside a secret, and the record is about to be cut. */
    scrub_json(call->broker->policy, &result);
    SCOPED_JSON yyjson_doc *page = json_parse(buffer_slice(&result), "the page's summary", &call->error);
    if (page)
        write_record(record, exchange, yyjson_doc_get_root(page));
    return page;
}

bool fetch_url_run(struct host_call *call, struct buffer *output)
{
    SCOPED_JSON yyjson_doc *arguments = json_parse(buffer_slice(&call->body), "the arguments", &call->error);
    struct slice url = json_member(yyjson_doc_get_root(arguments), "url");
    if (url.length == 0 || yyjson_obj_size(yyjson_doc_get_root(arguments)) != 1)
        return fail(&call->error, ERROR_TASK, "the tool fetch_url takes one argument, url");

    __attribute__((cleanup(exchange_free))) struct exchange exchange = {call, .wait = call->wait, .method = "GET",
                                                                        .follows_redirects = true};
    SCOPED_BUFFER struct buffer record = {0};
    if (!http_exchange(&exchange, url) || !summarize(&exchange, &record)) {
        put_line(&record, "ERROR: ", slice_of(call->error.message));
        buffer_truncate(&record, record.length - !record.failed);
    }
    call->error = (struct error){0};
    json_write_string(output, buffer_slice(&record));
    output->failed |= record.failed;
    return true;
}
