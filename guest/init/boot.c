#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/listing.h"
#include "init.h"

#define DEVICE_TIME (30 * SECOND)

/* The builder has numbered them in the order that they need each other. */
static bool load_drivers(void)
{
    for (int number = 0;; number++) {
        char path[32];
        snprintf(path, sizeof path, "/drivers/%d", number);
        SCOPED_FD int driver = open(path, O_RDONLY | O_CLOEXEC);
        if (driver < 0)
            return errno == ENOENT;
        if (syscall(SYS_finit_module, driver, "", 0) != 0)
            return false;
        unlink(path);
    }
}

/* A port is announced a moment after its driver has loaded, under a number that depends on the disks. Its node is there
 * a moment before it can be opened. */
int boot_open_port(int number)
{
    for (uint64_t deadline = clock_now() + DEVICE_TIME; clock_now() < deadline; usleep(2000)) {
        SCOPED_LISTING DIR *devices = listing_open(AT_FDCWD, "/dev");
        for (const char *name = NULL; (name = listing_next(devices));) {
            if (!slice_starts(slice_of(name), "vport") || name[strlen(name) - 1] != '0' + number)
                continue;
            int port = openat(dirfd(devices), name, O_RDWR | O_NONBLOCK | O_CLOEXEC);
            if (port >= 0 || errno != ENXIO)
                return port;
        }
    }
    return -1;
}

static bool mount_devices(void)
{
    return mount("dev", "/dev", "devtmpfs", MS_NOSUID, NULL) == 0;
}

static bool enter_image(void)
{
    return mount("/dev/vda", "/image", "erofs", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) == 0 && chdir("/image") == 0 &&
           mount(".", "/", NULL, MS_MOVE, NULL) == 0 && chroot(".") == 0 && chdir("/") == 0;
}

bool boot(void)
{
    bool is_up = getpid() == 1 && mount_devices() && load_drivers() && enter_image() && mount_devices() &&
                 mkdir("/dev/shm", 01777) == 0 && mount("proc", "/proc", "proc", 0, NULL) == 0 &&
                 mount("copies", "/mnt", "tmpfs", MS_NOSUID | MS_NODEV, "size=100%,nr_inodes=0,mode=755") == 0;
    /* There is no console, so these may be closed, and a helper's descriptors would take their numbers. */
    for (int fd = STDIN_FILENO; is_up && fd <= STDERR_FILENO; fd++)
        is_up = fcntl(fd, F_GETFD) >= 0 || open("/dev/null", O_RDWR) == fd; /* NOLINT(android-cloexec-open) */
    return is_up;
}

bool boot_show_packages(void)
{
    return mount("/dev/vdb", MACHINE_PACKAGES, "erofs", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) == 0;
}
