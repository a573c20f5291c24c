/* Each job is a thread that reads a line, runs it, and files its answer. Whoever files the answer that is due
 * next writes out all that are ready. Reading stops while too many wait, which keeps memory constant. */
#include <inttypes.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/file.h"
#include "cli/batch/progress.h"
#include "cli/batch/ray_batch.h"
#include "cli/batch/resume.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "model/units.h"
#include "supervisor/policy_file.h"

#define MAX_JOBS 256
#define MAX_RAY_JOBS 1000000
#define WINDOW 4096
#define MOST_WAITING_BYTES (64 * MEGABYTE)

static const char usage[] = "Usage: cloche batch [FLAGS] (FILE | -)\n\n"
                            "Reads one JSON request a line, and writes one envelope a line, in the same order.\n"
                            "Flags are defaults for each request. A bad line gets its own error and the rest go on.\n"
                            "Exit status: 0 if every line was answered, whatever the answers.\n";

static const char examples[] = "  cloche batch requests.jsonl --timeout 5s > answers.jsonl\n"
                               "  cloche batch requests.jsonl --jobs 8 --output answers.jsonl --resume\n"
                               "  cloche batch requests.jsonl --ray auto --output answers.jsonl\n"
                               "  echo '{\"id\": 1, \"code\": \"6 * 7\"}' | cloche batch -\n";

struct answer {
    struct buffer json; /* empty until it is filed */
    uint64_t position;
    bool success;
};

struct batch {
    struct supervisor *supervisor;
    struct run_options options;

    pthread_mutex_t input_lock; /* taken before the other */
    struct lines input;
    uint64_t read_count;

    pthread_mutex_t output_lock;
    pthread_cond_t room;
    int output;
    bool output_is_terminal;
    struct answer *waiting; /* a ring of WINDOW */
    uint64_t waiting_bytes;
    uint64_t written_count;
    struct progress progress;
    struct error error; /* why the batch stopped early */
};

/* With the output lock held. The runs in progress are cancelled, since their answers could not be written. */
static void stop(struct batch *batch, const struct error *error)
{
    if (!batch->error.type)
        batch->error = *error;
    eventfd_write(batch->options.cancel, 1);
    pthread_cond_broadcast(&batch->room);
}

static bool await_room(struct batch *batch)
{
    pthread_mutex_lock(&batch->output_lock);
    while (!batch->error.type &&
           (batch->read_count - batch->written_count >= WINDOW || batch->waiting_bytes > MOST_WAITING_BYTES))
        pthread_cond_wait(&batch->room, &batch->output_lock);
    bool going_on = !batch->error.type;
    pthread_mutex_unlock(&batch->output_lock);
    return going_on;
}

static void write_ready(struct batch *batch)
{
    for (struct answer *next = NULL; (next = &batch->waiting[batch->written_count % WINDOW])->json.length;) {
        if (batch->output_is_terminal)
            progress_hide(&batch->progress);
        if (!(batch->output_is_terminal ? terminal_write : file_write_all)(batch->output, buffer_slice(&next->json))) {
            struct error error;
            fail_errno(&error, ERROR_INTERNAL, "cannot write the answers");
            stop(batch, &error);
            batch->output = -1;
            return;
        }
        batch->written_count++;
        batch->waiting_bytes -= next->json.length;
        batch->progress.count++;
        batch->progress.failures += !next->success;
        batch->progress.position = next->position;
        buffer_free(&next->json);
    }
    progress_draw(&batch->progress);
    pthread_cond_broadcast(&batch->room);
}

/* A cancelled run is not an answer: it is left for --resume. */
static void file_answer(struct batch *batch, uint64_t index, struct answer *answer, const struct envelope *envelope)
{
    struct error error = {0};
    answer->success = envelope_is_success(envelope);
    envelope_write(&answer->json, envelope);
    buffer_append_byte(&answer->json, '\n');
    if (envelope->outcome.failure.type == ERROR_CANCELLED)
        fail(&error, ERROR_CANCELLED, "cancelled");
    else if (answer->json.failed)
        fail_no_memory(&error);

    pthread_mutex_lock(&batch->output_lock);
    if (error.type) {
        buffer_free(&answer->json);
        stop(batch, &error);
    } else {
        batch->waiting[index % WINDOW] = *answer;
        batch->waiting_bytes += answer->json.length;
        write_ready(batch);
    }
    pthread_mutex_unlock(&batch->output_lock);
}

