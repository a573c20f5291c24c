/* cloche-monitor (kvm | emulated) QEMU ARGUMENT...: confines itself, and becomes QEMU.
 *
 * QEMU can then read its own installation and the files that it is handed, and nothing else. It is not root, has no
 * capability, socket or other process, and can signal only itself. Its own -sandbox comes on top. */
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "confine/confine.h"
#include "confine/nobody.h"
#include "engine/vm/monitor.h"
#include "wire/parcel.h"

enum {
    ACCELERATOR = 1,
    QEMU,
};

static bool take_descriptors(struct error *error)
{
    static const int places[] = {MONITOR_PORT_FD, MONITOR_STREAMS_FD, MONITOR_CONSOLE_FD, MONITOR_MEMORY_FD,
                                 STDERR_FILENO};
    SCOPED_PARCEL struct parcel parcel;
    int aside[COUNT_OF(places) + MAX_MONITOR_FILES];
    bool is_taken = parcel_receive(HELPER_CHANNEL_FD, &parcel) && parcel.count >= COUNT_OF(places) &&
                    parcel.count <= COUNT_OF(aside);
    for (size_t i = 0; is_taken && i < parcel.count; i++) {
        SCOPED_FD int given = parcel_take_fd(&parcel);
        aside[i] = fcntl(given, F_DUPFD_CLOEXEC, 16);
    }
    for (size_t i = 0; is_taken && i < parcel.count; i++)
        is_taken =
            dup2(aside[i], i < COUNT_OF(places) ? places[i] : MONITOR_FILE_FD + (int)(i - COUNT_OF(places))) >= 0;
    return is_taken || fail_errno(error, ERROR_UNAVAILABLE, "cannot take QEMU's descriptors");
}

static bool allow_installation(const struct path_rules *rules, const char *qemu, struct error *error)
{
    static const char *const parts[] = {"../lib", "../lib64", "../share/qemu", "../share/seabios"};
    SCOPED_BUFFER struct buffer path = {0};
    buffer_append(&path, slice_first(slice_of(qemu), strlen(qemu) - slice_after_last(slice_of(qemu), '/').length));
    SCOPED_FD int folder = open(buffer_text(&path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool done = path_rules_allow(rules, AT_FDCWD, qemu, PATH_READ, error);
    for (size_t i = 0; done && i < COUNT_OF(parts); i++)
        done = path_rules_allow(rules, folder, parts[i], PATH_READ, error);
    return done;
}

static bool list_paths(const char *qemu, bool has_kvm, int *ruleset, struct error *error)
{
    const char *const paths[] = {"/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom"};
    struct path_rules rules;
    if (!path_rules_open(&rules, false, error))
        return false;
    *ruleset = rules.ruleset;
    bool done = allow_installation(&rules, qemu, error) &&
                (!has_kvm || path_rules_allow(&rules, AT_FDCWD, "/dev/kvm", PATH_DEVICE, error));
    for (size_t i = 0; done && i < COUNT_OF(paths); i++)
        done = path_rules_allow(&rules, AT_FDCWD, paths[i], PATH_READ, error);
    return done;
}

/* Without a capability, root still owns most of the host. Under KVM it keeps the one group that opens the device. */
static bool leave_root(bool has_kvm, struct error *error)
{
    struct stat device = {0};
    if (!nobody_is_available())
        return true;
    bool needs_group = has_kvm && stat("/dev/kvm", &device) == 0 && (device.st_mode & 06) != 06;
    if (needs_group && (device.st_gid == 0 || (device.st_mode & 060) != 060)) {
        fail(error, ERROR_UNAVAILABLE, "root's QEMU runs as nobody, and /dev/kvm is open to root alone");
        return with_hint(error, "give it a group of its own: chgrp kvm /dev/kvm && chmod 660 /dev/kvm");
    }
    if (setgroups(needs_group, &device.st_gid) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0 &&
        setresuid(NOBODY, NOBODY, NOBODY) == 0)
        return true;
    fail_errno(error, ERROR_UNAVAILABLE, "root's QEMU cannot become nobody");
    return with_hint(error, "run as an ordinary user, or keep CAP_SETUID, CAP_SETGID and CAP_KILL");
}

int main(int argc, char **argv)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, 0);
    struct error error = {0};
    if (argc <= QEMU || !confine_tie_to(HELPER_LIFELINE_FD, &error))
        return 1;
    /* Huge pages would round each clone's own memory up by some megabytes. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    bool has_kvm = strcmp(argv[ACCELERATOR], "kvm") == 0;
    bool has_descriptors = take_descriptors(&error);
    /* While root's folders are still open to it. */
    SCOPED_FD int program = open(argv[QEMU], O_PATH | O_CLOEXEC);
    SCOPED_FD int ruleset = -1;
    (void)(has_descriptors && list_paths(argv[QEMU], has_kvm, &ruleset, &error) && leave_root(has_kvm, &error) &&
           confine_privileges(&error) && (ruleset < 0 || path_rules_apply(ruleset, &error)) &&
           confine_guest_calls(FILTER_GENERAL | FILTER_SHARED | FILTER_MONITOR | (has_kvm ? FILTER_KVM : 0), &error));
    if (!helper_announce(&channel, ISOLATION_SECCOMP | (ruleset >= 0 ? ISOLATION_LANDLOCK : 0U), &error))
        return 1;
    /* By its path if that can be, since older kernels would name the process after the descriptor. */
    execv(argv[QEMU], argv + QEMU);
    if (errno == EACCES)
        fexecve(program, argv + QEMU, environ);
    perror(argv[QEMU]);
    return 1;
}
