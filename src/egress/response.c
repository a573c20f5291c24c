/* From the host's response to the client's. Without secrets a guest's body is passed on untouched. Otherwise it is
 * decoded, checked if it is an archive, scrubbed, and cut to its range. */
#include "egress/exchange.h"
#include "egress/rules.h"
#include "model/secrets/scrub.h"

#define ONE_HOP_HEADERS                                                                                                \
    "connection keep-alive transfer-encoding upgrade trailer proxy-authenticate proxy-connection alt-svc "             \
    "cloche-denied"
#define GZIP_OR_ZLIB (MAX_WBITS + 32)
#define PIECE_SIZE (256 * KILOBYTE)
#define MOST_GATHERED MEGABYTE
/* How long a body is gathered for, if it has a length and if not. */
#define SIZED_PATIENCE (250 * MILLISECOND)
#define UNSIZED_PATIENCE (20 * MILLISECOND)
/* A gap that is shorter is the network's, and no pause of the host's. */
#define PAUSE_TIME (20 * MILLISECOND)

static const struct policy *policy_of(const struct exchange *exchange)
{
    return session_scrubbed(exchange->connection->session, exchange->asked.url.scheme);
}

/* At once, before anything cuts or encodes it, and so that no redirect can put a secret in a URL. */
static void add_scrubbed(struct exchange *exchange, struct header header)
{
    SCOPED_BUFFER struct buffer line = {0};
    buffer_append(&line, header.name);
    buffer_append_byte(&line, ':');
    buffer_append(&line, header.value);
    scrub_bytes(policy_of(exchange), &line);
    struct slice value = buffer_slice(&line);
    struct slice name = slice_split(&value, ':');
    headers_add(&exchange->response.headers, name, value);
    exchange->response.headers.failed |= line.failed;
}

bool response_read_head(struct exchange *exchange)
{
    const struct message *message = &(*exchange->upstream)->response;
    struct response *response = &exchange->response;
    bool has_secrets = policy_of(exchange)->secret_count;
    response->status = message->status;
    exchange->connection->attempt.status = (uint64_t)message->status;
    /* llhttp lets any byte into a reason. */
    for (struct slice rest = buffer_slice(&message->reason); rest.length; rest = slice_after(rest, 1))
        buffer_append_byte(&response->reason,
                           (char)((uint8_t)rest.data[0] < ' ' || rest.data[0] == 0x7F ? ' ' : rest.data[0]));
    scrub_bytes(policy_of(exchange), &response->reason);
    for (struct slice rest = buffer_slice(&message->headers); rest.length;) {
        struct header header = {slice_split(&rest, '\0')};
        header.value = slice_trim(slice_split(&rest, '\0'));
        if (slice_is_any_case(header.name, "transfer-encoding") && !slice_is_any_case(header.value, "chunked"))
            return upstream_fail(exchange->connection, "its Transfer-Encoding is not chunked", &exchange->error);
        if (name_is_among(header.name, ONE_HOP_HEADERS) ||
            (response->has_body && slice_is_any_case(header.name, "content-length")))
            continue;
        if (has_secrets)
            add_scrubbed(exchange, header);
        else
            headers_add(&response->headers, header.name, header.value);
    }
    response->length = !response->has_body ? 0 : message->has_length ? message->declared_length : UNKNOWN_LENGTH;
    struct attempt *attempt = &exchange->connection->attempt;
    bool is_counted = rules_count_received(exchange->connection, message->headers.length, &exchange->error);
    attempt->received = 0;
    return is_counted && (!(response->headers.failed || response->reason.failed) || fail_no_memory(&exchange->error));
}

static bool start_decoding(struct exchange *exchange)
{
    struct response *response = &exchange->response;
    struct slice coding = {0};
    struct header header;
    size_t count = 0;
    EACH_HEADER (header, buffer_slice(&response->headers)) {
        if (slice_is_any_case(header.name, "content-encoding") && header.value.length &&
            !name_is_among(header.value, "identity none")) {
            coding = header.value;
            count++;
        }
    }
    if (!count || !response->length)
        return true;
    if (count > 1 || !name_is_among(coding, "gzip x-gzip deflate"))
        return fail(&exchange->error, ERROR_TASK, "%s answered in the encoding %.*s, which was not asked for",
                    exchange->asked.url.host, SHOWN(coding));
    headers_drop(&response->headers, "content-encoding content-md5 content-digest");
    response->is_decoded = inflateInit2(&response->decoder, GZIP_OR_ZLIB) == Z_OK;
    return response->is_decoded || fail_no_memory(&exchange->error);
}

