/* A link to an MCP server: one process of it, or one session over HTTP. Many calls may use it at once. */
#pragma once

#include <stdatomic.h>

#include "base/wait.h"
#include "model/policy/policy.h"
#include "wire/protocol.h"

#define MCP_MAX_MESSAGE MAX_VALUE_SIZE
#define MCP_KEPT_STDERR (16 * KILOBYTE)

struct mcp_link {
    const struct policy *policy;
    const struct mcp_server *server;
    atomic_int references;
    atomic_bool is_spent; /* it takes no new call, and ends with the last that is under way */
    atomic_uint_fast64_t last_id;

    /* Fixed by the handshake. */
    const char *revision;
    bool is_stateless;
    struct buffer session;

    struct mcp_process *process;
    struct mcp_network *network;

    /* Under the lock of those who share the link. */
    yyjson_doc *tools;
    uint64_t listed_at;
};

/* One request or notification. Its maker sets the first group, and frees it whatever happens. */
struct mcp_request {
    const char *method;
    struct wait wait;
    bool is_notification;
    bool has_effect;
    struct slice headers; /* more for HTTP, as fields */

    uint64_t id;
    struct buffer text;
    yyjson_doc *answer;
    bool was_sent; /* false only if the server is known not to have acted on it */
    long status;   /* of HTTP */
    enum wait_result waited;
    struct buffer errors; /* the end of a server's stderr, if it failed */
};

#define SCOPED_MCP_REQUEST __attribute__((cleanup(mcp_request_free))) struct mcp_request
void mcp_request_free(struct mcp_request *request);

/* Sets an error that starts with the server's name, and is false. */
#define mcp_fail(link, error, format, ...)                                                                             \
    fail(error, ERROR_TASK, "the MCP server %s " format, (link)->server->common.name.data, ##__VA_ARGS__)

/* Starts or reaches the server, and agrees on a revision. The caller is the one holder. `errors` is as in a request. */
MUST_CHECK struct mcp_link *mcp_link_open(const struct policy *policy, const struct mcp_server *server,
                                          bool allow_weaker, struct wait wait, struct buffer *errors,
                                          struct error *error);
void mcp_link_release(struct mcp_link **held);

/* Sends a request whose params have these members. Returns its result, an object that lives as long as the request. */
MUST_CHECK yyjson_val *mcp_ask(struct mcp_link *link, struct mcp_request *request, struct slice members,
                               struct error *error);

/* Replaces `link->tools`, an array, by what the server has now. */
MUST_CHECK bool mcp_link_list(struct mcp_link *link, struct wait wait, struct error *error);

/* The start of a server's words, for a message. It is scrubbed before it is cut, which could leave part of a secret. */
struct mcp_excerpt {
    char text[304];
};
struct mcp_excerpt mcp_excerpt(const struct policy *policy, struct slice words);

/* For the transports. */

/* Moves bytes from `chunk` to `line`, and says whether that made it whole. The line's end is left out. */
bool mcp_take_line(struct buffer *line, struct slice *chunk);

/* The id of the request that `message` answers, or 0. If it is a request of the server's own, `reply` gets the answer:
 * a ping is answered, and all else is refused. */
uint64_t mcp_sort_message(yyjson_val *message, struct buffer *reply);
void mcp_write_cancellation(struct buffer *out, uint64_t id);

/* Each exchange sends `request->text` and, unless it is a notification, sets `request->answer`. One whose wait ended
 * sets `request->waited`, and no error. */
MUST_CHECK bool mcp_stdio_open(struct mcp_link *link, struct error *error);
MUST_CHECK bool mcp_stdio_exchange(struct mcp_link *link, struct mcp_request *request, struct error *error);
void mcp_stdio_close(struct mcp_link *link);

MUST_CHECK bool mcp_http_open(struct mcp_link *link, bool allow_weaker, struct error *error);
MUST_CHECK bool mcp_http_exchange(struct mcp_link *link, struct mcp_request *request, struct error *error);
void mcp_http_close(struct mcp_link *link);

/* Appends the headers in which the stateless revision repeats a call's name, and the arguments that `schema` marks. */
void mcp_http_mirror(struct buffer *headers, struct slice name, yyjson_val *schema, yyjson_val *arguments);
