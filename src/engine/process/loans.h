/* A sandbox that the resident lends to a command: see confine/resident.h. A loan is one connection.
 *
 *     FRAME_BORROW   ->   the run's timeout and the template's blueprint
 *                    <-   FRAME_READY and its isolation, once it is warm
 *     FRAME_ORDER    ->   as for a zygote
 *                    <-   FRAME_LENT and the sandbox's link, which the resident does not keep
 *     FRAME_BORROWED ->   the sandbox's pidfds, before it is sent any code
 *
 * Either answer may be FRAME_UNAVAILABLE. When the connection closes, the resident kills the sandbox. */
#pragma once

#include "confine/resident.h"
#include "engine/process/templates.h"

/* The borrower's side. This returns the connection. Otherwise it is -1, and unless `error` is set the caller is to
 * start a template itself. */
MUST_CHECK int loan_open(struct resident *resident, struct slice blueprint, uint64_t timeout, int cancel,
                         unsigned *isolation, struct error *error);

/* As template_order(). The allocation's cgroup is the resident's to give back. */
MUST_CHECK bool loan_order(int loan, struct order *order, int cancel, struct allocation *allocation,
                           struct error *error);
MUST_CHECK bool loan_confirm(int loan, int init, int guest, struct error *error);

/* What the lender has to release. */
struct lent {
    struct template *template; /* NULL if there is nothing */
    uint64_t cgroup;
    int init;
    int guest;
    bool has_failed;
};

/* The lender's side, from the FRAME_BORROW until the borrower has gone. If it sets `error`, that is to be sent. */
void loan_serve(struct templates *templates, int loan, struct frame *request, struct lent *lent, struct error *error);

/* What a FRAME_BORROW asks for. */
struct loan_request {
    uint64_t timeout;
    struct slice frame; /* the blueprint's */
    struct blueprint blueprint;
};

MUST_CHECK bool loan_read_request(struct frame *frame, struct loan_request *request);