static void send_head(struct exchange *exchange, uint64_t length)
{
    exchange->response.has_sent_head = true;
    exchange->framing->put_head(exchange, length);
}

bool response_begin(struct exchange *exchange)
{
    struct response *response = &exchange->response;
    const struct policy *policy = policy_of(exchange);
    if (!response->has_body || !(policy->secret_count || exchange->asked.wants_decoded)) {
        send_head(exchange, response->length);
        return true;
    }
    if (response->is_cut && !response->cut.length) {
        response->status = HTTP_STATUS_RANGE_NOT_SATISFIABLE;
        buffer_truncate(&response->reason, 0);
        buffer_append_text(&response->reason, "Range Not Satisfiable");
    }
    uint64_t margin = exchange->range.margin;
    /* It cannot show what kind of file it is from, but a zip's entries each have a mark. */
    bool is_inner_part = response->is_cut && response->cut.is_inner;
    response->archive = (struct archive){policy, margin, &exchange->connection->is_cut,
                                         .kind = !margin         ? ARCHIVE_OTHER
                                                 : is_inner_part ? ARCHIVE_ZIP
                                                                 : ARCHIVE_UNKNOWN};
    response->scrubber = (struct scrubber){policy, response->is_cut, margin};
    bool is_events = slice_is_any_case(
        slice_first(headers_find(buffer_slice(&response->headers), "content-type"), strlen("text/event-stream")),
        "text/event-stream");
    response->gathers_until = clock_now() + (is_events                            ? 0
                                             : response->length == UNKNOWN_LENGTH ? UNSIZED_PATIENCE
                                                                                  : SIZED_PATIENCE);
    return start_decoding(exchange);
}

static bool cut_to_range(struct exchange *exchange, struct buffer *bytes, bool is_last)
{
    struct range_cut *cut = &exchange->response.cut;
    /* A body that ends early could end inside an echo. */
    if (bytes->length > cut->whole || (is_last && bytes->length != cut->whole))
        return upstream_fail(exchange->connection, "its part is not as long as it said", &exchange->error);
    size_t skipped = smaller(cut->skipped, bytes->length);
    cut->whole -= bytes->length;
    cut->skipped -= skipped;
    buffer_drop_front(bytes, skipped);
    buffer_truncate(bytes, smaller(bytes->length, cut->length));
    cut->length -= bytes->length;
    return true;
}

/* A blank line ends a server-sent event, and no wrapped echo has one. */
static bool ends_event(struct slice text)
{
    return slice_ends(text, "\n\n") || slice_ends(text, "\n\r\n");
}

static bool clean(struct exchange *exchange, struct slice bytes, bool is_last, struct buffer *out)
{
    struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer checked = {0};
    if (response->archive.kind != ARCHIVE_OTHER) {
        if (!archive_pass(&response->archive, bytes, is_last, &checked, &exchange->error))
            return false;
        bytes = buffer_slice(&checked);
    }
    scrubber_add(&response->scrubber, bytes, out);
    bool may_pause = !response->is_cut && scrubber_held(&response->scrubber).length;
    if (is_last || (may_pause && ends_event(scrubber_held(&response->scrubber))))
        scrubber_flush(&response->scrubber, out);
    response->pause_at = may_pause ? clock_now() + PAUSE_TIME : 0;
    if (out->failed || checked.failed)
        return fail_no_memory(&exchange->error);
    return !response->is_cut || cut_to_range(exchange, out, is_last);
}

