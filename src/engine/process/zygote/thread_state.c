#include "engine/process/zygote/thread_state.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/rseq.h>
#include <sys/syscall.h>

#define LEAST_RSEQ_SIZE 32

/* How glibc describes a field of its thread structure to debuggers. */
struct field {
    uint32_t bits;
    uint32_t count;
    uint32_t offset;
};

static const struct field *id_field;
static const unsigned *rseq_size;
static const ptrdiff_t *rseq_offset;

/* By name, since the first is not for linking against. glibc has the others only from 2.35, and before that registers
 * nothing. */
__attribute__((constructor)) static void find_symbols(void)
{
    id_field = dlsym(RTLD_DEFAULT, "_thread_db_pthread_tid");
    rseq_size = dlsym(RTLD_DEFAULT, "__rseq_size");
    rseq_offset = dlsym(RTLD_DEFAULT, "__rseq_offset");
}

bool thread_state_save(struct thread_state *state)
{
    state->id = id_field ? (int *)(pthread_self() + id_field->offset) : NULL; /* NOLINT(performance-no-int-to-ptr) */
    return state->id && *state->id == gettid() &&
           syscall(SYS_get_robust_list, 0, &state->robust_list, &state->robust_size) == 0;
}

void thread_state_adopt(const struct thread_state *state)
{
    *state->id = (int)syscall(SYS_set_tid_address, state->id);
    syscall(SYS_set_robust_list, state->robust_list, state->robust_size);
    if (rseq_size && *rseq_size)
        syscall(SYS_rseq, (char *)__builtin_thread_pointer() + *rseq_offset, larger(*rseq_size, LEAST_RSEQ_SIZE), 0,
                RSEQ_SIG);
}
