/* libcloche-template: what turns the user's own Python into a template. guest/python/template.py loads it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>

#include "base/file.h"
#include "engine/process/zygote/fork_server.h"
#include "engine/process/zygote/heap_holes.h"
#include "engine/process/zygote/hot_pages.h"
#include "wire/protocol.h"

#define EXPORTED __attribute__((visibility("default")))

/* Under emulation it takes a few seconds. */
#define REHEARSAL_SECONDS 20

enum role {
    ROLE_GUEST,
    ROLE_NONE, /* this is no CPython */
    ROLE_REHEARSAL,
};

/* Returns in each guest and, before the first spare, in a fork that is to rehearse and then call
 * cloche_template_rehearsed(). */
EXPORTED enum role cloche_template_serve(void);
EXPORTED void cloche_template_rehearsed(void);

/* For a guest that has said that it is ready: a spare gets readier, until its first frame comes. */
EXPORTED void cloche_template_prepare(void);

static struct buffer hot_pages;
static int rehearsal[2];
static bool has_rehearsed;
static bool is_spare;
static enum role role;

/* True in the rehearsal. A template that cannot have one is only slower. */
static bool rehearse_for(const struct fork_request *request)
{
    struct error ignored;
    is_spare = request->is_spare;
    if (!is_spare || has_rehearsed || pipe2(rehearsal, O_CLOEXEC) != 0)
        return false;
    has_rehearsed = true;
    if (fork() == 0) {
        role = ROLE_REHEARSAL;
        signal(SIGALRM, SIG_DFL);
        alarm(REHEARSAL_SECONDS);
        return true;
    }
    close(rehearsal[1]);
    (void)file_read_from(rehearsal[0], "the rehearsal", MEGABYTE, -1, &hot_pages, &ignored);
    close(rehearsal[0]);
    return false;
}

enum role cloche_template_serve(void)
{
    void (*before)(void) = dlsym(RTLD_DEFAULT, "PyOS_BeforeFork");
    void (*after)(void) = dlsym(RTLD_DEFAULT, "PyOS_AfterFork_Child");
    if (!before || !after)
        return ROLE_NONE;
    /* The template never runs Python again, so what comes before a fork is done once for all of them. */
    before();
    malloc_trim(0);
    heap_holes_fill_python();
    heap_holes_fill_malloc();
    fork_server_run_with(rehearse_for);
    after();
    return role;
}

void cloche_template_rehearsed(void)
{
    hot_pages_find(&hot_pages);
    _exit(!file_write_all(rehearsal[1], buffer_slice(&hot_pages)));
}

void cloche_template_prepare(void)
{
    if (is_spare)
        hot_pages_load(buffer_slice(&hot_pages), RUNNER_CHANNEL_FD);
}