static void name_the_line(struct failure *failure, uint64_t number)
{
    struct buffer message = {0};
    buffer_format(&message, "line %" PRIu64 ": %s", number, buffer_text(&failure->message));
    buffer_free(&failure->message);
    failure->message = message;
}

static bool answer_one(struct batch *batch, struct buffer *line)
{
    struct error error = {0};
    pthread_mutex_lock(&batch->input_lock);
    enum line_status status = await_room(batch) ? lines_next(&batch->input, line, &error) : LINE_END;
    uint64_t index = batch->read_count++;
    uint64_t number = batch->input.number;
    struct answer answer = {.position = batch->input.position};
    batch->read_count -= status == LINE_END || status == LINE_FAILED;
    pthread_mutex_unlock(&batch->input_lock);

    if (status == LINE_FAILED) {
        pthread_mutex_lock(&batch->output_lock);
        stop(batch, &error);
        pthread_mutex_unlock(&batch->output_lock);
    }
    if (status == LINE_END || status == LINE_FAILED)
        return false;
    struct envelope envelope;
    if (status == LINE_READ)
        supervisor_run(batch->supervisor, buffer_slice(line), &batch->options, &envelope);
    else
        supervisor_refuse(&error, &envelope);
    if (envelope.outcome.failure.type == ERROR_INVALID_REQUEST)
        name_the_line(&envelope.outcome.failure, number);
    file_answer(batch, index, &answer, &envelope);
    envelope_free(&envelope);
    return true;
}

static void *work(void *batch)
{
    SCOPED_BUFFER struct buffer line = {0};
    while (answer_one(batch, &line)) {
    }
    return NULL;
}

static bool answer_here(struct batch *batch, uint64_t jobs, struct error *error)
{
    batch->waiting = calloc(WINDOW, sizeof *batch->waiting);
    if (!batch->waiting)
        return fail_no_memory(error);
    batch->output_is_terminal = isatty(batch->output);

    /* With fewer threads than were asked for, the batch is only slower. */
    pthread_t threads[MAX_JOBS];
    size_t started = 0;
    while (started + 1 < jobs && pthread_create(&threads[started], NULL, work, batch) == 0)
        started++;
    work(batch);
    while (started)
        pthread_join(threads[--started], NULL);

    for (size_t i = 0; i < WINDOW; i++)
        buffer_free(&batch->waiting[i].json);
    free(batch->waiting);
    *error = batch->error;
    return !error->type;
}

/* A wrong flag is one mistake, not one on every line. */
static bool check_defaults(yyjson_val *defaults, struct error *error)
{
    if (yyjson_obj_get(defaults, "code"))
        return fail(error, ERROR_INVALID_REQUEST, "-c does not go with batch: each line has its own code");
    struct request request;
    bool sound = request_parse(&request, slice_of("{\"code\":\"\"}"), (struct request_layers){NULL, defaults}, error);
    request_free(&request);
    return sound;
}

struct batch_flags {
    const char *jobs;
    const char *output;
    const char *resume;
    const char *json;
    const char *policy;
    const char *ray;
    const char *supervisor;
};

static bool answer_all(struct batch *batch, const struct batch_flags *flags, uint64_t jobs, uint64_t answered,
                       struct error *error)
{
    batch->progress = progress_start(batch->input.fd, batch->input.position, answered);
    struct ray_batch cluster = {
        .settings = {flags->ray, flags->supervisor, flags->jobs ? jobs : 0},
        .folder = batch->supervisor->folder,
        .input = &batch->input,
        .defaults = batch->options.layers.defaults,
        .output = batch->output,
        .progress = &batch->progress,
    };
    bool is_whole = flags->ray ? ray_batch_answer(&cluster, error) : answer_here(batch, jobs, error);
    if (is_whole)
        batch->progress.position = batch->progress.size;
    progress_finish(&batch->progress);
    return is_whole;
}

