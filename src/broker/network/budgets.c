#include "broker/network/budgets.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/thread.h"

static void copy_spending(struct traffic *to, const struct traffic *from)
{
    to->requests = from->requests;
    to->sent = from->sent;
    to->received = from->received;
}

bool budgets_share(struct broker_session *session)
{
    SCOPED_LOCK(&session->lock);
    if (session->traffic)
        return true;
    SCOPED_FD int file = memfd_create("traffic", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || ftruncate(file, sizeof(struct traffic)) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return false;
    struct traffic *traffic = mmap(NULL, sizeof *traffic, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (traffic == MAP_FAILED)
        return false;
    copy_spending(traffic, &session->inherited);
    session->traffic = traffic;
    session->file = take_fd(&file);
    return true;
}

void broker_session_inherit(struct broker_session *copy, struct broker_session *session)
{
    SCOPED_LOCK(&session->lock);
    copy_spending(&copy->inherited, session->traffic ? session->traffic : &session->inherited);
    copy->last_stream = session->last_stream;
}

void broker_session_close(struct broker_session *session)
{
    if (!session->traffic)
        return;
    munmap(session->traffic, sizeof *session->traffic);
    session->traffic = NULL;
    close_fd(&session->file);
}
