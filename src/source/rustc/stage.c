#include "source/rustc/stage.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "confine/confine.h"
#include "model/units.h"
#include "wire/frame.h"

#define MAX_MEMORY GIGABYTE
#define MAX_FILE_SIZE (64 * MEGABYTE)
#define MAX_SAID (4 * MEGABYTE)
#define MAX_OPEN_FILES 256
/* The loader's own status for a program that it cannot start. */
#define NOT_STARTED 127

static bool limit(__rlimit_resource_t resource, uint64_t value)
{
    struct rlimit now;
    return getrlimit(resource, &now) == 0 &&
           setrlimit(resource, &(struct rlimit){smaller(value, now.rlim_max), smaller(value, now.rlim_max)}) == 0;
}

static _Noreturn void become(char **argv, const char *product, pid_t parent, int output, uint64_t seconds)
{
    struct error error;
    int made = product ? open(product, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : output;
    if (made >= 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && dup2(made, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 && close(HELPER_CHANNEL_FD) == 0 && close(HELPER_LIFELINE_FD) == 0 &&
        limit(RLIMIT_DATA, MAX_MEMORY) && limit(RLIMIT_FSIZE, MAX_FILE_SIZE) && limit(RLIMIT_CPU, seconds) &&
        limit(RLIMIT_NOFILE, MAX_OPEN_FILES) && confine_guest_calls(FILTER_MONITOR, &error))
        execve(argv[0], argv, (char *[]){NULL});
    _exit(NOT_STARTED);
}

static uint64_t cpu_spent(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * SECOND +
           (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * MICROSECOND;
}

/* Until the pipe closes. False if the supervisor has hung up. */
static bool listen_to(int pipe, struct buffer *said)
{
    for (;;) {
        char bytes[16 * KILOBYTE];
        struct pollfd watched[] = {{pipe, POLLIN}, {HELPER_CHANNEL_FD, POLLIN}};
        if (poll(watched, COUNT_OF(watched), -1) < 0 || watched[1].revents)
            return false;
        ssize_t count = read(pipe, bytes, sizeof bytes);
        if (count <= 0)
            return true;
        buffer_append(said, slice_first((struct slice){bytes, (size_t)count}, MAX_SAID - said->length));
    }
}

static bool has_said(const struct stage *stage, const char *words)
{
    return memmem(buffer_text(&stage->said), stage->said.length, words, strlen(words));
}

static bool judge(struct stage *stage, int status, uint64_t cpu, struct error *error)
{
    stage->has_succeeded = status == 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) <= 1)
        return true;
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_STARTED) {
        fail(error, ERROR_UNAVAILABLE, "the Rust toolchain does not start: %.300s", buffer_text(&stage->said));
        return with_hint(error, "install it again with: cloche rust install");
    }
    if (cpu_spent() + SECOND / 2 >= cpu) {
        fail(error, ERROR_CPU_LIMIT, "the Rust compiler used more than %s of CPU and was stopped",
             units_show_duration(cpu).text);
        return with_hint(error, "raise the limit with --cpu");
    }
    bool is_file = WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ;
    if (is_file || has_said(stage, "memory allocation of") || has_said(stage, "out of memory") ||
        has_said(stage, "bad_alloc")) {
        fail(error, ERROR_MEMORY_LIMIT, "the Rust compiler needed more than its %s and was stopped",
             is_file ? "64 MB for a file" : "1 GB of memory");
        return with_hint(error, LARGE_DATA_HINT);
    }
    fail(error, ERROR_CRASHED, "the Rust compiler crashed (%s)",
         WIFSIGNALED(status) ? sigdescr_np(WTERMSIG(status)) : "it panicked");
    return with_hint(error, "the source may be too large or too deeply nested");
}

bool stage_run(struct stage *stage, uint64_t cpu, struct error *error)
{
    SCOPED_FREE char **argv = stage->words.failed ? NULL : frame_strings(buffer_slice(&stage->words));
    int ends[2];
    pid_t parent = getpid();
    uint64_t seconds = (cpu - smaller(cpu, cpu_spent())) / SECOND + 1;
    pid_t child = argv && pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start the Rust compiler");
    if (child == 0)
        become(argv, stage->product, parent, ends[1], seconds);
    close(ends[1]);
    SCOPED_FD int output = ends[0];
    if (!listen_to(output, &stage->said))
        kill(child, SIGKILL);
    int status = 0;
    if (waitpid(child, &status, 0) != child)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot wait for the Rust compiler");
    return judge(stage, status, cpu, error);
}

void stage_free(struct stage *stage)
{
    buffer_free(&stage->words);
    buffer_free(&stage->said);
}
