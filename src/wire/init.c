#include "wire/init.h"

void launch_write(struct buffer *out, const struct launch *launch)
{
    size_t mark = frame_begin(out, FRAME_START);
    const uint64_t numbers[] = {launch->timeout, launch->cpu,           launch->fuel,       launch->ram,
                                launch->disk,    launch->max_processes, launch->rerun_time, launch->idle_timeout,
                                launch->copy,    launch->seeded,        launch->seed,       launch->taping,
                                launch->epoch,   launch->returns,       launch->background, launch->total_cpu,
                                launch->is_own,  launch->hot_fuel};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    const struct slice parts[] = {launch->standard_input, launch->files,  launch->arguments, launch->environment,
                                  launch->module,         launch->entry,  launch->mounts,    launch->state,
                                  launch->tape,           launch->network};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        frame_put_bytes(out, parts[i]);
    frame_end(out, mark);
}

bool launch_read(struct frame *frame, struct launch *launch)
{
    launch->timeout = frame_take_number(frame);
    launch->cpu = frame_take_number(frame);
    launch->fuel = frame_take_number(frame);
    launch->ram = frame_take_number(frame);
    launch->disk = frame_take_number(frame);
    launch->max_processes = frame_take_number(frame);
    launch->rerun_time = frame_take_number(frame);
    launch->idle_timeout = frame_take_number(frame);
    launch->copy = frame_take_number(frame);
    launch->seeded = frame_take_number(frame) != 0;
    launch->seed = frame_take_number(frame);
    launch->taping = (enum taping)smaller(frame_take_number(frame), TAPING_PLAY);
    launch->epoch = frame_take_number(frame);
    launch->returns = (enum returns)smaller(frame_take_number(frame), RETURNS_TASK_CHANGES);
    launch->background = frame_take_number(frame) != 0;
    launch->total_cpu = frame_take_number(frame);
    launch->is_own = frame_take_number(frame) != 0;
    launch->hot_fuel = frame_take_number(frame);
    launch->standard_input = frame_take_bytes(frame);
    launch->files = frame_take_bytes(frame);
    launch->arguments = frame_take_bytes(frame);
    launch->environment = frame_take_bytes(frame);
    launch->module = frame_take_bytes(frame);
    launch->entry = frame_take_bytes(frame);
    launch->mounts = frame_take_bytes(frame);
    launch->state = frame_take_bytes(frame);
    launch->tape = frame_take_bytes(frame);
    launch->network = frame_take_bytes(frame);
    return frame->type == FRAME_START && frame_is_spent(frame);
}

void report_write(struct buffer *out, const struct report *report)
{
    size_t mark = frame_begin(out, FRAME_ENDED);
    const uint64_t numbers[] = {report->ending, report->exit_status, report->cpu,
                                report->ram,    report->fuel,        report->is_kept ? 1 : report->stays ? 2 : 0,
                                report->held};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    frame_put_bytes(out, report->detail);
    frame_end(out, mark);
}

bool report_read(struct frame *frame, struct report *report)
{
    uint64_t ending = frame_take_number(frame);
    report->ending = ending < ENDING_COUNT ? (enum ending)ending : ENDING_NONE;
    report->exit_status = (uint32_t)frame_take_number(frame);
    report->cpu = frame_take_number(frame);
    report->ram = frame_take_number(frame);
    report->fuel = frame_take_number(frame);
    uint64_t fate = frame_take_number(frame);
    report->is_kept = fate == 1;
    report->stays = fate == 2;
    report->held = frame_take_number(frame);
    report->detail = frame_take_bytes(frame);
    return frame->type == FRAME_ENDED && report->ending != ENDING_NONE && frame_is_spent(frame);
}

void control_write(struct buffer *out, const struct control *control)
{
    size_t mark = frame_begin(out, FRAME_CONTROL);
    frame_put_number(out, control->kind);
    frame_put_number(out, control->copy);
    frame_put_bytes(out, control->path);
    frame_put_bytes(out, control->data);
    frame_end(out, mark);
}

bool control_read(struct frame *frame, struct control *control)
{
    control->kind = (enum control_kind)smaller(frame_take_number(frame), CONTROL_KIND_COUNT);
    control->copy = frame_take_number(frame);
    control->path = frame_take_bytes(frame);
    control->data = frame_take_bytes(frame);
    return frame->type == FRAME_CONTROL && control->kind < CONTROL_KIND_COUNT && frame_is_spent(frame);
}

void control_answer(struct buffer *out, int status, struct slice answer)
{
    size_t mark = frame_begin(out, FRAME_CONTROL_DONE);
    frame_put_number(out, (uint64_t)status);
    buffer_append(out, answer);
    frame_end(out, mark);
}
