/* Each verb takes the words after its name, and returns the exit status. */
#pragma once

#include "supervisor/supervisor.h"

/* `cancel` becomes readable on Ctrl-C. */
typedef int verb(struct supervisor *supervisor, char **words, int cancel);

verb run_verb;
verb exec_verb;
verb changes_verb;
verb sandbox_verb;
verb warm_verb;
verb prune_verb;
verb batch_verb;
verb serve_verb;
verb mcp_verb;
verb skill_verb;
verb log_verb;
verb replay_verb;
verb doctor_verb;
verb token_verb;
verb approve_verb;
verb console_verb;
verb wallet_verb;
verb verify_verb;
verb vm_verb;
verb rust_verb;
