#include "ledger/chains.h"

#include <stdio.h>

#include "base/thread.h"
#include "ledger/ledger.h"

struct chain_link chain_read(struct ledger *ledger, struct slice name)
{
    struct chain_link link = {0};
    sqlite3_stmt *row = ledger_row(ledger, "SELECT sequence, head FROM chains WHERE name = ?", CELLS(SLICE(name)));
    if (row) {
        link.sequence = row_number(row, 0);
        snprintf(link.head.hex, sizeof link.head.hex, "%s", row_text(row, 1).data);
    }
    return link;
}

void chain_write(struct ledger *ledger, struct slice name, const struct chain_link *link)
{
    ledger_change(ledger, "REPLACE INTO chains VALUES (?, ?, ?)",
                  CELLS(SLICE(name), NUMBER(link->sequence), TEXT(link->head.hex)));
}

bool chain_advance(struct ledger *ledger, struct slice name, const struct chain_link *last,
                   const struct chain_link *next)
{
    return ledger_change(ledger, "UPDATE chains SET sequence = ?, head = ? WHERE name = ? AND head = ?",
                         CELLS(NUMBER(next->sequence), TEXT(next->head.hex), SLICE(name), TEXT(last->head.hex)));
}

static struct chain_tip *find_tip(struct chain_tips *tips, struct slice name)
{
    for (size_t i = 0; i < MAX_CHAIN_TIPS; i++)
        if (slice_is(name, tips->all[i].name))
            return &tips->all[i];
    for (size_t i = 0; i < MAX_CHAIN_TIPS && name.length < sizeof tips->all->name; i++) {
        struct chain_tip *tip = &tips->all[tips->next_to_reuse++ % MAX_CHAIN_TIPS];
        if (!tip->unsettled) {
            *tip = (struct chain_tip){0};
            memcpy(tip->name, name.data, name.length);
            return tip;
        }
    }
    return NULL;
}

struct chain_tip *chain_tip_lock(struct chain_tips *tips, struct slice name, struct chain_link *predicted)
{
    struct chain_tip *tip = NULL;
    pthread_mutex_lock(&tips->lock);
    /* Without the wait, a busy chain would always have a receipt on its way whose link is not yet known. */
    while ((tip = find_tip(tips, name)) && !tip->predicted.sequence && tip->unsettled)
        pthread_cond_wait(&tips->drained, &tips->lock);
    *predicted = tip ? tip->predicted : (struct chain_link){0};
    return tip;
}

void chain_tip_unlock(struct chain_tips *tips, struct chain_tip *tip, const struct chain_link *queued)
{
    if (tip) {
        tip->predicted = *queued;
        tip->unsettled++;
    }
    pthread_mutex_unlock(&tips->lock);
}

void chain_tip_settle(struct chain_tips *tips, struct chain_tip *tip, const struct chain_link *committed,
                      bool was_predicted)
{
    if (!tip)
        return;
    SCOPED_LOCK(&tips->lock);
    if (committed && committed->sequence > tip->committed.sequence)
        tip->committed = *committed;
    if (!was_predicted)
        tip->predicted = (struct chain_link){0};
    if (--tip->unsettled == 0) {
        tip->predicted = tip->committed;
        tip->committed = (struct chain_link){0};
        pthread_cond_broadcast(&tips->drained);
    }
}
