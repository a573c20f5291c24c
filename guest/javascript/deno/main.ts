/** The runner on Deno. It starts before its request is known, and does all that it can before it says it is ready. */
// First, since the shared source uses it as it loads.
import { host } from "./host";

import { Form } from "../src/engine";
import { moduleHooks } from "../src/modules";
import { decode, encode } from "../src/values";
import { forgetModules, setHooks } from "./compiler";
import { installGlobals } from "./globals";
import { mendDeno } from "./like_node";
import { idle, watchLoop } from "./loop";
import { reseed } from "./random";
import { serve } from "./runner";
import { installStacks } from "./stack";
import { giveUpPowers, isFrozen, sayReady, stopWaiting, waitForFrame } from "./system";
import { format } from "./util";

/** V8 compiles a function when it is first called, so what most runs need is called once now. */
async function warm(): Promise<void> {
  const source = `import { input } from "cloche";
    const f = async (a, [b] = [], ...c) => { for (let i = 0; i < 1; i++) if (!a) return { b: \`\${b}\`, c: new Map() }; };
    export default function g(x) { return x.y * 2 ? "z" : null; }
    [await f(input), 1.5];`;
  const module = host.compile(source, "cloche:warm", Form.Module);
  await host.run(module);
  format("%s", 1, decode(encode(host.metaOf(module)?.result)));
  host.run(host.compile("1", "cloche:warm", Form.AsyncScript));
  forgetModules();
  reseed("");
  // This starts the thread that waits for replies, so that the code's own threads cannot leave no room for it.
  stopWaiting();
  await waitForFrame();
  await idle();
}

setHooks(moduleHooks);
installGlobals();
mendDeno();
installStacks();
watchLoop();
// Not from a microtask, or the code's ticks would come after its promise jobs.
void warm().then(() =>
  setImmediate(() => {
    if (isFrozen) giveUpPowers();
    sayReady();
    serve();
  }),
);
