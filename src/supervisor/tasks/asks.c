#include "supervisor/tasks/asks.h"

#include <fcntl.h>
#include <inttypes.h>

#include "model/request/variables.h"
#include "model/units.h"

#define ASKABLE "compute ram timeout max_retries allowed_files allowed_hosts env_variables"

uint64_t asks_timeout(yyjson_val *asked, yyjson_val *defaults)
{
    uint64_t timeout = 0;
    yyjson_val *value = yyjson_obj_get(asked, "timeout");
    return units_parse_duration(json_text(value ? value : yyjson_obj_get(defaults, "timeout")), &timeout) ? timeout : 0;
}

/* A trusted file may raise a limit that the caller, or its policy, left unsaid. */
static bool fits(const struct request *granted, const char *field, uint64_t asked, uint64_t limit)
{
    return asked <= limit || (granted->trust_file && !request_gives(granted, field));
}

static bool grant_limits(struct asks *asks, const struct run *run, struct error *error)
{
    const struct request *granted = &run->spec->request;
    const struct request *asked = &asks->request;
    asks->timeout = request_gives(asked, "timeout") ? asked->limits.timeout : run->timeout;
    asks->fuel = asked->limits.fuel ? asked->limits.fuel : granted->limits.fuel;
    asks->ram = request_gives(asked, "ram") ? asked->limits.ram : granted->limits.ram;
    if (!fits(granted, "ram", asks->ram, granted->limits.ram)) {
        fail(error, ERROR_DENIED, "asks for %s of memory, but the run has %s", units_show_size(asks->ram).text,
             units_show_size(granted->limits.ram).text);
        return with_hint(error, "grant it with --ram, or with --trust-file");
    }
    if (granted->limits.fuel && asks->fuel > granted->limits.fuel) {
        fail(error, ERROR_DENIED, "asks for %" PRIu64 " units of fuel, but the run has %" PRIu64, asks->fuel,
             granted->limits.fuel);
        return with_hint(error, "grant it with --compute");
    }
    if (!fits(granted, "max_retries", asked->limits.max_retries, granted->limits.max_retries)) {
        fail(error, ERROR_DENIED, "asks for %" PRIu64 " retries, but the run has %" PRIu64, asked->limits.max_retries,
             granted->limits.max_retries);
        return with_hint(error, "%s",
                         granted->frozen ? "an approved plan is attempted once: leave out the task's retries"
                                         : "grant them with --retries, or with --trust-file");
    }
    return run->engine->accepts(run->spec->source.language, &(struct limits){.fuel = asks->fuel, .ram = asks->ram},
                                error) ||
           fail(error, error->type, "cannot be run: %s", error->message);
}

/* A named policy is all that there is to grant. */
static bool trusts_file(const struct run *run)
{
    return run->spec->request.trust_file && run->broker.policy->path.length == 0;
}

static bool grant_hosts(struct asks *asks, const struct run *run, yyjson_val *entries, struct error *error)
{
    const struct host_rules *hosts = &asks->request.hosts;
    for (size_t i = 0; i < hosts->count; i++) {
        if (host_rules_cover(&run->spec->request.hosts, &hosts->items[i]) ||
            (trusts_file(run) && host_rule_is_public(&hosts->items[i])))
            continue;
        struct slice entry = json_text(yyjson_arr_get(entries, i));
        fail(error, ERROR_DENIED, "asks for the host %.*s, which the run was not granted", SHOWN(entry));
        return with_hint(
            error, "grant it with --allow-host '%.*s'%s", SHOWN(entry),
            host_rule_is_public(&hosts->items[i]) && !run->spec->request.trust_file ? ", or with --trust-file" : "");
    }
    asks->grants.hosts = hosts;
    return true;
}

static bool grant_variables(struct asks *asks, const struct run *run, struct error *error)
{
    const struct policy *policy = run->broker.policy;
    yyjson_arr_iter items = yyjson_arr_iter_with(asks->request.env_variables);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice name = json_text(item);
        struct slice pair = slice_has(name, '=') ? name : variables_find(buffer_slice(&run->spec->environment), name);
        /* One that was granted may still have had no value. */
        bool is_granted = pair.data;
        yyjson_arr_iter granted = yyjson_arr_iter_with(run->spec->request.env_variables);
        for (yyjson_val *other = NULL; !is_granted && (other = yyjson_arr_iter_next(&granted));)
            is_granted = slice_equals(json_text(other), name);
        if (!is_granted) {
            fail(error, ERROR_DENIED, "asks for the variable %.*s, which the run was not granted", SHOWN(name));
            return with_hint(error, "grant it with --env %.*s", SHOWN(name));
        }
        if (pair.data)
            frame_put_bytes(&asks->environment, pair);
        if (!variables_check_size(&asks->environment, error))
            return fail(error, error->type, "is declared wrongly: %s", error->message);
        for (size_t i = 0; i < policy->secret_count; i++)
            asks->grants.secrets |= (uint64_t)slice_equals(name, policy->secrets[i].name) << i;
    }
    return true;
}

/* The innermost of the run's mounts that holds the folder, by its path in the sandbox or else on the host.
 * `*rest` is the way from there. */
