#include "broker/broker.h"

#include "model/json.h"
#include "source/typescript.h"

#define MAX_RECORDED_DENIALS 1000

/* What a guest may ask for. This version grants none of it. */
static const struct refusal {
    const char *kind;
    const char *target; /* the member of the call that says what was tried */
    const char *before;
    const char *after;
    const char *hint;
} refusals[] = {
    {"tool", "name", "the tool ", " was not granted", "this version of Cloche has no tools: pass data as input"},
    {"http", "url", "the request to ", " was refused: the sandbox has no network",
     "this version of Cloche has no --allow-host: fetch the data first, and pass it as input"},
    {"task", "name", "the task ", " cannot be declared", "this version of Cloche has no tasks: use a plain function"},
};

static void write_reply(struct buffer *reply, yyjson_val *call, struct slice members, struct slice body)
{
    SCOPED_BUFFER struct buffer head = {0};
    buffer_append_text(&head, "{\"id\":");
    json_write_value(&head, yyjson_obj_get(call, "id"));
    buffer_append_byte(&head, ',');
    buffer_append(&head, members);
    buffer_append_byte(&head, '}');
    size_t mark = frame_begin(reply, FRAME_REPLY);
    frame_put_bytes(reply, buffer_slice(&head));
    frame_put_bytes(reply, body);
    frame_end(reply, mark);
    reply->failed |= head.failed;
}

static void write_error(struct buffer *out, const struct error *error)
{
    json_next(out, "message");
    json_write_string(out, slice_of(error->message));
    json_next(out, "hint");
    json_write_string_or_null(out, slice_of(error->hint));
}

static void deny(struct broker *broker, const struct refusal *refusal, yyjson_val *call, struct buffer *reply)
{
    /* A URL's query may hold a secret. */
    struct slice rest = json_member(call, refusal->target);
    struct slice target = slice_split(&rest, '?');
    struct error error;
    fail(&error, ERROR_DENIED, "%s%.*s%s", refusal->before, SHOWN(target), refusal->after);
    error_set_hint(&error, "%s", refusal->hint);

    struct buffer *denials = &broker->envelope->denials;
    if (broker->denial_count++ < MAX_RECORDED_DENIALS) {
        json_next(denials, NULL);
        buffer_format(denials, "{\"kind\":\"%s\"", refusal->kind);
        write_error(denials, &error);
        buffer_append_byte(denials, '}');
    }
    SCOPED_BUFFER struct buffer members = {0};
    buffer_append_text(&members, "\"error\":\"denied\"");
    write_error(&members, &error);
    write_reply(reply, call, buffer_slice(&members), (struct slice){0});
}

/* For a TypeScript module that the code imports. The guest gives the text, so it learns nothing of the host. */
static void compile(struct broker *broker, yyjson_val *call, struct slice text, struct wait wait, struct buffer *reply)
{
    __attribute__((cleanup(compiled_free))) struct compiled compiled = {yyjson_is_true(yyjson_obj_get(call, "map"))};
    SCOPED_BUFFER struct buffer members = {0};
    struct error error = {0};
    if (typescript_compile(broker->compilers, json_member(call, "name"), text, broker->allow_weaker, wait, &compiled,
                           &error)) {
        buffer_append_text(&members, "\"error\":null");
    } else {
        buffer_append_text(&members, "\"error\":\"syntax\",\"line\":");
        buffer_append_number(&members, compiled.line);
        write_error(&members, &error);
    }
    write_reply(reply, call, buffer_slice(&members), buffer_slice(&compiled.text));
}

bool broker_call(struct broker *broker, struct frame *call, struct wait wait, struct buffer *reply)
{
    struct slice head_text = frame_take_bytes(call);
    struct slice body = frame_take_bytes(call);
    struct error error;
    SCOPED_JSON yyjson_doc *document = frame_is_spent(call) ? json_parse(head_text, "a call", &error) : NULL;
    yyjson_val *head = yyjson_doc_get_root(document);
    struct slice kind = json_member(head, "kind");
    if (!yyjson_is_raw(yyjson_obj_get(head, "id")))
        return false;
    if (slice_is(kind, "compile")) {
        compile(broker, head, body, wait, reply);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (slice_is(kind, refusals[i].kind)) {
            deny(broker, &refusals[i], head, reply);
            return true;
        }
    }
    return false;
}
