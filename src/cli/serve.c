#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#include "authority/run_entry.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "model/units.h"
#include "server/ports/origin.h"
#include "server/server.h"

#define AT(member) offsetof(struct server_settings, member)
#define MOST_DESCRIPTORS 65536

static const char usage[] = "Usage: cloche serve [FLAGS]\n\n"
                            "Runs code for the holders of tokens, over HTTP. SIGTERM or Ctrl-C stops it gracefully.\n";

static const char examples[] =
    "  TOKEN=$(cloche token create --policy policy.toml)\n"
    "  cloche serve --listen 7420 &\n"
    "  curl -H \"Authorization: Bearer $TOKEN\" -d '{\"code\": \"6 * 7\"}' http://127.0.0.1:7420/v1/runs\n";

/* clang-format off */
static const struct number {
    struct option option;
    size_t offset;
    uint64_t least;
    uint64_t most;
} numbers[] = {
    {{"--jobs", "N", "how many run at once (4 a processor, and 16 at least)"}, AT(jobs), 1, 4096},
    {{"--max-queue", "N", "how many may wait (1024)"}, AT(max_queue), 0, 65536},
    {{"--max-sandboxes", "N", "live sandboxes and snapshots (512)"}, AT(max_sandboxes), 0, 65536},
    {{"--max-memory", "SIZE", "for all calls and sandboxes (3/4 of the machine's, and 2GB at least)"}, AT(max_memory), MEGABYTE,
     65536 * GIGABYTE},
    {{"--max-connections", "N", "open connections (2048)"}, AT(max_connections), 1, 65536},
    {{"--share", "N", "the percentage of each of those that one tree of tokens may take (75)"}, AT(share), 1, 100},
    {{"--max-body", "SIZE", "one request's body (400MB)"}, AT(max_body), KILOBYTE, MAX_REQUEST_SIZE},
    {{"--client-timeout", "TIME", "to send the headers, and the longest stall after them (10s)"}, AT(client_timeout),
     MILLISECOND, 3600 * SECOND},
    {{"--grace", "TIME", "for requests to finish once the server is told to stop (10s)"}, AT(grace), 0, 86400 * SECOND},
    {{"--retention", "TIME", "prune what has been unused for this long, as cloche prune does (never)"}, AT(retention), SECOND,
     SECOND * 86400 * 36500},
};
/* clang-format on */

static bool read_number(const struct number *number, const char *text, struct server_settings *settings,
                        struct error *error)
{
    uint64_t *value = (uint64_t *)((char *)settings + number->offset);
    const char *flag = number->option.flag;
    bool is_size = strcmp(number->option.argument, "SIZE") == 0;
    bool is_time = strcmp(number->option.argument, "TIME") == 0;
    if ((is_size   ? units_parse_size
         : is_time ? units_parse_duration
                   : units_parse_count)(slice_of(text), value) &&
        *value >= number->least && *value <= number->most)
        return true;
    if (!is_size && !is_time)
        return fail(error, ERROR_INVALID_REQUEST, "%s must be a whole number from %" PRIu64 " to %" PRIu64 ", not %s",
                    flag, number->least, number->most, text);
    struct units_text (*show)(uint64_t) = is_size ? units_show_size : units_show_duration;
    return fail(error, ERROR_INVALID_REQUEST, "%s must be from %s to %s, with its unit, not %s", flag,
                show(number->least).text, show(number->most).text, text);
}

static bool check_hostnames(const char *hostnames, struct error *error)
{
    for (struct slice rest = slice_of(hostnames); rest.length;)
        if (!text_is_made_of(slice_split(&rest, ','), ".-_"))
            return fail(error, ERROR_INVALID_REQUEST,
                        "--hostname takes names with commas between them, and no scheme, port or *, not %s", hostnames);
    return true;
}

/* A container's limit is the one at the root of the cgroups that it sees. */
static uint64_t machine_memory(void)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = 0;
    struct error ignored;
    SCOPED_BUFFER struct buffer text = {0};
    bool is_limited = file_read("/sys/fs/cgroup/memory.max", KILOBYTE, -1, &text, &ignored) &&
                      units_parse_size(slice_trim(buffer_slice(&text)), &limit);
    return is_limited ? smaller(memory, limit) : memory;
}

static void warn(const struct error *error)
{
    terminal_say("cloche: warning: %s", error->message);
}

static void tell(void *context, const char *what)
{
    (void)context;
    terminal_say("cloche: %s", what);
}

