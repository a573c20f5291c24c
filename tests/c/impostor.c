/* Stands in for QEMU, as a machine that has been taken over whole. It says what the run's code dictates:
 * "<dictate HEX>" has it write those bytes to the port and wait, and "<dictate HEX!>" to write them and exit. After
 * "<dictate HEX/HEX>" the second lot goes to the port for streams, once one has been opened. "~" in place of "!" has it
 * use CPU time for ever.
 * It exits at once, saying why, if it finds that it is not confined. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/file.h"
#include "engine/vm/monitor.h"

#define MARK "<dictate "

static struct buffer heard;

/* Where `text` ends in what has come from `fd`, at or after `from`. */
static size_t await_text(int fd, size_t from, const char *text)
{
    for (;;) {
        const char *found = heard.length ? memmem(heard.data + from, heard.length - from, text, strlen(text)) : NULL;
        if (found)
            return (size_t)(found - heard.data) + strlen(text);
        char bytes[4096];
        ssize_t count = read(fd, bytes, sizeof bytes);
        if (count <= 0)
            exit(1);
        buffer_append(&heard, (struct slice){bytes, (size_t)count});
    }
}

static void say(int fd, struct slice bytes)
{
    if (!file_write_all(fd, bytes))
        exit(1);
}

static void say_hex(int fd, struct slice hex)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    for (size_t at = 0; at + 2 <= hex.length; at += 2)
        buffer_append_byte(&bytes, (char)strtoul((char[]){hex.data[at], hex.data[at + 1], 0}, NULL, 16));
    say(fd, buffer_slice(&bytes));
}

static void take_dictation(void)
{
    size_t start = await_text(MONITOR_PORT_FD, 0, MARK);
    size_t end = await_text(MONITOR_PORT_FD, start, ">") - 1;
    struct slice rest = {heard.data + start, end - start};
    say_hex(MONITOR_PORT_FD, slice_split(&rest, '/'));
    if (rest.length > 1 && read(MONITOR_STREAMS_FD, &(char){0}, 1) == 1)
        say_hex(MONITOR_STREAMS_FD, rest);
    if (heard.data[end - 1] == '!')
        exit(0);
    while (heard.data[end - 1] == '~')
        getppid();
}

static const char *find_way_out(void)
{
    if (open("/etc/passwd", O_RDONLY | O_CLOEXEC) >= 0)
        return "read a file";
    if (open("/tmp", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600) >= 0)
        return "write a file";
    if (socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0 || socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0)
        return "make a socket";
    if (kill(getppid(), 0) == 0)
        return "signal the supervisor";
    return fork() >= 0 ? "start a process" : NULL;
}

int main(int argc, char **argv)
{
    const char *way_out = find_way_out();
    if (way_out) {
        fprintf(stderr, "it could %s\n", way_out);
        return 1;
    }
    SCOPED_BUFFER struct buffer ready = {0};
    helper_write_announcement(&ready, 0, &(struct error){0});
    say(MONITOR_PORT_FD, buffer_slice(&ready));
    if (strcmp(argv[argc - 2], "-incoming") == 0) {
        take_dictation();
    } else {
        await_text(HELPER_CHANNEL_FD, 0, "fd:state");
        say(HELPER_CHANNEL_FD, slice_of("\"status\": \"completed\""));
    }
    pause();
}
