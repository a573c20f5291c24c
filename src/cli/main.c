#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/text.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cloche.h"

static const struct command {
    const char *name;
    verb *run;
    const char *help;
} commands[] = {
    {"run", run_verb, "run one piece of code in a fresh sandbox"},
    {"exec", exec_verb, "run a command in a fresh sandbox, in the current folder"},
    {"changes", changes_verb, "show, apply or discard what a sandbox has changed in a folder"},
    {"sandbox", sandbox_verb, "list, remove, export or import persistent sandboxes"},
    {"warm", warm_verb, "list or stop the residents that keep interpreters warm for run --warm"},
    {"batch", batch_verb, "run a file of requests, one a line"},
    {"serve", serve_verb, "run code for the holders of tokens, over HTTP"},
    {"mcp", mcp_verb, "be an assistant's MCP server, on standard input and output"},
    {"skill", skill_verb, "print a SKILL.md that tells an agent what a policy lets its code use"},
    {"doctor", doctor_verb, "try each engine, and say what isolation it gets here"},
    {"log", log_verb, "list past runs, or show one with its tasks and host calls"},
    {"token", token_verb, "create, list, explain or revoke the tokens that agents hold"},
    {"approve", approve_verb, "decide the plans and calls that wait for a person"},
    {"console", console_verb, "get a link that signs in to a server's console, or list its passkeys"},
    {"wallet", wallet_verb, "show what has been spent, and what is left"},
    {"verify", verify_verb, "check receipts"},
    {"prune", prune_verb, "free what has not been used for a time, and archive old receipts"},
    {"vm", vm_verb, "build the image and snapshots of the vm engine"},
    {"rust", rust_verb, "install the toolchain that Rust code needs"},
    {"replay", replay_verb, "run a recorded run again, with no effect, and compare"},
};

static int cancel_fd = -1;

static void on_interrupt(int number)
{
    (void)number;
    int saved = errno;
    eventfd_write(cancel_fd, 1);
    errno = saved;
}

/* A second signal kills this process outright, and its workers die with it. */
static bool catch_interrupts(void)
{
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return cancel_fd >= 0 && sigaction(SIGINT, &action, NULL) == 0 && sigaction(SIGTERM, &action, NULL) == 0;
}

/* Otherwise a worker's socket could be given the number of stdout, and be sent what is printed. */
static bool fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) /* NOLINT(android-cloexec-open) */
            return false;
    return true;
}

static void print_help(FILE *out)
{
    fputs("Cloche runs untrusted code in a fresh sandbox.\n\nUsage: cloche VERB [FLAGS]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].help);
    fputs("\nExamples:\n"
          "  cloche run -c '6 * 7'\n"
          "  cloche run script.ts --timeout 2s --ram 64MB --json\n"
          "  cloche exec -- make test\n"
          "  cloche batch requests.jsonl --output answers.jsonl\n"
          "\nSee cloche VERB --help for its flags, and cloche --version.\n",
          out);
}

static int dispatch(const struct command *command, char **words)
{
    struct supervisor supervisor;
    struct error error;
    if (!fill_standard_descriptors() || !catch_interrupts() || !supervisor_open(&supervisor)) {
        fail_errno(&error, ERROR_UNAVAILABLE, "cannot start");
        return terminal_fail(&error);
    }
    int status = command->run(&supervisor, words, cancel_fd);
    supervisor_close(&supervisor);
    if (supervisor.log->error.type)
        terminal_say("cloche: warning: not every run was logged: %s", supervisor.log->error.message);
    return status;
}

int main(int argc, char **argv)
{
    struct slice word = slice_of(argc > 1 ? argv[1] : "");
    if (slice_is(word, "--version") || slice_is(word, "-V"))
        return puts("cloche " CLOCHE_VERSION) < 0;
    if (argc < 2 || slice_is(word, "--help") || slice_is(word, "-h") || (slice_is(word, "help") && argc == 2)) {
        print_help(argc < 2 ? stderr : stdout);
        return argc < 2 ? 2 : 0;
    }
    bool wants_help = slice_is(word, "help");
    if (wants_help)
        word = slice_of(argv[2]);

    const struct command *nearest = commands;
    for (const struct command *command = commands; command < commands + COUNT_OF(commands); command++) {
        if (slice_is(word, command->name))
            return dispatch(command, wants_help ? (char *[]){"--help", NULL} : argv + 2);
        if (text_distance(word, slice_of(command->name)) < text_distance(word, slice_of(nearest->name)))
            nearest = command;
    }
    struct error error;
    fail(&error, ERROR_INVALID_REQUEST, "unknown verb %.*s", SHOWN(word));
    error_set_hint(&error, "try cloche %s, or see cloche --help",
                   text_distance(word, slice_of(nearest->name)) < 3 ? nearest->name : "run");
    return terminal_fail(&error);
}
