/** The runner on Deno. It starts before its request is known, and does all that it can before it says it is ready. */
// First, since the shared source uses it as it loads.
import "./host";

import { moduleHooks } from "../src/modules";
import { setHooks } from "./compiler";
import { followFolder, installGlobals } from "./globals";
import { mendDeno } from "./like_node";
import { watchLoop } from "./loop";
import { offerNodeCommand } from "./node_command";
import { mendOrigin } from "./origin";
import { serve } from "./runner";
import { installStacks } from "./stack";
import { giveUpPowers, isFrozen, sayReady } from "./system";
import { serveForks } from "./template";
import { rehearse, warmTemplate } from "./warm_up";

async function start(): Promise<void> {
  if (!Deno.args.includes("--alone")) await warmTemplate();
  serveForks();
  followFolder();
  if (!isFrozen) offerNodeCommand();
  await rehearse();
  // Not from a microtask, or the code's ticks would come after its promise jobs.
  setImmediate(() => {
    if (isFrozen) giveUpPowers();
    sayReady();
    serve();
  });
}

setHooks(moduleHooks);
installGlobals();
mendDeno();
mendOrigin();
installStacks();
watchLoop();
void start();
