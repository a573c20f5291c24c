/** Work that is done before the request comes, on Cloche's own code, so that the run finds it done. */
import { Form } from "../src/engine";
import { encodeResult } from "../src/program";
import { decode } from "../src/values";
import { forgetModules } from "./compiler";
import { bytesOf, joinFields } from "./frames";
import { host } from "./host";
import { idle } from "./loop";
import { requestIn, setVariables } from "./process";
import { freshSeed } from "./random";
import { stopWaiting, waitForFrame } from "./system";
import { format } from "./util";

const NOWHERE = -1;

/** The steps of a short run. In a fork they copy the pages that those write to, and map the code that they execute. */
export async function rehearse(): Promise<void> {
  // New text, or V8 would not compile it.
  const fields = ['{"name":"main.js"}', `String(1 + 1) // ${freshSeed()}`, "", "", ""];
  const { job, source } = requestIn(joinFields(fields.map(bytesOf)));
  setVariables(job.env);
  const ending = host.run(host.compile(source, "cloche:warm", Form.AsyncScript));
  host.write(NOWHERE, format(host.now()), -1);
  encodeResult(ending);
  // This starts the thread that waits for replies, so that the code's own threads cannot leave no room for it.
  stopWaiting();
  await waitForFrame();
  await idle();
  process.emit("beforeExit", 0);
}

/** V8 compiles a function when it is first called, so the template calls what most runs need. */
export async function warmTemplate(): Promise<void> {
  const source = `import { input } from "cloche";
    const f = async (a, [b] = [], ...c) => { for (let i = 0; i < 1; i++) if (!a) return { b: \`\${b}\`, c: new Map() }; };
    export default function g(x) { return x.y * 2 ? "z" : null; }
    console.log(Math.random());
    [await f(input), 1.5];`;
  const module = host.compile(source, "cloche:warm", Form.Module);
  await host.run(module);
  format("%s", 1, decode(encodeResult(host.metaOf(module)?.result)));
  forgetModules();
  await rehearse();
}