/* With all of the body there, an echo becomes its placeholder. Otherwise a length that was declared is kept to. */
static bool stop_gathering(struct exchange *exchange, bool is_last)
{
    struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer out = {0};
    uint64_t length = response->is_cut       ? response->cut.length
                      : response->is_decoded ? UNKNOWN_LENGTH
                                             : response->length;
    response->gathers_until = 0;
    response->scrubber.is_in_place |= !is_last && length != UNKNOWN_LENGTH;
    if (!clean(exchange, buffer_slice(&response->gathered), is_last, &out))
        return false;
    buffer_free(&response->gathered);
    send_head(exchange, is_last ? out.length : length);
    exchange->framing->put_body(exchange, buffer_slice(&out));
    return true;
}

static bool deliver(struct exchange *exchange, struct slice bytes, bool is_last)
{
    struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer out = {0};
    if (!rules_count_received(exchange->connection, bytes.length, &exchange->error))
        return false;
    if (response->gathers_until) {
        buffer_append(&response->gathered, bytes);
        if (response->gathered.failed)
            return fail_no_memory(&exchange->error);
        return (!is_last && response->gathered.length < MOST_GATHERED) || stop_gathering(exchange, is_last);
    }
    if (policy_of(exchange)->secret_count && !clean(exchange, bytes, is_last, &out))
        return false;
    exchange->framing->put_body(exchange, policy_of(exchange)->secret_count ? buffer_slice(&out) : bytes);
    return true;
}

/* One piece at a time, since a little may unpack to very much. */
static bool decode(struct exchange *exchange, struct buffer *raw)
{
    struct response *response = &exchange->response;
    z_stream *decoder = &response->decoder;
    buffer_truncate(&response->decoded, 0);
    decoder->next_in = (const Bytef *)raw->data;
    decoder->avail_in = (uInt)raw->length;
    decoder->next_out = (Bytef *)buffer_reserve(&response->decoded, PIECE_SIZE);
    decoder->avail_out = PIECE_SIZE;
    response->is_decoder_midway |= raw->length;
    int status = decoder->next_out ? inflate(decoder, Z_SYNC_FLUSH) : Z_MEM_ERROR;
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        return upstream_fail(exchange->connection, "its body cannot be decoded", &exchange->error);
    buffer_commit(&response->decoded, PIECE_SIZE - decoder->avail_out);
    buffer_drop_front(raw, raw->length - decoder->avail_in);
    response->has_more = raw->length || !decoder->avail_out;
    response->is_decoder_midway &= status != Z_STREAM_END || inflateReset(decoder) != Z_OK;
    return true;
}

bool response_pass(struct exchange *exchange, struct buffer *raw, bool is_last)
{
    struct response *response = &exchange->response;
    if (response->is_decoded && !decode(exchange, raw))
        return false;
    is_last &= !response->has_more;
    if (is_last && response->is_decoder_midway)
        return upstream_fail(exchange->connection, "its compressed body ends too soon", &exchange->error);
    struct buffer *plain = response->is_decoded ? &response->decoded : raw;
    if (response->has_body && (plain->length || is_last) && !deliver(exchange, buffer_slice(plain), is_last))
        return false;
    buffer_truncate(plain, 0);
    response->is_over = is_last;
    return true;
}

uint64_t response_deadline(const struct response *response)
{
    return response->gathers_until ? response->gathers_until : response->pause_at ? response->pause_at : NEVER;
}

bool response_keep_time(struct exchange *exchange)
{
    struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer out = {0};
    if (response->is_over || response_deadline(response) == NEVER || clock_now() < response_deadline(response))
        return true;
    if (response->gathers_until)
        return stop_gathering(exchange, false);
    response->pause_at = 0;
    scrubber_pause(&response->scrubber, &out);
    exchange->framing->put_body(exchange, buffer_slice(&out));
    return !out.failed || fail_no_memory(&exchange->error);
}

void response_free(struct response *response)
{
    if (response->is_decoded)
        inflateEnd(&response->decoder);
    buffer_free(&response->reason);
    buffer_free(&response->headers);
    buffer_free(&response->decoded);
    buffer_free(&response->gathered);
    archive_free(&response->archive);
    scrubber_free(&response->scrubber);
    *response = (struct response){0};
}
