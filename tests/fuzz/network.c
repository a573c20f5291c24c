#include "network.h"

#include <stdarg.h>

#include "base/text.h"
#include "fuzzing.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
const struct curl *__real_curl_load(struct error *error);
const struct curl *__wrap_curl_load(struct error *error);
enum wait_result __real_wait_for(int fd, short events, struct wait wait);
enum wait_result __wrap_wait_for(int fd, short events, struct wait wait);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

typedef size_t receiver(const char *bytes, size_t size, size_t count, void *context);

struct transfer {
    struct sent sent;
    CURLU *url;
    receiver *on_header;
    receiver *on_body;
    void *context;
    long status;
    CURLMsg message;
};

static struct curl stand_in;
static struct slice script;
static void (*watcher)(const struct sent *sent);

void network_open(struct slice responses, void (*watch)(const struct sent *sent))
{
    script = responses;
    watcher = watch;
}

static CURL *easy_init(void)
{
    return calloc(1, sizeof(struct transfer));
}

static CURLcode easy_setopt(CURL *easy, CURLoption option, ...)
{
    struct transfer *transfer = easy;
    va_list value;
    va_start(value, option);
    if (option == CURLOPT_URL)
        transfer->sent.url = va_arg(value, const char *);
    else if (option == CURLOPT_CURLU)
        transfer->url = va_arg(value, CURLU *);
    else if (option == CURLOPT_HTTPHEADER)
        transfer->sent.headers = va_arg(value, struct curl_slist *);
    else if (option == CURLOPT_POSTFIELDSIZE)
        transfer->sent.body.length = (size_t)va_arg(value, long);
    else if (option == CURLOPT_POSTFIELDS)
        transfer->sent.body.data = va_arg(value, const char *);
    else if (option == CURLOPT_HEADERFUNCTION)
        transfer->on_header = va_arg(value, receiver *);
    else if (option == CURLOPT_WRITEFUNCTION)
        transfer->on_body = va_arg(value, receiver *);
    else if (option == CURLOPT_WRITEDATA)
        transfer->context = va_arg(value, void *);
    va_end(value);
    return CURLE_OK;
}

static CURLcode easy_getinfo(CURL *easy, CURLINFO info, ...)
{
    CHECK(info == CURLINFO_RESPONSE_CODE);
    va_list value;
    va_start(value, info);
    *va_arg(value, long *) = ((struct transfer *)easy)->status;
    va_end(value);
    return CURLE_OK;
}

/* A multi handle is a place for one transfer. */
static CURLM *multi_init(void)
{
    return calloc(1, sizeof(struct transfer *));
}

static CURLMcode multi_add_handle(CURLM *multi, CURL *easy)
{
    *(struct transfer **)multi = easy;
    return CURLM_OK;
}

static CURLMcode multi_remove_handle(CURLM *multi, CURL *easy)
{
    CHECK(*(struct transfer **)multi == easy);
    return multi_add_handle(multi, NULL);
}

static CURLMcode multi_cleanup(CURLM *multi)
{
    free(multi);
    return CURLM_OK;
}

static CURLcode respond(struct transfer *transfer, struct slice response)
{
    transfer->status = (long)(number_in(slice_after(response, strlen("HTTP/1.1 "))) % 1000);
    for (struct slice line; (line = slice_split(&response, '\n')).length;)
        if (transfer->on_header(line.data, 1, line.length, transfer->context) != line.length)
            return CURLE_WRITE_ERROR;
    while (response.length) {
        struct slice piece = slice_split(&response, '\v');
        if (transfer->on_body(piece.data, 1, piece.length, transfer->context) != piece.length)
            return CURLE_WRITE_ERROR;
    }
    return CURLE_OK;
}

static CURLMcode multi_perform(CURLM *multi, int *running)
{
    struct transfer *transfer = *(struct transfer **)multi;
    char *url = NULL;
    if (transfer->url) {
        CHECK(stand_in.url_get(transfer->url, CURLUPART_URL, &url, 0) == CURLUE_OK);
        transfer->sent.url = url;
    }
    CHECK(watcher);
    watcher(&transfer->sent);
    stand_in.free(url);
    transfer->message.data.result =
        script.length ? respond(transfer, slice_split(&script, '\f')) : CURLE_COULDNT_CONNECT;
    *running = 0;
    return CURLM_OK;
}

static CURLMsg *multi_info_read(CURLM *multi, int *left)
{
    *left = 0;
    return &(*(struct transfer **)multi)->message;
}

static void load(void)
{
    struct error error;
    const struct curl *real = __real_curl_load(&error);
    CHECK(real);
    stand_in = *real;
    stand_in.easy_init = easy_init;
    stand_in.easy_setopt = easy_setopt;
    stand_in.easy_getinfo = easy_getinfo;
    stand_in.easy_cleanup = free;
    stand_in.multi_init = multi_init;
    stand_in.multi_add_handle = multi_add_handle;
    stand_in.multi_remove_handle = multi_remove_handle;
    stand_in.multi_perform = multi_perform;
    stand_in.multi_info_read = multi_info_read;
    stand_in.multi_cleanup = multi_cleanup;
}

const struct curl *__wrap_curl_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)error;
    pthread_once(&once, load);
    return &stand_in;
}

enum wait_result __wrap_wait_for(int fd, short events, struct wait wait)
{
    wait.deadline = fd < 0 ? 0 : wait.deadline;
    return __real_wait_for(fd, events, wait);
}

bool network_call(const struct policy *policy, struct slice fields, struct buffer *reply)
{
    struct broker_session session = {0};
    struct broker broker = {policy, &policy->granted, LANGUAGE_PYTHON, .session = &session};
    struct grants grants = {&policy->granted.hosts, UINT64_MAX};
    __attribute__((cleanup(host_call_free))) struct host_call call = {&broker, &grants, false, WAIT_FOREVER};
    SCOPED_BUFFER struct buffer payload = {0};
    put_fields(&payload, fields);
    if (!host_call_read(&call, &(struct frame){FRAME_CALL, buffer_slice(&payload)}))
        return false;
    /* The others need a supervisor. */
    struct slice kind = json_member(call.head, "kind");
    if (!slice_is(kind, "http") && (!slice_is(kind, "tool") || grants.hosts->count))
        return false;
    if (!host_call_begin(&call))
        host_call_finish(&call);
    host_call_write_reply(&call, reply);
    broker_session_close(&session);

    SCOPED_BUFFER struct buffer json = {0};
    struct frame frame = {.rest = slice_after(buffer_slice(reply), FRAME_HEADER_SIZE)};
    buffer_format(&json, "[[%s],[%s],", buffer_text(&call.host_requests), buffer_text(&call.denials));
    buffer_append(&json, frame_take_bytes(&frame));
    struct slice body = frame_take_bytes(&frame);
    if (slice_is(kind, "tool") && !call.error.type) {
        buffer_append_byte(&json, ',');
        buffer_append(&json, body);
    }
    buffer_append_byte(&json, ']');
    check_json(&json);
    CHECK(frame_is_spent(&frame));
    return !call.error.type || refused(&call.error);
}
