/* cloche-monitor (kvm | emulated) IMAGE PACKAGES QEMU ARGUMENT...: confines itself, and becomes QEMU.
 *
 * QEMU can then read its own installation and the disks, and nothing else. It has no capability, socket or other
 * process, and can signal only itself. Its own -sandbox comes on top. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "confine/confine.h"
#include "engine/vm/monitor.h"
#include "wire/parcel.h"

enum {
    ACCELERATOR = 1,
    IMAGE,
    PACKAGES,
    QEMU,
};

static bool take_descriptors(struct error *error)
{
    static const int places[] = {MONITOR_PORT_FD, MONITOR_MEMORY_FD, STDERR_FILENO};
    SCOPED_PARCEL struct parcel parcel;
    int aside[COUNT_OF(places)];
    bool is_taken = parcel_receive(HELPER_CHANNEL_FD, &parcel) && parcel.count == COUNT_OF(places);
    for (size_t i = 0; is_taken && i < COUNT_OF(places); i++) {
        SCOPED_FD int given = parcel_take_fd(&parcel);
        aside[i] = fcntl(given, F_DUPFD_CLOEXEC, 16);
    }
    for (size_t i = 0; is_taken && i < COUNT_OF(places); i++)
        is_taken = dup2(aside[i], places[i]) >= 0;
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

static bool keep_to_paths(char **argv, bool has_kvm, unsigned *isolation, struct error *error)
{
    const char *const paths[] = {"/usr/lib",         "/usr/lib64",   "/lib",      "/lib64",
                                 "/etc/ld.so.cache", "/dev/urandom", argv[IMAGE], argv[PACKAGES]};
    struct path_rules rules;
    if (!path_rules_open(&rules, false, error))
        return false;
    SCOPED_FD int ruleset = rules.ruleset;
    bool done = allow_installation(&rules, argv[QEMU], error) &&
                (!has_kvm || path_rules_allow(&rules, AT_FDCWD, "/dev/kvm", PATH_DEVICE, error));
    for (size_t i = 0; done && i < COUNT_OF(paths); i++)
        done = path_rules_allow(&rules, AT_FDCWD, paths[i], PATH_READ, error);
    *isolation |= ruleset >= 0 ? ISOLATION_LANDLOCK : 0U;
    return done && (ruleset < 0 || path_rules_apply(ruleset, error));
}

int main(int argc, char **argv)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, 0);
    struct error error = {0};
    unsigned isolation = ISOLATION_SECCOMP;
    if (argc <= QEMU || !confine_tie_to(HELPER_LIFELINE_FD, &error))
        return 1;
    /* Huge pages would round each clone's own memory up by some megabytes. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    bool has_kvm = strcmp(argv[ACCELERATOR], "kvm") == 0;
    (void)(take_descriptors(&error) && confine_privileges(&error) && keep_to_paths(argv, has_kvm, &isolation, &error) &&
           confine_guest_calls(FILTER_GENERAL | FILTER_SHARED | FILTER_MONITOR | (has_kvm ? FILTER_KVM : 0), &error));
    if (!helper_announce(&channel, isolation, &error))
        return 1;
    execv(argv[QEMU], argv + QEMU);
    perror(argv[QEMU]);
    return 1;
}