static bool check_ray_flags(const struct batch_flags *flags, struct error *error)
{
    if (flags->ray && flags->policy) {
        fail(error, ERROR_INVALID_REQUEST, "--policy does not go with --ray: each node would have caps of its own");
        return with_hint(error, "make a token of the policy, put it in CLOCHE_TOKEN, and name --supervisor");
    }
    if (flags->supervisor && !flags->ray)
        return fail(error, ERROR_INVALID_REQUEST, "--supervisor needs --ray");
    if ((flags->ray && !*flags->ray) || (flags->supervisor && !*flags->supervisor))
        return fail(error, ERROR_INVALID_REQUEST, "%s needs an address", *flags->ray ? "--supervisor" : "--ray");
    return true;
}

static bool count_jobs(const char *flag, uint64_t most, uint64_t *jobs, struct error *error)
{
    cpu_set_t processors;
    *jobs = sched_getaffinity(0, sizeof processors, &processors) == 0 ? (uint64_t)CPU_COUNT(&processors) : 1;
    *jobs = smaller(*jobs, most);
    return !flag || (units_parse_count(slice_of(flag), jobs) && *jobs >= 1 && *jobs <= most) ||
           fail(error, ERROR_INVALID_REQUEST, "--jobs must be a whole number from 1 to %" PRIu64 ", not %s", most,
                flag);
}

static bool run_batch(struct batch *batch, struct command_line *line, const struct batch_flags *flags,
                      struct error *error)
{
    bool from_stdin = line->operand && strcmp(line->operand, "-") == 0;
    uint64_t jobs = 0;
    if (!line->operand)
        return fail(error, ERROR_INVALID_REQUEST, "batch needs a file of requests, or - for standard input");
    if (from_stdin && line->has_read_stdin)
        return fail(error, ERROR_INVALID_REQUEST, "standard input (-) is named twice, but can be read only once");
    if (flags->resume && !flags->output)
        return fail(error, ERROR_INVALID_REQUEST, "--resume needs --output, the file of answers to go on from");
    batch->options.layers.defaults = command_line_fields(line, error);
    if (error->type || !check_defaults(batch->options.layers.defaults, error) ||
        !count_jobs(flags->jobs, flags->ray ? MAX_RAY_JOBS : MAX_JOBS, &jobs, error))
        return false;

    SCOPED_FD int input = from_stdin ? -1 : file_open(line->operand, error);
    batch->input = (struct lines){from_stdin ? STDIN_FILENO : input, from_stdin ? "standard input" : line->operand,
                                  line->cancel, MAX_REQUEST_SIZE};
    uint64_t answered = 0;
    SCOPED_FD int output =
        flags->output && !error->type ? resume_open(flags->output, flags->resume, &batch->input, &answered, error) : -1;
    batch->output = flags->output ? output : STDOUT_FILENO;
    if (!error->type && !answer_all(batch, flags, jobs, answered, error) && flags->output &&
        (batch->progress.count || !error->hint[0]))
        error_set_hint(error, "%" PRIu64 " answers are in %s; go on with --resume", batch->progress.count,
                       flags->output);
    lines_free(&batch->input);
    return !error->type;
}

int batch_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct batch_flags flags = {0};
    const struct option options[] = {
        {"--jobs", "N", "how many run at once (the number of processors)", &flags.jobs},
        {"--output", "FILE", "write the answers here, not to standard output", &flags.output},
        {"--resume", NULL, "go on after the last answer in --output", &flags.resume},
        {"--policy", "FILE", "tools, secrets, and defaults for the other flags, in TOML", &flags.policy},
        {"--ray", "ADDRESS", "run them on a Ray cluster: HOST:PORT, or auto", &flags.ray},
        {"--supervisor", "URL", "with --ray, where those that need tools or hosts go (CLOCHE_TOKEN)",
         &flags.supervisor},
        {"--json", NULL, "changes nothing: the answers are always JSON", &flags.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"batch", options, cancel};
    struct batch batch = {
        .supervisor = supervisor,
        .options = {.cancel = cancel, .on_waiting = terminal_announce},
        .input_lock = PTHREAD_MUTEX_INITIALIZER,
        .output_lock = PTHREAD_MUTEX_INITIALIZER,
        .room = PTHREAD_COND_INITIALIZER,
    };
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    batch.options.policy = &policy;
    bool allow_weaker = command_line_value(&line, "allow_weaker")->length;
    return parsed && check_ray_flags(&flags, &error) &&
                   (!flags.policy || policy_load(&policy, flags.policy, allow_weaker, &error)) &&
                   run_batch(&batch, &line, &flags, &error)
               ? 0
               : terminal_fail(&error);
}
