#include "engine/vm/monitor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/nobody.h"
#include "engine/vm/processor.h"
#include "wire/machine.h"
#include "wire/parcel.h"

/* A panic resets the machine at once, which -no-reboot makes QEMU's end. */
#define KERNEL_WORDS "panic=-1 oops=panic loglevel=1 cryptomgr.notests " BOARD_KERNEL_WORDS
#define EMULATION "-accel tcg,tb-size=64 -cpu " QEMU_EMULATED_CPU
#define KEEP_MEMORY_APART                                                                                              \
    "{\"execute\":\"qmp_capabilities\"}{\"execute\":\"migrate-set-capabilities\",\"arguments\":{\"capabilities\":["    \
    "{\"capability\":\"x-ignore-shared\",\"state\":true},{\"capability\":\"events\",\"state\":true}]}}"
#define LIFT_SPEED_LIMIT "{\"execute\":\"migrate-set-parameters\",\"arguments\":{\"max-bandwidth\":68719476736}}"
#define MIGRATED "\"status\": \"completed\""
#define PIECE_SIZE (64 * KILOBYTE)
#define MAX_CONTROL_SIZE MEGABYTE
#define COMPLAINTS_SIZE (4 * KILOBYTE)
#define CONSOLE_SIZE (64 * KILOBYTE)
#define MOST_CONSOLE_SHOWN 300
#define LAST_WORDS_TIME SECOND

bool monitor_may_use_kvm(struct error *why_not)
{
    if (!processor_has_virtualisation())
        return fail(why_not, ERROR_UNAVAILABLE, "this processor offers no hardware virtualisation");
    return access("/dev/kvm", R_OK | W_OK) == 0 ||
           fail_errno(why_not, ERROR_UNAVAILABLE, "this user cannot open /dev/kvm, which is for the group kvm");
}

static void add_words(struct buffer *list, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;)
        frame_put_bytes(list, slice_split(&rest, ' '));
}

static PRINTF_LIKE(3, 4) void add(struct buffer *list, const char *flag, const char *format, ...)
{
    char *text = NULL;
    va_list values;
    va_start(values, format);
    list->failed |= vasprintf(&text, format, values) < 0;
    va_end(values);
    add_words(list, flag);
    if (!list->failed)
        frame_put_bytes(list, slice_of(text));
    free(text);
}

/* What QEMU is handed. */
struct handed {
    int files[MAX_MONITOR_FILES];
    size_t count;
    struct error *error;
};

static void handed_close(struct handed *handed)
{
    for (size_t i = 0; i < handed->count; i++)
        close_fd(&handed->files[i]);
}

/* QEMU opens a kernel anew, which the file's mode may not let it. */
static int copy_to_memory(int file)
{
    SCOPED_FD int copy = memfd_create("boot", MFD_CLOEXEC);
    ssize_t count = copy < 0 ? -1 : 1;
    while (count > 0)
        count = sendfile(copy, file, NULL, GIGABYTE);
    return count == 0 ? take_fd(&copy) : -1;
}

/* Returns the number that the file will have in QEMU. */
static int hand(struct handed *handed, const char *folder, const char *name, bool as_copy)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s%s", folder, name);
    SCOPED_FD int file = open(buffer_text(&path), O_RDONLY | O_CLOEXEC);
    if ((handed->files[handed->count] = as_copy && file >= 0 ? copy_to_memory(file) : take_fd(&file)) < 0) {
        fail_errno(handed->error, ERROR_UNAVAILABLE, "cannot read %s", buffer_text(&path));
        error_set_hint(handed->error, "run cloche vm build");
    }
    return MONITOR_FILE_FD + (int)handed->count++;
}

static void add_disk(struct buffer *list, const char *name, const char *bus, int number)
{
    add(list, "-add-fd", "fd=%d,set=%d", number, number);
    add(list, "-blockdev", "driver=file,node-name=%s,read-only=on,locking=off,filename=/dev/fdset/%d", name, number);
    add(list, "-device", "virtio-blk-device,drive=%s%s", name, bus);
}

