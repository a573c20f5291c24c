#include "fuzzing.h"

#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/tree.h"
#include "confine/confine.h"
#include "network.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static char folder[MAX_PATH_LENGTH];

void fuzz_fail(const char *file, int line, const char *claim)
{
    fprintf(stderr, "%s:%d: it is not so that %s\n", file, line, claim);
    abort();
}

const char *fuzz_folder(void)
{
    return folder;
}

/* Landlock lets this process empty the folder, but not remove it. */
static void keep_folder(void)
{
    int lifeline[2];
    CHECK(pipe2(lifeline, O_CLOEXEC) == 0);
    pid_t keeper = fork();
    CHECK(keeper >= 0);
    close(lifeline[keeper ? 0 : 1]);
    if (keeper)
        return;
    setsid();
    (void)!read(lifeline[0], &(char){0}, 1);
    tree_remove(AT_FDCWD, folder);
    _exit(0);
}

/* A fault that is found must do no harm: nothing can be written but that folder and the current one, which has
 * libFuzzer's corpus, and an attempt at the network is a crash. */
static void confine(void)
{
    struct error error;
    struct path_rules rules;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && path_rules_open(&rules, false, &error));
    SCOPED_FD int ruleset = rules.ruleset;
    CHECK(path_rules_allow(&rules, AT_FDCWD, "/", PATH_READ, &error));
    CHECK(path_rules_allow(&rules, AT_FDCWD, "/dev/null", PATH_DEVICE, &error));
    CHECK(path_rules_allow(&rules, AT_FDCWD, ".", PATH_PLAIN, &error));
    CHECK(path_rules_allow(&rules, AT_FDCWD, folder, PATH_ANY, &error));
    CHECK(ruleset < 0 || path_rules_apply(ruleset, &error));
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    CHECK(seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(socket), 0) == 0 && seccomp_load(filter) == 0);
    seccomp_release(filter);
}

static void prepare(void)
{
    char home[sizeof folder + 8];
    snprintf(folder, sizeof folder, "%s/cloche-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    CHECK(mkdtemp(folder));
    snprintf(home, sizeof home, "%s/home", folder);
    CHECK(setenv("CLOCHE_HOME", home, 1) == 0 && setenv("CLOCHE_CACHE", home, 1) == 0 &&
          setenv("CLOCHE_LOG", "off", 1) == 0);
    keep_folder();
    confine();
}

bool fuzz_take(struct slice input)
{
    if (!folder[0])
        prepare();
    struct slice name = slice_split(&input, '\n');
    const struct part *part = parts;
    while (part[1].name && !(name.length && name.data[0] == part->name[0]))
        part++;
    bool is_sound = part->take(input);
    network_settle();
    return is_sound;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    fuzz_take((struct slice){(const char *)bytes, count});
    return 0;
}

yyjson_doc *must_parse(const struct buffer *text)
{
    struct error error;
    yyjson_doc *document = json_parse(buffer_slice(text), "it", &error);
    if (!document)
        fprintf(stderr, "%s: %s\n", error.message, buffer_text(text));
    CHECK(document && !text->failed && !slice_has(buffer_slice(text), '\n'));
    return document;
}

void check_json(const struct buffer *text)
{
    yyjson_doc_free(must_parse(text));
}

void check_members(const struct buffer *members)
{
    SCOPED_BUFFER struct buffer object = {.failed = members->failed};
    buffer_append_byte(&object, '{');
    buffer_append(&object, buffer_slice(members));
    buffer_append_byte(&object, '}');
    check_json(&object);
}

bool refused(const struct error *error)
{
    CHECK(error->type != ERROR_NONE && error->message[0]);
    return false;
}

void must_read_policy(struct policy *policy, const char *json)
{
    struct error error;
    *policy = (struct policy){0};
    if (!policy_read_ceiling(policy, slice_of(json), slice_of("/policies/policy.toml"), &error))
        fuzz_fail(__FILE__, __LINE__, error.message);
    for (size_t i = 0; i < policy->secret_count; i++)
        buffer_append_text(&policy->secrets[i].value, SECRET_VALUE);
}

bool has_text(struct slice text, const char *part)
{
    return text.length && memmem(text.data, text.length, part, strlen(part));
}

uint64_t number_in(struct slice word)
{
    bool is_negative = slice_starts(word, "-");
    uint64_t number = 0;
    for (size_t i = is_negative; i < word.length && is_digit(word.data[i]); i++)
        number = number * 10 + (uint64_t)(word.data[i] - '0');
    return is_negative ? -number : number;
}

void put_fields(struct buffer *out, struct slice fields)
{
    for (size_t left = fields.length ? text_count(fields, '\t') + 1 : 0; left; left--) {
        struct slice field = slice_split(&fields, '\t');
        if (slice_starts(field, "#"))
            frame_put_number(out, number_in(slice_after(field, 1)));
        else if (slice_starts(field, "="))
            buffer_append(out, slice_after(field, 1));
        else
            frame_put_bytes(out, field);
    }
}

void put_frame(struct buffer *out, struct slice line)
{
    size_t mark = frame_begin(out, (enum frame_type)(number_in(slice_split(&line, '\t')) % 256));
    put_fields(out, line);
    frame_end(out, mark);
}
