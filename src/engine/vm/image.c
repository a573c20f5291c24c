#include "engine/vm/image.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/process.h"
#include "ledger/home.h"

#define BOOT "import sys; sys.path.append(sys.argv.pop(1) + '/vm'); from builder.main import main; main()"

bool image_locate(struct image *image, const char *libexec, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer stamp = {0};
    *image = (struct image){0};
    buffer_format(&path, "%s/vm/stamp", libexec);
    if (!file_read(buffer_text(&path), KILOBYTE, -1, &stamp, error))
        return fail(error, ERROR_UNAVAILABLE, "this build of Cloche has no vm engine, which is for x86-64");
    if (!home_find_cache(&image->store))
        return fail(error, ERROR_UNAVAILABLE, "there is no folder for the vm engine's image: set CLOCHE_CACHE");
    buffer_append_text(&image->store, "/vm/v1");
    buffer_format(&image->folder, "%s/images/%.32s", image->store.data, buffer_text(&stamp));
    buffer_format(&image->launcher, "%s/cloche-monitor", libexec);
    SCOPED_FREE char *qemu = process_find("qemu-system-x86_64", &path) ? realpath(path.data, NULL) : NULL;
    if (!qemu) {
        fail(error, ERROR_UNAVAILABLE, "the vm engine needs QEMU, and qemu-system-x86_64 is not on PATH");
        return with_hint(error, "install it: apt install qemu-system-x86 erofs-utils");
    }
    buffer_append_text(&image->qemu, qemu);
    return !(image->folder.failed || image->launcher.failed || image->qemu.failed) || fail_no_memory(error);
}

bool image_is_built(const struct image *image, struct error *error)
{
    if (access(image->folder.data, F_OK) == 0)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the vm engine has no image for this version of Cloche");
    return with_hint(error, "make it with: cloche vm build");
}

void image_free(struct image *image)
{
    buffer_free(&image->store);
    buffer_free(&image->folder);
    buffer_free(&image->launcher);
    buffer_free(&image->qemu);
}

/* It says nothing on stdout but why it has failed, and on a second line how to mend that. */
bool image_run_builder(const char *libexec, const char *const words[3], int progress, int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer python = {0};
    SCOPED_BUFFER struct buffer said = {0};
    if (!process_find("python3", &python))
        return fail(error, ERROR_UNAVAILABLE, "making the vm engine's disks needs python3, which is not on PATH");
    const char *argv[] = {python.data, "-I", "-S", "-B", "-c", BOOT, libexec, words[0], words[1], words[2], NULL};
    int ends[2];
    pid_t pid = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe");
    SCOPED_FD int ours = ends[0];
    errno = process_spawn((char **)argv, environ, "/", (int[]){-1, ends[1], progress}, 3, &pid);
    close_fd(&ends[1]);
    if (errno)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start %s", python.data);
    bool has_ended = file_read_from(ours, "the builder's answer", MEGABYTE, cancel, &said, error);
    kill(-pid, SIGKILL);
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {
    }
    struct slice hint = buffer_slice(&said);
    struct slice message = slice_split(&hint, '\n');
    if (!has_ended || slice_is(message, "done"))
        return has_ended;
    fail(error, ERROR_UNAVAILABLE, "%.*s", message.length ? (int)message.length : 99,
         message.length ? message.data : "the builder of the vm engine's disks has failed");
    hint = slice_trim(hint);
    return with_hint(error, "%.*s", (int)hint.length, hint.length ? hint.data : "");
}