/* There is no network device, no display, and nothing that can be written. */
static void list_arguments(struct buffer *list, struct handed *handed, const struct hardware *hardware, bool is_boot)
{
    const struct image *image = hardware->image;
    const char *const launcher[] = {image->launcher.data, hardware->is_emulated ? "emulated" : "kvm", image->qemu.data};
    for (size_t i = 0; i < COUNT_OF(launcher); i++)
        frame_put_bytes(list, slice_of(launcher[i]));
    add_words(list, hardware->is_emulated ? EMULATION : "-accel kvm -cpu host");
    add_words(list, "-nodefaults -no-user-config -display none -no-reboot -smp 1 "
                    "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
                    "-machine " QEMU_BOARD ",usb=off,mem-merge=off,dump-guest-core=off,memory-backend=ram "
                    "-global virtio-mmio.force-legacy=false");
    add(list, "-m", "%" PRIu64 "M", hardware->memory / MEGABYTE);
    add(list, "-object", "memory-backend-file,id=ram,size=%" PRIu64 ",mem-path=/proc/self/fd/%d,share=%s",
        hardware->memory, MONITOR_MEMORY_FD, is_boot ? "on" : "off");
    add(list, "-mon control,mode=control -chardev", "socket,id=control,fd=%d", HELPER_CHANNEL_FD);
    add(list, "-chardev", "socket,id=port,fd=%d", MONITOR_PORT_FD);
    add(list, "-chardev", "socket,id=streams,fd=%d", MONITOR_STREAMS_FD);
    add(list, "-add-fd", "fd=%d,set=%d", MONITOR_CONSOLE_FD, MONITOR_CONSOLE_FD);
    add(list, "-serial chardev:console -chardev", "file,id=console,append=on,path=/dev/fdset/%d", MONITOR_CONSOLE_FD);
    add_disk(list, "root", ROOT_DISK_BUS, hand(handed, image->folder.data, "/root", false));
    if (hardware->packages)
        add_disk(list, "packages", PACKAGES_DISK_BUS, hand(handed, hardware->packages, "", false));
    add_words(list, "-device virtio-serial-device,max_ports=3 -device virtserialport,chardev=port,nr=1 "
                    "-device virtserialport,chardev=streams,nr=2");
    if (!is_boot) {
        add_words(list, "-incoming defer");
        return;
    }
    add(list, "-kernel", "/proc/self/fd/%d", hand(handed, image->folder.data, "/kernel", true));
    add(list, "-initrd", "/proc/self/fd/%d", hand(handed, image->folder.data, "/initrd", true));
    SCOPED_BUFFER struct buffer emulation = {0};
    if (hardware->is_emulated)
        processor_add_emulation_words(&emulation);
    add(list, "-append", KERNEL_WORDS "%s", buffer_text(&emulation));
    list->failed |= emulation.failed;
}

/* Returns QEMU's end, or -1. */
static int make_port(int *ours)
{
    int ends[2] = {-1, -1};
    (void)socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    *ours = ends[0];
    return ends[1];
}

/* The same with a pipe. The console is written a byte at a time, which would fill a socket within a few lines. */
static int make_console(int *ours)
{
    int ends[2] = {-1, -1};
    (void)!pipe2(ends, O_CLOEXEC | O_NONBLOCK);
    *ours = ends[0];
    return ends[1];
}

