/* What the supervisor reads from an egress helper that has been taken over, and the refusals that an init reports. */
#include <fcntl.h>
#include <sys/socket.h>

#include "base/text.h"
#include "broker/gate.h"
#include "broker/network/records.h"
#include "fuzzing.h"
#include "network.h"
#include "oracle.h"
#include "wire/parcel.h"

#define MOST_FRAMES 32

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(network_connect) __real_network_connect, __wrap_network_connect;
typeof(gate_ask) __wrap_gate_ask;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static struct slice sections;
static int control = -1;
static int questions = -1;
static struct buffer asked;

/* Sends the frames of the next section, and then an end of file. */
static void say(int socket)
{
    SCOPED_BUFFER struct buffer frames = {0};
    struct slice lines = slice_split(&sections, '\f');
    for (int i = 0; i < MOST_FRAMES && lines.length; i++)
        put_frame(&frames, slice_split(&lines, '\n'));
    CHECK(send(socket, buffer_text(&frames), frames.length, MSG_DONTWAIT) >= 0 && shutdown(socket, SHUT_WR) == 0);
}

static void take_session(const int *fds)
{
    close_fd(&control);
    control = fcntl(fds[0], F_DUPFD_CLOEXEC, 0);
    say(control);
    if (fds[2] >= 0 && questions < 0)
        say(questions = fcntl(fds[2], F_DUPFD_CLOEXEC, 0));
}

static int fetches[MOST_FRAMES];
static size_t fetch_count;

int __wrap_network_connect(struct network *network, struct error *error)
{
    SCOPED_FD int real = __real_network_connect(network, error);
    int ends[2];
    CHECK(real >= 0 && fetch_count < MOST_FRAMES && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    say(fetches[fetch_count++] = ends[1]);
    return ends[0];
}

/* A person is shown one public host and its port, and each only once. Even ports are approved. */
bool __wrap_gate_ask(struct host_call *call)
{
    SCOPED_JSON yyjson_doc *document = must_parse(&call->body);
    yyjson_val *root = yyjson_doc_get_root(document);
    struct slice host = json_member(root, "host");
    struct in6_addr address;
    CHECK(yyjson_obj_size(root) == 2 && text_is_made_of(host, "-_.:[]") && !slice_is(host, "localhost"));
    CHECK(!address_parse(host.data, &address) || address_is_public(&address));
    CHECK(!has_text(buffer_slice(&asked), buffer_text(&call->body)));
    buffer_append(&asked, buffer_slice(&call->body));
    return number_in(json_word(yyjson_obj_get(root, "port"))) % 2 == 0 || fail(&call->error, ERROR_DENIED, "no");
}

static void begin(struct slice input)
{
    sections = input;
    network_replace_helper(take_session);
}

static void end(void)
{
    while (fetch_count)
        close(fetches[--fetch_count]);
    close_fd(&control);
    close_fd(&questions);
    buffer_free(&asked);
}

/* A line of a guest's calls. Then, separated by form feeds, the frames on the session's socket, and on each request's.
 */
static bool take_calls(struct slice input)
{
    SCOPED_BUFFER struct buffer replies = {0};
    struct slice calls = slice_split(&input, '\n');
    begin(input);
    bool is_answered = network_call(oracle_policy(false), calls, &replies);
    end();
    return is_answered;
}

/* Returns whether any was approved. */
static bool read_answers(void)
{
    bool has_approval = false;
    for (;;) {
        SCOPED_PARCEL struct parcel answer;
        struct error refusal;
        if (!parcel_receive(questions, &answer))
            return has_approval;
        egress_error_take(&answer.frame, &refusal);
        CHECK(frame_is_spent(&answer.frame) && refusal.type != ERROR_TASK);
        has_approval |= !refusal.type;
    }
}

/* The frames on the session's socket, which an init is given part of; and after a form feed, the questions. */
static bool take_questions(struct slice input)
{
    static struct policy policy;
    if (!policy.document)
        must_read_policy(&policy, "{}");
    policy.asks_for_hosts = true;
    struct error error = {0};
    struct broker_session budgets = {0};
    struct network network = {0};
    struct broker broker = {&policy, &policy.granted, .egress = &(struct egress){0}, .session = &budgets};
    struct network_user user = {&network, &broker, &(struct grants){&policy.granted.hosts, .asks = true}};
    SCOPED_BUFFER struct buffer for_init = {0};
    SCOPED_BUFFER struct buffer collected = {0};
    begin(input);
    network_enter(&user);
    bool is_prepared = network_prepare_guest(&user, &for_init, &error) || refused(&error);
    bool has_approval = read_answers();
    network_leave(&user, COLLECT_CLOSES, &collected);
    network_close(&network);
    CHECK(!has_approval || asked.length);
    broker_session_close(&budgets);
    end();
    return is_prepared && has_approval;
}

/* The fields of a FRAME_REFUSED. Whatever they are, the result is a denial, and no request. */
static bool take_refusal(struct slice input)
{
    const struct policy *policy = oracle_policy(false);
    __attribute__((cleanup(host_call_free))) struct host_call call = {&(struct broker){policy, &policy->granted}};
    SCOPED_BUFFER struct buffer payload = {0};
    struct error trouble = {0};
    put_fields(&payload, input);
    if (!records_take_refusal(buffer_slice(&payload), true, &call, &trouble, &(bool){false}))
        return false;
    check_records(&call);
    CHECK(trouble.type == ERROR_DENIED && call.denials.length && !call.host_requests.length && !call.had_effect);
    for (const char *each = trouble.message; *each; each++)
        CHECK(*each >= ' ' && *each <= '~');
    return true;
}

const struct part parts[] = {{"questions", take_questions}, {"refusal", take_refusal}, {"calls", take_calls}, {0}};
