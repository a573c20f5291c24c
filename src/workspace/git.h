/* Reads git's own files, far enough to tell a change that matters from one that does not. */
#pragma once

#include "base/buffer.h"

struct git_setting {
    struct slice section;
    struct slice subsection;
    struct slice key; /* empty for a line that git might read in another way */
    struct slice value;
};

/* `setting` starts zeroed, and carries the section from one to the next. False at the end. */
bool git_config_next(struct slice *rest, struct git_setting *setting);

bool git_setting_is(const struct git_setting *setting, const char *section, const char *key);

/* Whether each setting of `config` is harmless, or is in `old` too. */
bool git_config_is_harmless(struct slice config, struct slice old);

/* Whether two indexes stage the same. git writes its index anew whenever files' times or owners look different. */
bool git_indexes_agree(struct slice one, struct slice other);