static const struct mount *find_holder(const struct grants *granted, struct slice guest, struct slice host,
                                       struct slice *rest)
{
    for (int by_host = 0; by_host <= 1; by_host++) {
        for (size_t i = granted->mount_count; i--;) {
            const struct mount *mount = &granted->mounts[i];
            struct slice folder = by_host ? buffer_slice(&mount->host) : mount->guest;
            if (path_is_within(by_host ? host : guest, folder)) {
                *rest = slice_after(by_host ? host : guest, folder.length + (folder.length > 1));
                return mount;
            }
        }
    }
    return NULL;
}

static bool grant_mount(struct asks *asks, const struct run *run, const struct mount_wish *wish, struct error *error)
{
    SCOPED_FD int here = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    SCOPED_BUFFER struct buffer current = {0};
    SCOPED_BUFFER struct buffer guest = {0};
    SCOPED_BUFFER struct buffer host = {0};
    if (here < 0 || !path_of_descriptor(here, &current))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot be given folders, since the current one cannot be found");
    path_resolve(&guest, slice_of("/sandbox"), buffer_slice(&wish->host));
    path_resolve(&host, buffer_slice(&current), buffer_slice(&wish->host));
    struct slice rest = {0};
    const struct mount *holder = find_holder(&run->spec->grants, buffer_slice(&guest), buffer_slice(&host), &rest);
    if (holder && holder->is_private)
        return grants_add_part(&asks->grants, wish, holder, rest.length ? rest.data : ".", error) ||
               fail(error, error->type, "cannot be given its folder: %s", error->message);
    if (wish->is_reviewed)
        return fail(error, ERROR_DENIED, "asks to review the folder %s, which the run does not", wish->host.data);
    int beneath = holder && (holder->is_writable || !wish->is_writable) ? holder->folder : -1;
    /* What the caller has mounted read-only stays so. */
    if (!holder && trusts_file(run) && path_is_within(buffer_slice(&host), buffer_slice(&current))) {
        beneath = here;
        rest = slice_after(buffer_slice(&host), current.length + (current.length > 1));
    }
    if (beneath < 0 || guest.failed || host.failed) {
        fail(error, ERROR_DENIED, "asks %s the folder %s, which the run was not granted",
             wish->is_writable ? "to write in" : "for", wish->host.data);
        return with_hint(error, "grant it with --mount %s%s", wish->host.data, wish->is_writable ? ":rw" : "");
    }
    struct mount_wish part = *wish;
    part.is_frozen = holder && holder->is_frozen;
    if (grants_add_mount(&asks->grants, &part, beneath, rest.length ? rest.data : ".", run->broker.policy,
                         run->supervisor->folder, error))
        return true;
    return fail(error, error->type, "cannot be given its folder: %s", error->message);
}

/* Capsule's programs expect the caller's aliased mounts in every task. */
static bool grant_aliases(struct asks *asks, const struct run *run, struct error *error)
{
    const struct spec *spec = run->spec;
    for (size_t i = 0; i < spec->request.mounts.count; i++) {
        const struct mount_wish *wish = &spec->request.mounts.items[i];
        struct slice rest;
        const struct mount *mount = find_holder(&spec->grants, buffer_slice(&wish->guest), slice_of(""), &rest);
        if (wish->is_aliased && mount && !find_holder(&asks->grants, mount->guest, slice_of(""), &rest) &&
            !(mount->is_private ? grants_add_part(&asks->grants, wish, mount, ".", error)
                                : grants_add_mount(&asks->grants, wish, mount->folder, ".", run->broker.policy,
                                                   run->supervisor->folder, error)))
            return false;
    }
    return true;
}

bool asks_grant(struct asks *asks, struct run *run, yyjson_val *asked, yyjson_val *defaults, bool is_capsule,
                struct error *error)
{
    SCOPED_BUFFER struct buffer where = {0};
    if (!policy_check_keys(asked, ASKABLE, &where, error) ||
        !request_from_layers(&asks->request, (struct request_layers){asked, defaults}, error))
        return fail(error, ERROR_INVALID_REQUEST, "is declared wrongly: %s", error->message);
    if (!grant_limits(asks, run, error) || !grant_hosts(asks, run, yyjson_obj_get(asked, "allowed_hosts"), error) ||
        !grant_variables(asks, run, error))
        return false;
    for (size_t i = 0; i < asks->request.mounts.count; i++)
        if (!grant_mount(asks, run, &asks->request.mounts.items[i], error))
            return false;
    if (is_capsule && trusts_file(run) && !grant_aliases(asks, run, error))
        return false;
    if (!grants_check_nesting(&asks->grants, &run->spec->grants, ERROR_DENIED, error))
        return fail(error, ERROR_DENIED, "cannot be given its folder: %s", error->message);
    grants_list_mounts(&asks->grants, &asks->mount_paths);
    return !(asks->mount_paths.failed || asks->environment.failed) || fail_no_memory(error);
}

void asks_free(struct asks *asks)
{
    grants_free(&asks->grants);
    request_free(&asks->request);
    buffer_free(&asks->mount_paths);
    buffer_free(&asks->environment);
}
