#include "cli/workspace/reviewing.h"

#include "base/text.h"
#include "cli/authority/prompt.h"
#include "cli/terminal.h"
#include "supervisor/review/patch.h"

#define SUMMARY_LINES 20
#define SHOWN_LINES 500
#define MOST_UNFOLDED 4

static void write_line(struct buffer *out, const struct changes *changes, const struct change *change)
{
    static const char *const kinds[] = {"", "added", "changed", "removed"};
    buffer_format(out, "  %-8s ", kinds[change->kind]);
    if (workspace_count_reviewed(changes->layer->workspace) > 1) {
        terminal_append_line(out, buffer_slice(&changes->layer->workspace->folders[change->folder].guest));
        buffer_append_byte(out, '/');
    }
    terminal_append_line(out, change->path);
    if (change->caution)
        buffer_format(out, "  (caution: %s)", change->caution);
    buffer_append_text(out, change->is_conflict ? "  (it changed on the host too)\n" : "\n");
}

struct summary {
    const struct changes *changes;
    bool is_chosen;
    size_t lines_left;
    size_t covered;
    struct buffer *out;
};

static bool is_in(const struct summary *summary, const struct change *change, bool has_caution)
{
    return change_is_listed(change) && change->is_chosen == summary->is_chosen &&
           (change->caution != NULL) == has_caution;
}

static void summarise_one(struct summary *summary, const struct change *change, bool has_caution)
{
    if (!summary->lines_left || !is_in(summary, change, has_caution))
        return;
    write_line(summary->out, summary->changes, change);
    summary->covered++;
    summary->lines_left--;
}

/* Puts the changes in one folder at the top, such as .git or a venv, on one line if they are many. Returns the next. */
static const struct change *summarise_folder(struct summary *summary, const struct change *first, bool may_fold)
{
    const struct change *end = first;
    struct slice top = slice_split(&(struct slice){first->path.data, first->path.length}, '/');
    size_t count = 0;
    for (; end < summary->changes->items + summary->changes->count && end->folder == first->folder &&
           path_is_within(end->path, top);
         end++)
        count += is_in(summary, end, false);
    if (may_fold && count > MOST_UNFOLDED && summary->lines_left) {
        buffer_format(summary->out, "  %-8zu in ", count);
        terminal_append_line(summary->out, top);
        buffer_append_text(summary->out, "/\n");
        summary->covered += count;
        summary->lines_left--;
        return end;
    }
    for (; first < end; first++)
        summarise_one(summary, first, false);
    return end;
}

/* Lists on stderr those that are chosen, or those that are not, with the cautions first. */
static size_t say_changes(const struct changes *changes, bool is_chosen, const char *title, size_t most_lines)
{
    SCOPED_BUFFER struct buffer lines = {0};
    SCOPED_BUFFER struct buffer folders = {0};
    struct summary summary = {changes, is_chosen, most_lines, .out = &lines};
    size_t count = 0;
    EACH_CHANGE (change, changes) {
        count += change_is_listed(change) && change->is_chosen == is_chosen;
        summarise_one(&summary, change, true);
    }
    for (const struct change *next = changes->items; count && next < changes->items + changes->count;)
        next = summarise_folder(&summary, next, count > most_lines);
    if (count > summary.covered)
        buffer_format(&lines, "  and %zu more\n", count - summary.covered);
    const struct workspace *workspace = changes->layer->workspace;
    for (size_t i = 0; i < workspace->count; i++) {
        buffer_append_text(&folders, folders.length && workspace->folders[i].host.length ? ", " : "");
        terminal_append_line(&folders, buffer_slice(&workspace->folders[i].host));
    }
    if (count)
        terminal_say("cloche: %zu change%s to %s %s:\n%.*s", count, count == 1 ? "" : "s", buffer_text(&folders), title,
                     (int)lines.length - 1, buffer_text(&lines));
    return count;
}

