#include "supervisor/prune.h"

#include <stdio.h>

#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "model/units.h"

static const char usage[] =
    "Usage: cloche prune [FLAGS]\n\n"
    "Removes the kept changes, paused sandboxes and sets of packages that have not been used for a time, and names\n"
    "each. Receipts of that age move from the ledger to the folder receipts, with a signed checkpoint.\n";

static const char examples[] = "  cloche prune --dry-run\n"
                               "  cloche prune --older-than 7d\n";

static void tell(void *context, const char *what)
{
    *(bool *)context = true;
    puts(what);
}

int prune_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *age = "30d";
    const char *dry_run = NULL;
    const struct option options[] = {
        {"--older-than", "TIME", "how long a thing must have been unused (30d)", &age},
        {"--dry-run", NULL, "only say what would go", &dry_run},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"prune", options, cancel, true};
    struct error error = {0};
    bool is_sound = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    bool has_told = false;
    struct pruning pruning = {0, dry_run, cancel, tell, &has_told};
    if (is_sound && line.operand)
        is_sound = fail(&error, ERROR_INVALID_REQUEST, "prune takes only flags: write --older-than %s", line.operand);
    if (is_sound && !units_parse_duration(slice_of(age), &pruning.age))
        is_sound =
            fail(&error, ERROR_INVALID_REQUEST, "--older-than must be a time with its unit, such as 30d, not %s", age);
    if (!is_sound || !prune(supervisor, &pruning, &error))
        return terminal_fail(&error);
    if (!has_told)
        terminal_say("nothing has been unused for %s", age);
    return 0;
}
