#include "engine/wasm/worker/seam_tape.h"

/* The tape shares the channel with the output, so a supervisor that has some output has all that led to it. */
static void record(struct seam *seam, enum tape_kind kind, uint64_t number, struct slice bytes)
{
    char head[MAX_TAPE_HEAD];
    if (seam->taping != TAPING_RECORD || seam->ending)
        return;
    seam_gather(seam, FRAME_TAPE, tape_write_head(head, kind, number));
    seam_gather(seam, FRAME_TAPE, bytes);
}

void seam_record(struct seam *seam, enum tape_kind kind, uint64_t number)
{
    record(seam, kind, number, (struct slice){0});
}

void seam_record_bytes(struct seam *seam, enum tape_kind kind, struct slice bytes)
{
    record(seam, kind, bytes.length, bytes);
}

void seam_play_cut(struct seam *seam)
{
    struct slice rest = seam->tape;
    struct tape_entry cut;
    struct tape_entry why;
    if (!tape_read(&rest, &cut) || cut.kind != TAPE_CUT || cut.number > seam->steps)
        return;
    bool is_sound = cut.number == seam->steps && tape_read(&rest, &why) && why.kind == TAPE_ENDING &&
                    (why.number == ENDING_TIMEOUT || why.number == ENDING_CPU || why.number == ENDING_MEMORY);
    seam->tape = rest;
    seam_end(seam, is_sound ? (enum ending)why.number : ENDING_OFF_TAPE);
}

struct tape_entry seam_play(struct seam *seam, enum tape_kind kind, uint64_t most)
{
    struct tape_entry entry;
    seam_play_cut(seam);
    if (!seam->ending && tape_read(&seam->tape, &entry) && entry.kind == kind && entry.number <= most)
        return entry;
    seam_end(seam, ENDING_OFF_TAPE);
    return (struct tape_entry){kind, 0, {"", 0}};
}