static bool start(struct monitor *monitor, const struct hardware *hardware, int memory, bool is_boot,
                  struct error *error)
{
    SCOPED_BUFFER struct buffer list = {0};
    SCOPED_BUFFER struct buffer frame = {0};
    *monitor = MONITOR_NONE;
    struct error unread = {0};
    __attribute__((cleanup(handed_close))) struct handed handed = {.error = &unread};
    list_arguments(&list, &handed, hardware, is_boot);
    if (unread.type) {
        *error = unread;
        return false;
    }
    char **argv = list.failed ? NULL : frame_strings(buffer_slice(&list));
    monitor->qemu = argv ? helper_spawn(argv, error) : NULL;
    free(argv);
    if (!monitor->qemu)
        return !error->type && fail_no_memory(error);
    monitor->complaints = memfd_create("stderr", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    monitor->port.in.limit = MAX_FRAME_FROM_HELPER;
    SCOPED_FD int port = make_port(&monitor->port.socket);
    SCOPED_FD int streams = make_port(&monitor->streams);
    SCOPED_FD int console = make_console(&monitor->console);
    /* Of a fixed size, so that a guest cannot have QEMU fill the host's memory with warnings. */
    if (port < 0 || streams < 0 || console < 0 || monitor->complaints < 0 ||
        ftruncate(monitor->complaints, COMPLAINTS_SIZE) != 0 ||
        fcntl(monitor->complaints, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a socket for a virtual machine");
    frame_put_raw(&frame, FRAME_TREES, (struct slice){0});
    int fds[5 + MAX_MONITOR_FILES] = {port, streams, console, memory, monitor->complaints};
    memcpy(fds + 5, handed.files, sizeof handed.files);
    return parcel_send(monitor->qemu->channel.socket, &frame, fds, 5 + handed.count) ||
           fail_errno(error, ERROR_INTERNAL, "cannot start a virtual machine");
}

bool monitor_boot(struct monitor *monitor, const struct hardware *hardware, int memory, struct error *error)
{
    return start(monitor, hardware, memory, true, error);
}

/* QEMU takes its commands in order, so they are all written ahead. */
static bool migrate(struct monitor *monitor, const char *command, int state, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    int socket = monitor->qemu->channel.socket;
    buffer_append_text(&text, monitor->was_restored ? LIFT_SPEED_LIMIT : KEEP_MEMORY_APART);
    monitor->was_restored = strcmp(command, "migrate-incoming") == 0;
    bool is_sent = parcel_send(socket, &text, NULL, 0);
    buffer_clear(&text);
    buffer_format(&text,
                  "{\"execute\":\"getfd\",\"arguments\":{\"fdname\":\"state\"}}"
                  "{\"execute\":\"%s\",\"arguments\":{\"uri\":\"fd:state\"}}",
                  command);
    return (is_sent && parcel_send(socket, &text, &state, 1)) || monitor_explain(monitor, error);
}

/* The state goes through a pipe, since from version 11 QEMU takes no file's descriptor. All of it fits, so that a
 * restore need not wait for QEMU. Returns the end to read, or -1. */
static int put_in_pipe(int state)
{
    struct stat status;
    int ends[2];
    if (fstat(state, &status) != 0 || pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    SCOPED_FD int out = ends[0];
    SCOPED_FD int in = ends[1];
    if (fcntl(in, F_SETPIPE_SZ, (int)status.st_size) < status.st_size)
        return -1;
    for (off_t at = 0; at < status.st_size;)
        if (splice(state, &at, in, NULL, (size_t)(status.st_size - at), SPLICE_F_NONBLOCK) <= 0)
            return -1;
    return take_fd(&out);
}

bool monitor_restore(struct monitor *monitor, const struct hardware *hardware, int memory, int state,
                     struct error *error)
{
    SCOPED_FD int source = put_in_pipe(state);
    *monitor = MONITOR_NONE;
    if (source < 0) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot put a snapshot's state in a pipe");
        return with_hint(error, "raise the sysctls fs.pipe-max-size and fs.pipe-user-pages-soft");
    }
    return start(monitor, hardware, memory, false, error) && migrate(monitor, "migrate-incoming", source, error);
}

int monitor_receive(struct monitor *monitor, const struct hardware *hardware, int memory, struct error *error)
{
    SCOPED_FD int ours = -1;
    SCOPED_FD int theirs = make_port(&ours);
    *monitor = MONITOR_NONE;
    return (theirs >= 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot make a socket for a virtual machine")) &&
                   start(monitor, hardware, memory, false, error) && migrate(monitor, "migrate-incoming", theirs, error)
               ? take_fd(&ours)
               : -1;
}

bool monitor_feed(struct monitor *monitor, int socket, int state, struct wait wait, struct error *error)
{
    char piece[PIECE_SIZE];
    ssize_t count = 0;
    while ((count = read(state, piece, sizeof piece)) > 0) {
        for (ssize_t at = 0, sent = 0; at < count; at += sent > 0 ? sent : 0) {
            enum wait_result result = wait_for(socket, POLLOUT, wait);
            if (result != WAIT_READY)
                return fail(error, result == WAIT_CANCELLED ? ERROR_CANCELLED : ERROR_INTERNAL,
                            "the virtual machine did not take its memory back");
            if ((sent = send(socket, piece + at, (size_t)(count - at), MSG_NOSIGNAL | MSG_DONTWAIT)) < 0 &&
                errno != EAGAIN)
                return monitor_explain(monitor, error);
        }
    }
    return (count == 0 && shutdown(socket, SHUT_WR) == 0) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot read the saved virtual machine");
}

/* QMP's word for an error, where there is one. */
static bool fail_to_save(const struct buffer *said, struct error *error)
{
    const char *cause = strstr(buffer_text(said), "desc\": \"");
    struct slice words = cause ? slice_of(cause + strlen("desc\": \"")) : slice_last(buffer_slice(said), 120);
    words = slice_trim(cause ? slice_split(&words, '}') : words);
    words.length -= slice_ends(words, "\"");
    return fail(error, ERROR_UNAVAILABLE, "QEMU could not save a snapshot: %.*s", (int)smaller(words.length, 300),
                words.data);
}

/* Adds what is there. False at the end. */
static bool read_some(int source, struct buffer *into)
{
    char bytes[PIECE_SIZE];
    ssize_t count = read(source, bytes, sizeof bytes);
    buffer_append(into, (struct slice){bytes, count > 0 ? (size_t)count : 0});
    return count > 0 && into->length <= MAX_CONTROL_SIZE;
}

static bool execute(struct monitor *monitor, const char *command, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_format(&text, "{\"execute\":\"%s\"}", command);
    return parcel_send(monitor->qemu->channel.socket, &text, NULL, 0) || monitor_explain(monitor, error);
}

bool monitor_stop(struct monitor *monitor, struct error *error)
{
    return execute(monitor, "stop", error);
}

/* Any sooner, and the state that is being loaded would stop it again. */
bool monitor_continue(struct monitor *monitor, struct wait wait, struct error *error)
{
    SCOPED_BUFFER struct buffer said = {0};
    int socket = monitor->qemu->channel.socket;
    while (!strstr(buffer_text(&said), MIGRATED)) {
        enum wait_result result = wait_for(socket, POLLIN, wait);
        if (result != WAIT_READY)
            return fail(error, result == WAIT_CANCELLED ? ERROR_CANCELLED : ERROR_INTERNAL,
                        "the virtual machine did not take its memory back");
        if (!read_some(socket, &said))
            return monitor_explain(monitor, error);
    }
    return execute(monitor, "cont", error);
}

bool monitor_save(struct monitor *monitor, int state, uint64_t most, struct wait wait, struct error *error)
{
    SCOPED_BUFFER struct buffer said = {0};
    SCOPED_BUFFER struct buffer saved = {0};
    int ends[2];
    /* What QEMU said of the restore is no answer to this. */
    while (poll(&(struct pollfd){monitor->qemu->channel.socket, POLLIN}, 1, 0) > 0 &&
           read_some(monitor->qemu->channel.socket, &said)) {
    }
    buffer_clear(&said);
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe");
    SCOPED_FD int source = ends[0];
    bool is_asked = migrate(monitor, "migrate", ends[1], error);
    close(ends[1]);
    if (!is_asked)
        return false;
    while (source >= 0 || !strstr(buffer_text(&said), MIGRATED)) {
        struct pollfd watched[] = {{monitor->qemu->channel.socket, POLLIN}, {source, POLLIN}, {wait.cancel, POLLIN}};
        poll(watched, COUNT_OF(watched), 1000);
        if (watched[2].revents)
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (watched[1].revents && !read_some(source, &saved))
            close_fd(&source);
        if (saved.failed || saved.length > most)
            return fail(error, ERROR_UNAVAILABLE, "a snapshot's state is too large");
        if (!file_write_all(state, buffer_slice(&saved)))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot save a snapshot");
        most -= saved.length;
        buffer_clear(&saved);
        if ((watched[0].revents && !read_some(watched[0].fd, &said)) || clock_now() > wait.deadline ||
            strstr(buffer_text(&said), "\"error\"") || strstr(buffer_text(&said), "\"failed\""))
            return fail_to_save(&said, error);
    }
    return true;
}

bool monitor_wake(struct monitor *monitor, struct error *error)
{
    char entropy[ENTROPY_SIZE];
    if (getrandom(entropy, sizeof entropy, 0) != sizeof entropy)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot get random bytes");
    size_t mark = frame_begin(&monitor->port.out, FRAME_WAKE);
    frame_put_number(&monitor->port.out, clock_read(CLOCK_REALTIME));
    frame_put_bytes(&monitor->port.out, (struct slice){entropy, sizeof entropy});
    frame_end(&monitor->port.out, mark);
    return true;
}

bool monitor_await(struct monitor *monitor, bool allow_weaker, struct wait wait, struct error *error)
{
    /* The launcher's greeting is the first thing on the control socket, and comes before QEMU runs. */
    if (!helper_await(monitor->qemu, allow_weaker, wait.cancel, error))
        return false;
    struct frame frame;
    switch (channel_receive(&monitor->port, wait, &frame)) {
    case WAIT_READY:
        return frame.type == FRAME_READY ||
               (frame.type == FRAME_UNAVAILABLE ? helper_read_refusal(&frame, error)
                                                : fail(error, ERROR_CRASHED, "the virtual machine broke the protocol"));
    case WAIT_CANCELLED:
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    case WAIT_FAILED:
        return monitor_explain(monitor, error);
    default:
        return fail(error, ERROR_INTERNAL, "the virtual machine did not start in time");
    }
}

/* The console up to the kernel's reason for its panic, on one line. A guest may have written any of it. */
static void add_last_words(const struct monitor *monitor, struct buffer *out)
{
    SCOPED_BUFFER struct buffer console = {0};
    char *room = buffer_reserve(&console, CONSOLE_SIZE);
    ssize_t count = room ? read(monitor->console, room, CONSOLE_SIZE) : 0;
    if (count <= 0)
        return;
    buffer_commit(&console, (size_t)count);
    struct slice text = buffer_slice(&console);
    const char *panic = strstr(buffer_text(&console), "Kernel panic");
    if (panic)
        text.length = (size_t)(strchrnul(panic, '\n') - text.data);
    text = slice_last(slice_trim(text), MOST_CONSOLE_SHOWN);
    buffer_append_text(out, "; its console said: ");
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] != '\r')
            buffer_append_byte(out, (char)(text.data[i] >= ' ' && text.data[i] <= '~' ? text.data[i] : ' '));
}

bool monitor_explain(struct monitor *monitor, struct error *error)
{
    char text[COMPLAINTS_SIZE + 1] = "";
    if (monitor->port.failure == EMSGSIZE)
        return fail(error, ERROR_CRASHED, "the virtual machine announced a frame that is too large");
    if (monitor->port.failure == ENOMEM)
        return fail_no_memory(error);
    bool has_ended =
        wait_for(monitor->qemu->pidfd, POLLIN, (struct wait){clock_now() + LAST_WORDS_TIME, -1}) == WAIT_READY;
    int signal = has_ended && helper_kill(monitor->qemu) ? monitor->qemu->death_signal : 0;
    struct slice said = {text, pread(monitor->complaints, text, sizeof text - 1, 0) > 0 ? strlen(text) : 0};
    if (signal) {
        fail(error, ERROR_INTERNAL, "QEMU died (%s)", sigdescr_np(signal));
        return with_hint(error, "run again, or set --retries");
    }
    /* Warnings come first, and a machine that resets leaves QEMU with a status of 0. */
    said = slice_after_last(slice_trim(said), '\n');
    if (monitor->qemu->exit_status) {
        fail(error, ERROR_INTERNAL, "QEMU failed: %.*s", (int)utf8_valid_length(said), said.data);
        return nobody_is_available() &&
               with_hint(error, "root's QEMU runs as nobody, who must be able to read its installation");
    }
    SCOPED_BUFFER struct buffer last_words = {0};
    add_last_words(monitor, &last_words);
    return fail(error, ERROR_CRASHED, "the virtual machine %s%s",
                frame_reader_is_empty(&monitor->port.in) ? "stopped: its kernel panicked, or it was reset"
                                                         : "stopped in the middle of a frame",
                buffer_text(&last_words));
}

bool monitor_close(struct monitor *monitor)
{
    bool gone = !monitor->qemu || helper_kill(monitor->qemu);
    helper_free(monitor->qemu);
    channel_close(&monitor->port);
    close_fd(&monitor->streams);
    close_fd(&monitor->console);
    close_fd(&monitor->complaints);
    *monitor = MONITOR_NONE;
    return gone;
}
