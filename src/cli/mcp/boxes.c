#include "cli/mcp/boxes.h"

#include "base/thread.h"
#include "supervisor/sandbox/sandbox.h"

static struct sandbox *remove_at(struct mcp_boxes *boxes, size_t index)
{
    struct sandbox *live = boxes->idle[index].live;
    memmove(&boxes->idle[index], &boxes->idle[index + 1], (--boxes->count - index) * sizeof *boxes->idle);
    return live;
}

static struct sandbox *take(struct mcp_boxes *boxes, struct slice name)
{
    SCOPED_LOCK(&boxes->lock);
    for (size_t i = 0; i < boxes->count; i++)
        if (slice_is(name, boxes->idle[i].name))
            return remove_at(boxes, i);
    return NULL;
}

/* Returns the one that had to make room, or NULL. */
static struct sandbox *keep(struct mcp_boxes *boxes, struct slice name, struct sandbox *live)
{
    SCOPED_LOCK(&boxes->lock);
    struct sandbox *idlest = boxes->count == MAX_NAMED_SANDBOXES ? remove_at(boxes, 0) : NULL;
    struct mcp_box *box = &boxes->idle[boxes->count++];
    *box = (struct mcp_box){.live = live};
    memcpy(box->name, name.data, smaller(name.length, MAX_SANDBOX_NAME));
    return idlest;
}

static void run_once(struct mcp_boxes *boxes, struct supervisor *supervisor, struct mcp_call *call,
                     const struct run_options *options, struct envelope *envelope)
{
    struct sandbox *live = take(boxes, call->sandbox);
    call->has_opened = !live;
    if (!live) {
        live = sandbox_open(supervisor, buffer_slice(&call->settings), options, envelope);
        if (!live)
            return;
        envelope_free(envelope);
    }
    sandbox_run(live, buffer_slice(&call->request), false, options, envelope);
    struct sandbox *unwanted = envelope->outcome.state == STATE_KEPT ? keep(boxes, call->sandbox, live) : live;
    if (unwanted)
        sandbox_free(unwanted);
}

void mcp_boxes_run(struct mcp_boxes *boxes, struct supervisor *supervisor, struct mcp_call *call,
                   const struct run_options *options, struct envelope *envelope)
{
    run_once(boxes, supervisor, call, options, envelope);
    if (mcp_found_gone(envelope) && !call->has_opened) {
        envelope_free(envelope);
        run_once(boxes, supervisor, call, options, envelope);
    }
}

void mcp_boxes_free(struct mcp_boxes *boxes)
{
    while (boxes->count)
        sandbox_free(boxes->idle[--boxes->count].live);
}
