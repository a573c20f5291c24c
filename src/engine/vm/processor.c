#include "engine/vm/processor.h"

#include <inttypes.h>
#include <sys/utsname.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <x86intrin.h>

#include "base/clock.h"

bool processor_has_virtualisation(void)
{
    unsigned r[4];
    return (__get_cpuid(1, r, r + 1, r + 2, r + 3) && r[2] & 1U << 5) ||
           (__get_cpuid(0x80000001, r, r + 1, r + 2, r + 3) && r[2] & 1U << 2);
}

static void add_model(struct buffer *out)
{
    /* Its model and features, the size of its saved state, and its name. */
    static const unsigned leaves[] = {1, 7, 0xD, 0x80000001, 0x80000002, 0x80000003, 0x80000004};
    for (size_t i = 0; i < COUNT_OF(leaves); i++) {
        unsigned r[4] = {0};
        __get_cpuid_count(leaves[i], 0, r, r + 1, r + 2, r + 3);
        /* The first leaf's second word is the number of the core. */
        buffer_format(out, "%x %x %x %x ", r[0], i ? r[1] : 0, r[2], r[3]);
    }
}

/* An emulated counter is the host's. The kernel cannot time it against emulated devices, and often hangs if it tries.
 */
void processor_add_emulation_words(struct buffer *out)
{
    uint64_t kilohertz = UINT64_MAX;
    for (int tries = 0; tries < 3; tries++) {
        uint64_t ticks = __rdtsc();
        uint64_t began = clock_now();
        usleep(30000);
        uint64_t time = larger(clock_now() - began, 1);
        kilohertz = smaller(kilohertz, (__rdtsc() - ticks) * MILLISECOND / time);
    }
    buffer_format(out, " no_timer_check tsc=reliable tsc_early_khz=%" PRIu64, kilohertz);
}
#else
#include <sys/auxv.h>

#include "base/file.h"

/* A program cannot ask the processor. The kernel makes the device only if it was started as a hypervisor. */
bool processor_has_virtualisation(void)
{
    return access("/dev/kvm", F_OK) == 0;
}

static void add_model(struct buffer *out)
{
    struct error ignored;
    buffer_format(out, "%lx %lx ", getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
    (void)file_read("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", 64 * KILOBYTE, -1, out, &ignored);
}

void processor_add_emulation_words(struct buffer *out)
{
    (void)out;
}
#endif

void processor_describe(struct buffer *out)
{
    struct utsname kernel = {0};
    uname(&kernel);
    buffer_format(out, "%s %s ", kernel.release, kernel.version);
    add_model(out);
}
