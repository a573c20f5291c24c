/* exec COUNT: runs `true` by exec in a live sandbox, and by posix_spawn and waitpid, in turns. It prints the
 * milliseconds of each pair on a line. */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/slice.h"
#include "cloche.h"

#define WARM_UP 20

static void check(cloche_envelope *envelope)
{
    if (!envelope || !cloche_envelope_success(envelope)) {
        fprintf(stderr, "a call went wrong: %s\n", envelope ? cloche_envelope_json(envelope, NULL) : "no envelope");
        exit(1);
    }
    cloche_envelope_free(envelope);
}

static void spawn_bare(void)
{
    static char *const arguments[] = {(char *)"true", NULL};
    static char *const environment[] = {(char *)"LANG=C.UTF-8", NULL};
    pid_t child = 0;
    int status = 1;
    if (posix_spawn(&child, "/usr/bin/true", NULL, NULL, arguments, environment) != 0 ||
        waitpid(child, &status, 0) != child || status)
        exit(1);
}

int main(int argc, char **argv)
{
    static const char settings[] = "{\"engine\": \"process\"}";
    static const char request[] = "{\"command\": [\"true\"]}";
    cloche_runtime *runtime = argc == 2 ? cloche_runtime_new() : NULL;
    cloche_sandbox *sandbox = NULL;
    if (!runtime)
        return 2;
    check(cloche_sandbox_open(runtime, settings, strlen(settings), NULL, &sandbox));
    for (size_t i = 0; i < WARM_UP + strtoul(argv[1], NULL, 10); i++) {
        uint64_t start = clock_now();
        check(cloche_sandbox_exec(sandbox, request, strlen(request), NULL));
        uint64_t middle = clock_now();
        spawn_bare();
        uint64_t end = clock_now();
        if (i >= WARM_UP)
            printf("%f %f\n", (double)(middle - start) / MILLISECOND, (double)(end - middle) / MILLISECOND);
    }
    cloche_sandbox_free(sandbox);
    cloche_runtime_free(runtime);
    return 0;
}
