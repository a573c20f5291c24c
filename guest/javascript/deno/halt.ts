/** Stops code that has more to do: a top level that is being run again, or a live call that ends early. */
import { idle } from "./loop";
import { core } from "./system";

/** How long the reads and writes that are under way get to end, unheard. */
const MOST_TO_DRAIN = 200;

function isInMicrotask(): boolean {
  let hasRun = false;
  queueMicrotask(() => (hasRun = true));
  core.runMicrotasks();
  return !hasRun;
}

/**
 * Abandons the running code, so that not even its `finally` blocks run. V8 lifts a termination when it leaves the
 * queue of microtasks; anywhere else Deno would take it as fatal, and an exception has to do.
 */
export function halt(): never {
  if (!isInMicrotask()) throw new Error("the code ends here");
  const session = new (process.getBuiltinModule("inspector").Session)();
  session.connect();
  setImmediate(() => session.disconnect());
  session.post("Runtime.terminateExecution");
  for (;;);
}

type Handle = { unref?(): void; listen?: unknown; close?(): void };

export const handles = (): Handle[] => (process as unknown as { _getActiveHandles(): Handle[] })._getActiveHandles();

/** Closes Deno's servers and connections that are not among `earlier`, and has none of Node's keep the loop going. */
export function closeServices(earlier: Record<string, string>): void {
  for (const [id, kind] of Object.entries(core.resources()))
    if (!(id in earlier) && /listener|stream|http|signal|fsEvents/i.test(kind)) core.tryClose(Number(id));
  for (const handle of handles()) handle.unref?.();
}

/** False if the loop does not run dry in time. */
export function drain(): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, MOST_TO_DRAIN, false).unref();
    void idle().then(() => {
      clearTimeout(timer);
      resolve(true);
    });
  });
}
