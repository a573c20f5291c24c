#include "supervisor/replay/recording.h"

#include "base/digest.h"

#define MAGIC "cloche-recording "
#define CHECKSUM_LENGTH (sizeof(struct digest) - 1)
/* Scratch space is the worker's memory, and the file says how much there may be. */
#define MAX_DISK (4 * GIGABYTE)

void take_write_start(struct buffer *out, const struct take *take)
{
    const struct launch *launch = &take->launch;
    const uint64_t numbers[] = {take->table,    launch->fuel,  launch->ram,    launch->disk,
                                launch->seeded, launch->epoch, launch->returns};
    const struct slice parts[] = {take->task,          launch->standard_input, launch->files, launch->arguments,
                                  launch->environment, launch->module,         launch->entry, launch->mounts};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        frame_put_bytes(out, parts[i]);
}

void take_write_end(struct buffer *out, const struct take *take)
{
    const struct report *report = &take->report;
    const uint64_t numbers[] = {report->ending, report->exit_status, report->cpu, report->ram, report->fuel};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    for (const struct mark *mark = take->marks; mark < take->marks + STREAM_COUNT; mark++) {
        frame_put_number(out, mark->length);
        frame_put_bytes(out, (struct slice){(const char *)mark->digest, sizeof mark->digest});
    }
    frame_put_bytes(out, take->launch.tape);
}

static void read_start(struct frame *fields, unsigned version, struct take *take)
{
    struct launch *launch = &take->launch;
    take->table = frame_take_number(fields);
    launch->fuel = frame_take_number(fields);
    launch->ram = frame_take_number(fields);
    launch->disk = smaller(frame_take_number(fields), MAX_DISK);
    launch->seeded = frame_take_number(fields) != 0;
    launch->epoch = frame_take_number(fields);
    launch->returns =
        version < 2 ? RETURNS_OUTPUT : (enum returns)smaller(frame_take_number(fields), RETURNS_TASK_CHANGES);
    struct slice *const parts[] = {&take->task,          &launch->standard_input, &launch->files, &launch->arguments,
                                   &launch->environment, &launch->module,         &launch->entry, &launch->mounts};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = frame_take_bytes(fields);
}

bool take_read(struct slice *takes, unsigned version, struct take *take)
{
    struct frame fields = {.rest = *takes};
    *take = (struct take){.launch.taping = TAPING_PLAY};
    read_start(&fields, version, take);
    uint64_t ending = frame_take_number(&fields);
    take->report.exit_status = (uint32_t)frame_take_number(&fields);
    take->report.cpu = frame_take_number(&fields);
    take->report.ram = frame_take_number(&fields);
    take->report.fuel = frame_take_number(&fields);
    for (struct mark *mark = take->marks; mark < take->marks + STREAM_COUNT; mark++) {
        mark->length = frame_take_number(&fields);
        struct slice digest = frame_take_bytes(&fields);
        if (digest.length != sizeof mark->digest)
            return false;
        memcpy(mark->digest, digest.data, digest.length);
    }
    take->launch.tape = frame_take_bytes(&fields);
    if (fields.broken || ending >= ENDING_OFF_TAPE || ending == ENDING_FAULT)
        return false;
    take->report.ending = (enum ending)ending;
    *takes = fields.rest;
    return true;
}

void recording_write_head(struct buffer *out, const struct recording *recording)
{
    const struct slice parts[] = {recording->run_id,  recording->fate,        recording->language,
                                  recording->runtime, recording->package_set, recording->error_type};
    buffer_format(out, MAGIC "%d\n", RECORDING_VERSION);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        frame_put_bytes(out, parts[i]);
    frame_put_number(out, recording->answering);
}

void recording_write_checksum(struct buffer *out)
{
    struct digest digest = digest_of(buffer_slice(out));
    buffer_append_text(out, digest.hex);
}

const char *recording_explain(struct slice fate)
{
    if (slice_is(fate, RECORDING_TOO_LARGE))
        return "what it was given came to more than the limit of 64 MB";
    if (slice_is(fate, RECORDING_HOLDS_SECRET))
        return "one of the policy's secrets was among what it was given";
    return slice_is(fate, RECORDING_KEPT) ? NULL : "the file could not be written";
}

static bool is_hex(struct slice text, size_t length)
{
    for (size_t i = 0; i < text.length; i++)
        if (!slice_has(slice_of("0123456789abcdef"), text.data[i]))
            return false;
    return text.length == length;
}

static bool has_sound_takes(const struct recording *recording)
{
    struct take take;
    uint64_t count = 0;
    for (struct slice rest = recording->takes; rest.length; count++)
        if (!take_read(&rest, recording->version, &take))
            return false;
    return recording->answering >= 1 && recording->answering <= count;
}

static bool refuse_damaged(const char *how, struct error *error)
{
    fail(error, ERROR_INVALID_REQUEST, "the recording is damaged: %s", how);
    return with_hint(error, "copy it again, or record the run again");
}

bool recording_read(struct slice file, struct recording *recording, struct error *error)
{
    if (!slice_starts(file, MAGIC)) {
        fail(error, ERROR_INVALID_REQUEST, "the file is not a recording");
        return with_hint(error, "make one with cloche run --record, and give that run's id");
    }
    struct slice body = slice_first(file, file.length - smaller(file.length, CHECKSUM_LENGTH));
    struct frame fields = {.rest = slice_after(body, strlen(MAGIC))};
    struct slice version = slice_split(&fields.rest, '\n');
    recording->version = slice_is(version, "1") ? 1 : slice_is(version, "2") ? 2 : 0;
    if (version.length && version.length < 8 && is_hex(version, version.length) && !recording->version) {
        fail(error, ERROR_INVALID_REQUEST, "the recording is of version %.*s, and this Cloche reads up to version %d",
             SHOWN(version), RECORDING_VERSION);
        return with_hint(error, "replay it with the Cloche that made it");
    }
    struct digest digest = digest_of(body);
    if (!slice_ends(file, digest.hex))
        return refuse_damaged("its checksum is wrong", error);
    struct slice *const parts[] = {&recording->run_id,  &recording->fate,        &recording->language,
                                   &recording->runtime, &recording->package_set, &recording->error_type};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = frame_take_bytes(&fields);
    recording->answering = frame_take_number(&fields);
    recording->takes = fields.rest;
    if (fields.broken || !recording->version || !is_hex(recording->run_id, 32) ||
        (recording->package_set.length && !is_hex(recording->package_set, 64)))
        return refuse_damaged("its head is malformed", error);
    const char *reason = recording_explain(recording->fate);
    if (reason)
        return fail(error, ERROR_INVALID_REQUEST, "the run was not recorded, because %s", reason);
    return has_sound_takes(recording) || refuse_damaged("a sandbox in it is malformed", error);
}
