#include "engine/process/zygote/init/family.h"

#include <signal.h>

#include "base/listing.h"
#include "engine/process/zygote/spawner.h"

#define MOST_KILLING_PASSES 16
/* /proc counts the time of children in ticks. */
#define ROUNDING (30 * MILLISECOND)

bool family_has(const struct family *family, const struct meter *meter, pid_t process)
{
    struct rlimit limit;
    if (process == meter->helper)
        return false;
    return (family->leader && getsid(process) == family->leader) ||
           (family->tag && prlimit(process, TAG_RESOURCE, NULL, &limit) == 0 && limit.rlim_max == family->tag);
}

/* One that is being killed cannot fork, so a pass that meets no new one has met them all. */
size_t family_kill(const struct family *family, const struct meter *meter)
{
    size_t count = 0;
    uint64_t before = 0;
    for (int pass = 0; pass < MOST_KILLING_PASSES; pass++) {
        uint64_t sum = 0;
        count = 0;
        SCOPED_LISTING DIR *processes = listing_open(meter->proc, ".");
        for (pid_t process = 0; (process = listing_next_number(processes));) {
            if (family_has(family, meter, process) && kill(process, SIGKILL) == 0) {
                sum += (uint64_t)process;
                count++;
            }
        }
        if (sum == before)
            break;
        before = sum;
    }
    return count;
}

void family_note_reaped(struct family *family, const struct rusage *usage)
{
    uint64_t cpu = (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SECOND +
                   (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * MICROSECOND;
    family->reaped += cpu;
    family->living -= smaller(family->living, cpu);
    family->peak = larger(family->peak, (uint64_t)usage->ru_maxrss * KILOBYTE);
}

static uint64_t add_up(const struct family *family, const struct meter *meter)
{
    uint64_t sum = 0;
    SCOPED_LISTING DIR *processes = listing_open(meter->proc, ".");
    for (pid_t process = 0; (process = listing_next_number(processes));)
        sum += family_has(family, meter, process) ? meter_cpu_of(meter, process) : 0;
    return sum;
}

/* A sum dips for good when a child goes that nobody waits for, and for a moment as one is reaped. */
uint64_t family_cpu(struct family *family, const struct meter *meter)
{
    uint64_t living = add_up(family, meter);
    if (living + ROUNDING < family->living)
        living = larger(living, add_up(family, meter));
    if (living + ROUNDING < family->living) {
        family->reaped += family->living - living;
        family->living = living;
    }
    family->living = larger(family->living, living);
    return family->reaped + family->living;
}
