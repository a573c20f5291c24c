#include "confine/resident.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/digest.h"
#include "confine/context.h"
#include "confine/process.h"

#define PATIENCE_SECONDS 2

struct resident_name resident_name_prefix(const char *home)
{
    struct resident_name name;
    snprintf(name.text, sizeof name.text, "cloche-warm-%u-%.24s-", geteuid(), digest_of(slice_of(home)).hex);
    return name;
}

struct resident_name resident_name(const struct resident *resident)
{
    SCOPED_BUFFER struct buffer context = {0};
    frame_put_bytes(&context, slice_of(resident->folder));
    if (!context_describe(0, &context) || !context_add_personality(&context))
        return (struct resident_name){""};
    struct resident_name name = resident_name_prefix(resident->home);
    size_t length = strlen(name.text);
    snprintf(name.text + length, sizeof name.text - length, "%.32s", digest_of(buffer_slice(&context)).hex);
    return name;
}

static socklen_t address_of(const struct resident_name *name, struct sockaddr_un *address)
{
    size_t length = strlen(name->text);
    *address = (struct sockaddr_un){AF_UNIX};
    memcpy(address->sun_path + 1, name->text, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

int resident_listen(const struct resident_name *name)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    SCOPED_FD int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 || listen(listener, SOMAXCONN) != 0)
        return -1;
    return take_fd(&listener);
}

/* It does not wait for room in a listener's queue, since that may be another user's. */
int resident_dial(const struct resident_name *name)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    SCOPED_FD int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link < 0 || connect(link, (struct sockaddr *)&address, size) != 0 || fcntl(link, F_SETFL, 0) != 0)
        return -1;
    return take_fd(&link);
}

bool resident_greet(int socket)
{
    struct timeval patience = {PATIENCE_SECONDS};
    return setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 && context_check_peer(socket);
}

/* It gets nothing of its starter's: no variable, folder, terminal or descriptor. It prints a line once it listens, and
 * ends at once if another has the name. */
static void start(const struct resident *resident)
{
    char program[PATH_MAX] = "";
    SCOPED_BUFFER struct buffer home = {0};
    SCOPED_BUFFER struct buffer folder = {0};
    buffer_format(&home, "CLOCHE_HOME=%s", resident->home);
    buffer_format(&folder, "CLOCHE_LIBEXEC=%s", resident->folder);
    int ends[2];
    if (home.failed || folder.failed || readlink("/proc/self/exe", program, sizeof program - 1) <= 0 ||
        pipe2(ends, O_CLOEXEC) != 0)
        return;
    SCOPED_FD int said = ends[0];
    pid_t child = 0;
    int status = process_spawn((char *[]){program, "warm", "--serve", NULL}, (char *[]){home.data, folder.data, NULL},
                               "/", (int[]){-1, ends[1], -1}, 3, &child);
    close_fd(&ends[1]);
    if (status == 0)
        (void)!wait_for(said, POLLIN, (struct wait){clock_now() + PATIENCE_SECONDS * SECOND, -1});
}

/* One that does not answer is waited for only once. */
static int reach(struct resident *resident, const struct resident_name *name)
{
    SCOPED_FD int link = resident->is_given_up ? -1 : resident_dial(name);
    errno = 0;
    if (link >= 0 && resident_greet(link))
        return take_fd(&link);
    if (errno == EAGAIN)
        resident->is_given_up = true;
    return -1;
}

int resident_connect(struct resident *resident)
{
    struct resident_name name = resident ? resident_name(resident) : (struct resident_name){""};
    if (!resident || !name.text[0])
        return -1;
    int link = reach(resident, &name);
    if (link >= 0 || resident->is_given_up)
        return link;
    start(resident);
    if ((link = reach(resident, &name)) < 0)
        resident->is_given_up = true;
    return link;
}
