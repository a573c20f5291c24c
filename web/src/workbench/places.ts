/** The two places in which a request can run. */
import { Problem, eventsOf, request, send } from "../api";
import { parseJson } from "../json";
import type { Envelope } from "../shapes";

export interface Listener {
  signal: AbortSignal;
  onStdout: (text: string) => void;
  onStderr: (text: string) => void;
  onApproval: (id: string) => void;
}

/** Of `cloche/browser`, which is loaded when it is first wanted. */
interface Runner {
  runJson(request: string, options: Omit<Listener, "onApproval">): Promise<string>;
}

interface RunnerModule {
  Runner: new (options: { compileRust(body: string, signal: AbortSignal): Promise<Response> }) => Runner;
}

const RUNNER_FOLDER = new URL("runner/", document.baseURI).href;
let runner: Runner | undefined;

/** The page's policy requires trusted types. These are the only ones: the addresses of the runner's Workers. */
function trustTheWorkers(): void {
  const { trustedTypes } = globalThis as { trustedTypes?: { createPolicy(name: string, rules: object): void } };
  const workers = ["worker.js", "compiler.js"].map((name) => RUNNER_FOLDER + name);
  trustedTypes?.createPolicy("default", { createScriptURL: (url: string) => (workers.includes(url) ? url : null) });
}

async function loadRunner(): Promise<Runner> {
  const loaded = (await import(`${RUNNER_FOLDER}index.js`).catch(() => {
    throw new Problem("The page could not load its runner.", "Check that cloche serve is running, and reload.");
  })) as RunnerModule;
  if (!runner) {
    trustTheWorkers();
    runner = new loaded.Runner({ compileRust: (body, signal) => request("POST", "compile", { body, signal }) });
  }
  return runner;
}

export async function runInPage(body: string, { signal, onStdout, onStderr }: Listener): Promise<Envelope> {
  return parseJson(await (await loadRunner()).runJson(body, { signal, onStdout, onStderr })) as Envelope;
}

/** With a token's id, under that token's policy; otherwise with no grants. Hanging up cancels the run. */
export async function runOnSupervisor(body: string, listener: Listener, token: string): Promise<Envelope> {
  const path = token ? `tokens/${token}/runs` : "runs";
  const response = await send("POST", path, { body, signal: listener.signal, accept: "text/event-stream" });
  const lost = new Problem("The supervisor hung up before the run ended.", "Check that cloche serve is running.");
  try {
    for await (const [name, data] of eventsOf(response)) {
      if (name === "result") return data as Envelope;
      if (name === "stdout") listener.onStdout((data as { text: string }).text);
      if (name === "stderr") listener.onStderr((data as { text: string }).text);
      if (name === "approval") listener.onApproval((data as { approval_id: string }).approval_id);
    }
  } catch (error) {
    lost.cause = error;
  }
  throw lost;
}