static struct server_settings default_settings(void)
{
    cpu_set_t processors;
    uint64_t count = sched_getaffinity(0, sizeof processors, &processors) == 0 ? (uint64_t)CPU_COUNT(&processors) : 1;
    return (struct server_settings){
        .jobs = larger(4 * count, 16),
        .max_queue = 1024,
        .max_sandboxes = 512,
        .max_memory = larger(machine_memory() / 4 * 3, 2 * GIGABYTE),
        .max_body = MAX_REQUEST_SIZE,
        .max_connections = 2048,
        .share = 75,
        .client_timeout = 10 * SECOND,
        .grace = 10 * SECOND,
        .warn = warn,
        .tell = tell,
    };
}

/* process_spawn() gives every child the default signals again. */
static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = larger(limit.rlim_cur, smaller(limit.rlim_max, MOST_DESCRIPTORS));
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* A passkey needs a name, and a browser trusts plain HTTP only from this one. */
static void announce_console(const struct listener *listener)
{
    struct slice host = slice_of(listener->host);
    struct slice port = slice_after_last(slice_of(listener->address), ':');
    if (listener->is_path || (listener->is_local ? slice_starts(host, "127.") && !slice_is(host, "127.0.0.1")
                                                 : !slice_is(host, "0.0.0.0") && !slice_is(host, "::")))
        terminal_say("cloche: the console is at /console/ behind a proxy; for a link, run cloche console --url URL");
    else
        terminal_say("cloche: the console is at http://localhost:%s/console/; for a link, run cloche console%s%s",
                     port.data,
                     slice_is(port, "7420") ? "" : " --url http://localhost:", slice_is(port, "7420") ? "" : port.data);
}

static void announce(const struct listener *listener, bool as_json)
{
    if (as_json) {
        SCOPED_BUFFER struct buffer json = {0};
        buffer_append_text(&json, "{\"address\":");
        json_write_string(&json, slice_of(listener->address));
        buffer_append_text(&json, "}\n");
        terminal_write(STDOUT_FILENO, buffer_slice(&json));
    } else {
        terminal_say("cloche: listening on %s", listener->address);
        announce_console(listener);
    }
    if (!listener->is_local)
        terminal_say("cloche: warning: this is plain HTTP, so tokens cross the network in the clear");
}

static bool serve(struct supervisor *supervisor, const char *address, const struct server_settings *settings,
                  bool allow_weaker, bool as_json, int cancel, struct error *error)
{
    prepare_process();
    __attribute__((cleanup(listener_close))) struct listener listener;
    __attribute__((cleanup(gateway_stop))) struct gateway gateway = {supervisor->folder, allow_weaker, warn,
                                                                     .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!listener_open(&listener, address, error) || !run_entry_tidy(supervisor->ledger, error) ||
        !gateway_start(&gateway, error))
        return false;
    announce(&listener, as_json);
    return server_run(supervisor, &listener, &gateway, settings, cancel, error);
}

int serve_verb(struct supervisor *supervisor, char **words, int cancel)
{
    enum {
        OTHERS = 5
    };
    struct server_settings settings = default_settings();
    const char *address = "127.0.0.1:7420";
    const char *json = NULL;
    const char *weaker = NULL;
    const char *texts[COUNT_OF(numbers)] = {0};
    struct option options[OTHERS + COUNT_OF(numbers) + 1] = {
        {"--listen", "ADDRESS", "a port on loopback, HOST:PORT, or a socket's path (127.0.0.1:7420)", &address},
        {"--hostname", "NAMES", "more names to answer to, such as a proxy's, with commas", &settings.hostnames},
        {"--ports-url", "URL", "where other machines reach exposed ports, as https://*.example.net",
         &settings.ports_url},
        {"--allow-weaker", NULL, "start even if there is no Landlock for the process that reads HTTP", &weaker},
        {"--json", NULL, "say the address as JSON, on standard output", &json},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        options[OTHERS + i] = numbers[i].option;
        options[OTHERS + i].value = &texts[i];
    }
    __attribute__((cleanup(command_line_free))) struct command_line line = {"serve", options, cancel, true};
    struct error error = {0};
    bool is_sound = command_line_parse(&line, words, &error) && check_hostnames(settings.hostnames, &error) &&
                    port_origin_check_setting(settings.ports_url, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    if (is_sound && line.operand)
        is_sound = fail(&error, ERROR_INVALID_REQUEST, "serve takes only flags: write --listen %s", line.operand);
    for (size_t i = 0; is_sound && i < COUNT_OF(numbers); i++)
        is_sound = !texts[i] || read_number(&numbers[i], texts[i], &settings, &error);
    return is_sound && serve(supervisor, address, &settings, weaker, json, cancel, &error) ? 0 : terminal_fail(&error);
}
