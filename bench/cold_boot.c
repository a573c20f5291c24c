/* cold-boot LIBEXEC LANGUAGE COUNT: prints the milliseconds that each of so many emulated machines takes to boot, start
 * its interpreter, and go. No code is run, so a cold run would take longer. */
#include <stdio.h>
#include <sys/mman.h>

#include "engine/vm/snapshots.h"

static bool boot_once(const struct snapshot_order *order, struct error *error)
{
    struct monitor monitor = MONITOR_NONE;
    SCOPED_FD int memory = memfd_create("memory", MFD_CLOEXEC);
    uint64_t start = clock_now();
    bool is_up = ftruncate(memory, (off_t)order->hardware.memory) == 0 &&
                 snapshot_boot(&monitor, order, &order->hardware, memory, (struct wait){NEVER, -1}, error);
    bool is_gone = monitor_close(&monitor);
    printf("%f\n", (double)(clock_now() - start) / (double)MILLISECOND);
    return is_up && is_gone;
}

int main(int argc, char **argv)
{
    __attribute__((cleanup(image_free))) struct image image = {0};
    struct error error = {0};
    if (argc != 4)
        return 2;
    struct snapshot_order order = {
        argv[1], {&image, true, GIGABYTE}, strcmp(argv[2], "Python") == 0 ? LANGUAGE_PYTHON : LANGUAGE_JAVASCRIPT};
    bool is_well = image_locate(&image, argv[1], &error);
    for (unsigned long left = strtoul(argv[3], NULL, 10); is_well && left; left--)
        is_well = boot_once(&order, &error);
    if (!is_well)
        fprintf(stderr, "a boot went wrong: %s\n", error.message);
    return !is_well;
}
