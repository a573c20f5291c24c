// Prints the milliseconds that quickjs-emscripten takes for a new runtime, a context, `1+1` and their disposal.
// Usage: node quickjs_emscripten.mjs COUNT PAUSE_MS
import { setTimeout as sleep } from "node:timers/promises";

import { getQuickJS } from "quickjs-emscripten";

const [count, pause] = process.argv.slice(2).map(Number);
const quickjs = await getQuickJS();

function runOnce() {
  const start = performance.now();
  const runtime = quickjs.newRuntime();
  const context = runtime.newContext();
  const result = context.unwrapResult(context.evalCode("1+1")).consume(context.getNumber);
  context.dispose();
  runtime.dispose();
  if (result !== 2) throw new Error(`1+1 gave ${result}`);
  return performance.now() - start;
}

// Enough for V8 to have optimised it.
for (let i = 0; i < 2000; i++) runOnce();
const samples = [];
for (let i = 0; i < count; i++) {
  if (pause) await sleep(pause);
  samples.push(runOnce());
}
console.log(samples.join("\n"));
