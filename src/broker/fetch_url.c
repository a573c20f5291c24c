/* The built-in `fetch_url` tool: a page as a compact record for a model to read. The page is parsed in a sandbox. */
#include "base/text.h"
#include "broker/network/http.h"
#include "broker/tool.h"
#include "model/secrets/scrub.h"
#include "model/units.h"
#include "model/value.h"

#define MAX_RECORD 8192
#define MAX_LINE 500
#define MAX_LINKS 2048
/* More would not reach the record. */
#define MAX_PAGE (2 * MEGABYTE)

struct page {
    struct host_call *call;
    uint64_t status;
    struct buffer url;
    struct buffer type;
    struct buffer body;
};

static void page_free(struct page *page)
{
    buffer_free(&page->url);
    buffer_free(&page->type);
    buffer_free(&page->body);
}

static bool download(struct page *page, struct slice url)
{
    struct host_call *call = page->call;
    SCOPED_FETCH struct fetch fetch;
    struct fetch_request request = {slice_of("GET"), url, .follows_redirects = true};
    enum fetch_event event =
        fetch_start(&fetch, call->network->network, &request, &call->error) ? http_await(call, &fetch) : FETCH_FAILED;
    if (event == FETCH_HEAD) {
        page->status = fetch.response.status;
        buffer_append(&page->url, fetch.response.url);
        buffer_append(&page->type, headers_find(fetch.response.headers, "content-type"));
        while (page->body.length < MAX_PAGE && !page->body.failed && (event = http_await(call, &fetch)) == FETCH_DATA)
            buffer_append(&page->body, fetch.data);
    }
    http_note_records(call);
    return event != FETCH_FAILED && (!page->body.failed || fail_no_memory(&call->error));
}

/* The sandbox that read the page has taken the link apart. This only chooses what is shown. */
static bool is_allowed(const struct grants *grants, yyjson_val *link)
{
    uint64_t port = 0;
    struct target target = {"GET", slice_is(json_member(link, "scheme"), "https") ? SCHEME_HTTPS : SCHEME_HTTP,
                            .path = json_member(link, "path").data};
    if (!host_copy(json_member(link, "host"), target.host) ||
        !units_parse_count(json_word(yyjson_obj_get(link, "port")), &port))
        return false;
    target.port = (uint16_t)port;
    return host_rules_allow(grants->hosts, &target) || (grants->asks && host_may_be_public(target.host));
}

/* On one line, whatever the page says, so that it cannot forge a label. */
static void put_line(struct buffer *record, const char *label, struct slice text)
{
    buffer_append_text(record, label);
    text = utf8_trim_end(slice_first(text, MAX_LINE));
    for (size_t i = 0; i < text.length; i++)
        buffer_append_byte(record, (char)((uint8_t)text.data[i] < ' ' ? ' ' : text.data[i]));
    buffer_append_byte(record, '\n');
}

static void write_record(struct buffer *record, const struct page *page, yyjson_val *summary)
{
    buffer_format(record, "STATUS: %u\n", (unsigned)page->status);
    put_line(record, "URL: ", buffer_slice(&page->url));
    put_line(record, "TITLE: ", json_member(summary, "title"));
    put_line(record, "DESCRIPTION: ", json_member(summary, "description"));
    buffer_append_text(record, "LINKS:\n");
    size_t end = record->length + MAX_LINKS;
    yyjson_arr_iter links = yyjson_arr_iter_with(yyjson_obj_get(summary, "links"));
    for (yyjson_val *link = NULL; (link = yyjson_arr_iter_next(&links));) {
        struct slice url = json_member(link, "url");
        if (url.length <= MAX_LINE && record->length + url.length < end && is_allowed(page->call->grants, link))
            put_line(record, "  - ", url);
    }
    buffer_append_text(record, "BODY:\n");
    buffer_append(record, utf8_trim_end(slice_first(json_member(summary, "body"), MAX_RECORD - record->length)));
}

static bool summarize(struct page *page, struct buffer *record)
{
    struct host_call *call = page->call;
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_BUFFER struct buffer result = {0};
    buffer_append_byte(&input, '[');
    value_write_tagged_bytes(&input, slice_first(buffer_slice(&page->body), MAX_PAGE));
    buffer_append_byte(&input, ',');
    json_write_string(&input, buffer_slice(&page->type));
    buffer_append_byte(&input, ',');
    json_write_string(&input, buffer_slice(&page->url));
    buffer_append_byte(&input, ']');
    if (!call->broker->service(call->broker->service_context, "python",
                               "import cloche._page as p, cloche\np.summarize(*cloche.input)", buffer_slice(&input),
                               call->wait, &result, &call->error))
        return false;
    /* Markup may have stood inside a secret, and the record is about to be cut. */
    scrub_json(call->broker->policy, &result);
    SCOPED_JSON yyjson_doc *summary = json_parse(buffer_slice(&result), "the page's summary", &call->error);
    if (summary)
        write_record(record, page, yyjson_doc_get_root(summary));
    return summary;
}

bool fetch_url_run(struct host_call *call, struct buffer *output)
{
    SCOPED_JSON yyjson_doc *arguments = json_parse(buffer_slice(&call->body), "the arguments", &call->error);
    struct slice url = json_member(yyjson_doc_get_root(arguments), "url");
    if (url.length == 0 || yyjson_obj_size(yyjson_doc_get_root(arguments)) != 1)
        return fail(&call->error, ERROR_TASK, "the tool fetch_url takes one argument, url");

    __attribute__((cleanup(page_free))) struct page page = {call};
    SCOPED_BUFFER struct buffer record = {0};
    if (!download(&page, url) || !summarize(&page, &record)) {
        put_line(&record, "ERROR: ", slice_of(call->error.message));
        buffer_truncate(&record, record.length - !record.failed);
    }
    call->error = (struct error){0};
    json_write_string(output, buffer_slice(&record));
    output->failed |= record.failed;
    return true;
}