static bool print_json(const struct kept *kept, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    buffer_format(&out, "{\"id\":\"%s\",\"changes\":", kept->workspace->id);
    changes_write(&out, &kept->changes);
    buffer_append_text(&out, "}\n");
    return terminal_print(&out, error);
}

/* On a terminal the patch is for reading, so nothing in it can hide. */
bool reviewing_show(const struct reviewing *reviewing, struct kept *kept, struct error *error)
{
    SCOPED_BUFFER struct buffer patch = {0};
    SCOPED_BUFFER struct buffer visible = {0};
    struct patch_wish wish = {isatty(STDOUT_FILENO), reviewing->allow_weaker, reviewing->cancel};
    if (!changes_choose(&kept->changes, reviewing->paths, false, error))
        return false;
    kept_note_shown(kept);
    if (reviewing->as_json)
        return print_json(kept, error);
    if (!patch_write(reviewing->supervisor, &kept->changes, wish, &patch, error))
        return false;
    if (wish.is_brief && patch.length)
        terminal_append_visible(&visible, buffer_slice(&patch), "");
    bool is_shown = terminal_print(wish.is_brief ? &visible : &patch, error);
    say_changes(&kept->changes, true, "kept", SHOWN_LINES);
    return is_shown;
}

bool reviewing_apply(const struct reviewing *reviewing, struct kept *kept, struct error *error)
{
    if (!changes_choose(&kept->changes, reviewing->paths, true, error) || !kept_apply(kept, error))
        return false;
    if (!reviewing->as_json)
        say_changes(&kept->changes, true, "applied", SUMMARY_LINES);
    if (say_changes(&kept->changes, false, "still kept", SUMMARY_LINES))
        terminal_say("hint: one with a caution is applied only by its path: cloche changes apply %.12s PATH",
                     kept->workspace->id);
    return !reviewing->as_json || print_json(kept, error);
}

bool reviewing_discard(const struct reviewing *reviewing, struct kept *kept, struct error *error)
{
    if (!changes_choose(&kept->changes, reviewing->paths, false, error) ||
        !kept_discard(kept, reviewing->supervisor->folder, error))
        return false;
    if (!reviewing->as_json)
        say_changes(&kept->changes, true, "discarded", SUMMARY_LINES);
    return !reviewing->as_json || print_json(kept, error);
}

/* NULL to keep them. */
static review_step *ask(int terminal, int cancel)
{
    struct error ignored;
    SCOPED_REPLY struct reply reply;
    while (prompt_ask(terminal, "Show, apply, discard or keep them? [s/a/d/K]: ", false, cancel, &reply, &ignored)) {
        struct slice word = slice_trim(reply_slice(&reply));
        if (name_is_among(word, "s show"))
            return reviewing_show;
        if (name_is_among(word, "a apply"))
            return reviewing_apply;
        if (name_is_among(word, "d discard"))
            return reviewing_discard;
        if (!word.length || name_is_among(word, "k keep"))
            break;
    }
    return NULL;
}

void reviewing_offer(const struct reviewing *reviewing, const char *id, bool may_ask)
{
    struct error error;
    SCOPED_KEPT kept = {0};
    bool is_open = kept_open(&kept, slice_of(id), false, &error);
    if (is_open)
        say_changes(&kept.changes, false, "kept for review", SUMMARY_LINES);
    else
        terminal_fail(&error);
    SCOPED_FD int terminal = is_open && may_ask ? prompt_open(&error) : -1;
    for (review_step *step = NULL; terminal >= 0 && (step = ask(terminal, reviewing->cancel));) {
        EACH_CHANGE (change, &kept.changes)
            change->is_chosen = false;
        bool is_done = step(reviewing, &kept, &error);
        if (!is_done)
            terminal_fail(&error);
        if (is_done && step != reviewing_show)
            return;
        if (step != reviewing_show)
            break;
    }
    terminal_say("cloche: see them with cloche changes show %.12s; then apply or discard in place of show", id);
}
