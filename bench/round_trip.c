/* round-trip COUNT PAUSE_MS: prints the milliseconds of each bare round trip over a socket pair, between two processes
 * on two processors. */
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/scope.h"

/* The scheduler might otherwise keep both on one, which a supervisor and its worker cannot count on. */
static void keep_to_processor(int rank)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (size_t processor = 0; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed) && rank-- != 0)
            CPU_CLR(processor, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    size_t trips = strtoul(argv[1], NULL, 10);
    struct timespec rest = clock_timespec(strtoul(argv[2], NULL, 10) * MILLISECOND);
    int ends[2];
    char message[64] = {0};
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? fork() : -1;
    keep_to_processor(child == 0);
    for (size_t i = 0; child == 0 && i < trips; i++)
        if (read(ends[1], message, sizeof message) <= 0 || write(ends[1], message, sizeof message) <= 0)
            return 1;
    for (size_t i = 0; child > 0 && i < trips; i++) {
        if (rest.tv_sec || rest.tv_nsec)
            nanosleep(&rest, NULL);
        uint64_t start = clock_now();
        if (write(ends[0], message, sizeof message) <= 0 || read(ends[0], message, sizeof message) <= 0)
            return 1;
        printf("%f\n", (double)(clock_now() - start) / (double)MILLISECOND);
    }
    return child < 0 || (child > 0 && waitpid(child, NULL, 0) != child);
}
