#include "engine/vm/hibernation.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/thread.h"

#define MOVING_TIME (300 * SECOND)
#define PARTING_TIME (20 * SECOND)

static struct digest describe_hardware(const struct spare_pool *pool)
{
    SCOPED_BUFFER struct buffer text = {0};
    struct stat packages = {0};
    if (pool->snapshot.hardware.packages)
        stat(pool->snapshot.hardware.packages, &packages);
    buffer_format(&text, "%s %jd.%ld", pool->name.data, (intmax_t)packages.st_mtim.tv_sec, packages.st_mtim.tv_nsec);
    return digest_of(buffer_slice(&text));
}

bool hibernation_write(struct monitor *monitor, struct spare_pool *pool, struct hibernation head, int file,
                       struct error *error)
{
    pthread_mutex_lock(&pool->lock);
    head.memory = pool->snapshot.hardware.memory;
    head.hardware = describe_hardware(pool);
    pthread_mutex_unlock(&pool->lock);
    if (!file_write_all(file, (struct slice){(const char *)&head, sizeof head}))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot save the virtual machine");
    frame_put_raw(&monitor->port.out, FRAME_PART, (struct slice){0});
    pool->is_filled = true;
    /* A machine that runs while it is saved can come back with stale pages, at least under emulation. */
    return monitor_await(monitor, true, (struct wait){clock_now() + PARTING_TIME, -1}, error) &&
           monitor_stop(monitor, error) &&
           monitor_save(monitor, file, head.memory + head.memory / 4, (struct wait){clock_now() + MOVING_TIME, -1},
                        error);
}

bool hibernation_read_head(int file, struct hibernation *head, struct error *error)
{
    return read(file, head, sizeof *head) == sizeof *head ||
           fail(error, ERROR_UNAVAILABLE, "the saved virtual machine is cut short");
}

bool hibernation_wake(struct monitor *monitor, struct spare_pool *pool, const struct hibernation *head, int file,
                      bool allow_weaker, int cancel, struct error *error)
{
    struct wait wait = {clock_now() + MOVING_TIME, cancel};
    SCOPED_FD int memory = memfd_create("memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0 || ftruncate(memory, (off_t)head->memory) != 0 ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a virtual machine's memory");
    pthread_mutex_lock(&pool->lock);
    bool is_same = memcmp(describe_hardware(pool).hex, head->hardware.hex, sizeof head->hardware.hex) == 0;
    SCOPED_FD int stream = is_same ? monitor_receive(monitor, &pool->snapshot.hardware, memory, error) : -1;
    pthread_mutex_unlock(&pool->lock);
    if (!is_same)
        return fail(error, ERROR_UNAVAILABLE, "the saved virtual machine is from another QEMU, processor or image");
    if (stream < 0 || !helper_await(monitor->qemu, allow_weaker, cancel, error) ||
        !monitor_feed(monitor, stream, file, wait, error) || !monitor_continue(monitor, wait, error) ||
        !monitor_wake(monitor, error))
        return false;
    frame_put_raw(&monitor->port.out, FRAME_REJOIN, (struct slice){0});
    if (!monitor_await(monitor, allow_weaker, wait, error))
        return false;
    /* QEMU has read every page of it, which filled it with zeros. The machine's own pages are private copies. */
    (void)fallocate(memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)head->memory);
    return true;
}
