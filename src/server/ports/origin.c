#include "server/ports/origin.h"

#include "base/text.h"
#include "model/request/ports.h"

#define SANDBOX_ID_LENGTH 32

static bool is_https(const char *setting)
{
    return slice_starts(slice_of(setting), "https://*.");
}

/* With its port, if it has one. Empty if there is no setting, or it is malformed. */
static struct slice domain_of(const char *setting)
{
    struct slice text = slice_of(setting);
    return is_https(setting)                 ? slice_after(text, strlen("https://*."))
           : slice_starts(text, "http://*.") ? slice_after(text, strlen("http://*."))
                                             : slice_of("");
}

/* False unless it is a name, with or without a port. */
static bool take_name(struct slice authority, struct slice *name)
{
    bool has_port = slice_has(authority, ':');
    *name = slice_split(&authority, ':');
    return text_is_made_of(*name, ".-") && (!has_port || port_parse(authority, &(uint16_t){0}));
}

bool port_origin_check_setting(const char *setting, struct error *error)
{
    return !setting || take_name(domain_of(setting), &(struct slice){0}) ||
           fail(error, ERROR_INVALID_REQUEST, "--ports-url must be like https://*.sandboxes.example.net, not %s",
                setting);
}

bool port_origin_read(const char *setting, struct slice host, struct port_origin *origin)
{
    struct slice domain;
    struct slice ours;
    if (!take_name(host, &domain))
        return false;
    origin->sandbox = slice_split(&domain, '.');
    bool is_set = take_name(domain_of(setting), &ours) && domain.length == ours.length &&
                  strncasecmp(domain.data, ours.data, ours.length) == 0;
    origin->is_https = is_set && is_https(setting);
    return (is_set || slice_is_any_case(domain, "localhost")) &&
           port_parse(slice_split(&origin->sandbox, '-'), &origin->port) && origin->sandbox.length == SANDBOX_ID_LENGTH;
}

bool port_origin_write(const struct exchange *exchange, const char *sandbox_id, uint16_t port, struct buffer *out)
{
    const struct server *server = exchange->server;
    const char *setting = server->settings.ports_url;
    if (setting) {
        buffer_format(out, "%s://%u-%s.%s", is_https(setting) ? "https" : "http", port, sandbox_id,
                      domain_of(setting).data);
        return true;
    }
    /* The client's own port, which ssh or a container may have mapped to the server's. */
    struct slice host = incoming_header(&exchange->peer->message, "Host");
    struct slice digits = slice_after_last(host, ':');
    if (digits.length < host.length && port_parse(digits, &(uint16_t){0}))
        host.length -= digits.length + 1;
    else
        digits = slice_after_last(slice_of(server->listener->address), ':');
    if (server->listener->is_path ||
        !(slice_is_any_case(host, "localhost") || slice_is(host, "127.0.0.1") || slice_is(host, "[::1]")))
        return false;
    buffer_format(out, "http://%u-%s.localhost:%.*s", port, sandbox_id, SHOWN(digits));
    return true;
}
