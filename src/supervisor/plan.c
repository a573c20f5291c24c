#include "supervisor/plan.h"

static void list_arguments(struct plan *plan)
{
    frame_put_bytes(&plan->arguments, plan->source.name);
    yyjson_arr_iter items = yyjson_arr_iter_with(plan->request.arg_list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        SCOPED_BUFFER struct buffer json = {0};
        if (!yyjson_is_str(item))
            json_write_value(&json, item);
        frame_put_bytes(&plan->arguments, yyjson_is_str(item) ? json_text(item) : buffer_slice(&json));
        plan->arguments.failed |= json.failed;
    }
}

/* A name that the caller has no value for is left unset. */
static void list_environment(struct plan *plan)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(plan->request.env_variables);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice text = json_text(item);
        const char *value = slice_has(text, '=') ? NULL : getenv(text.data);
        SCOPED_BUFFER struct buffer pair = {0};
        if (value)
            buffer_format(&pair, "%s=%s", text.data, value);
        if (value || slice_has(text, '='))
            frame_put_bytes(&plan->environment, value ? buffer_slice(&pair) : text);
        plan->environment.failed |= pair.failed;
    }
}

/* Writes the fields of `list` after the first `skipped`, unless there are none. */
static void put_strings(struct buffer *job, const char *key, const struct buffer *list, size_t skipped)
{
    struct frame fields = {.rest = buffer_slice(list)};
    while (skipped--)
        frame_take_bytes(&fields);
    if (fields.rest.length == 0)
        return;
    json_next(job, key);
    buffer_append_byte(job, '[');
    while (fields.rest.length && !fields.broken) {
        json_next(job, NULL);
        json_write_string(job, frame_take_bytes(&fields));
    }
    buffer_append_byte(job, ']');
}

/* Nothing in it may vary between runs of one request, or a seeded run would not repeat. */
static void write_job(struct buffer *job, const struct plan *plan)
{
    buffer_append_text(job, "{\"name\":");
    json_write_string(job, plan->source.name);
    if (plan->request.entry.length) {
        json_next(job, "entry");
        json_write_string(job, plan->request.entry);
    }
    if (plan->source.declares_encoding)
        buffer_append_text(job, ",\"declares_encoding\":true");
    if (plan->request.files.length)
        buffer_append_text(job, ",\"has_files\":true");
    put_strings(job, "argv", &plan->arguments, 1);
    put_strings(job, "env", &plan->environment, 0);
    buffer_append_byte(job, '}');
}

static void write_run_frame(struct plan *plan)
{
    SCOPED_BUFFER struct buffer job = {0};
    write_job(&job, plan);
    struct slice code = plan->source.text;
    if (plan->source.language == LANGUAGE_TYPESCRIPT || plan->source.language == LANGUAGE_WASM)
        code = buffer_slice(&plan->compiled.text);

    struct buffer *out = &plan->run_frame;
    size_t mark = frame_begin(out, FRAME_RUN);
    frame_put_bytes(out, buffer_slice(&job));
    frame_put_bytes(out, code);
    frame_put_bytes(out, plan->source.language == LANGUAGE_TYPESCRIPT ? plan->source.text : (struct slice){0});
    frame_put_bytes(out, buffer_slice(&plan->request.input));
    frame_put_bytes(out, buffer_slice(&plan->request.args));
    frame_end(out, mark);
    out->failed |= job.failed;
}

bool plan_complete(struct plan *plan, struct error *error)
{
    const struct request *request = &plan->request;
    list_arguments(plan);
    list_environment(plan);
    write_run_frame(plan);
    plan->launch = (struct launch){
        .timeout = request->limits.timeout,
        .cpu = request->limits.cpu,
        .fuel = request->limits.fuel,
        .ram = request->limits.ram,
        .disk = request->limits.disk,
        .seeded = request->seeded,
        .seed = request->seed,
        .standard_input = buffer_slice(&request->standard_input),
        .files = buffer_slice(&request->files),
    };
    if (plan->source.language == LANGUAGE_WASM) {
        plan->launch.module = plan->source.text;
        plan->launch.entry = request->entry;
        plan->launch.arguments = buffer_slice(&plan->arguments);
        plan->launch.environment = buffer_slice(&plan->environment);
    }
    return !(plan->arguments.failed || plan->environment.failed || plan->run_frame.failed) || fail_no_memory(error);
}

void plan_free(struct plan *plan)
{
    request_free(&plan->request);
    compiled_free(&plan->compiled);
    buffer_free(&plan->arguments);
    buffer_free(&plan->environment);
    buffer_free(&plan->run_frame);
}
