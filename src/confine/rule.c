#include "confine/rule.h"

int rules_add(scmp_filter_ctx filter, uint32_t action, const struct rule *rules, size_t count, unsigned profiles)
{
    int status = 0;
    for (const struct rule *rule = rules; status == 0 && rule < rules + count; rule++) {
        unsigned conditions = 0;
        while (conditions < COUNT_OF(rule->conditions) && rule->conditions[conditions].op)
            conditions++;
        if (rule->profiles & profiles)
            status = seccomp_rule_add_array(filter, action, rule->call, conditions, rule->conditions);
    }
    return status;
}

bool rules_load(scmp_filter_ctx filter, int status, struct error *error)
{
    status = status ? status : seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    /* Without this, whatever the kernel says becomes ECANCELED. */
    status = status ? status : seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    status = status ? status : seccomp_load(filter);
    seccomp_release(filter);
    if (status == 0)
        return true;
    error_set(error, ERROR_UNAVAILABLE, -status, "cannot install a seccomp filter");
    return with_hint(error, "run on Linux 5.13 or later, in a container that allows the seccomp system call");
}
