/** What a live call has set going, so that it can be dropped if the call ends early. */
import { forgetCalls, hasCallsPending } from "../src/calls";
import { closeServices, drain, handles } from "./halt";
import { stopListening } from "./line";
import { idle } from "./loop";
import { core, lastOperation } from "./system";

type Callback = (...values: unknown[]) => unknown;
type Timer = Omit<NodeJS.Timeout, "_onTimeout"> & { _onTimeout: Callback; _destroyed: boolean };

const timers = new Set<Timer>();
const wrapped = new WeakSet<Timer>();
let sweepAt = 1024;
let resources: Record<string, string> = {};
let earlierHandles: object[] = [];
let operationsDropped = 0;
/** How many calls have been dropped. */
let era = 0;
let isDropping = false;
/** Whether something that could not be dropped keeps the event loop from ever running dry. */
let isLoopHeld = false;

function noteTimer(timer: Timer): void {
  if (timers.add(timer).size > sweepAt) {
    for (const old of timers) if (old._destroyed) timers.delete(old);
    sweepAt = 1024 + timers.size * 2;
  }
  if (wrapped.has(timer)) return;
  wrapped.add(timer);
  const callback = timer._onTimeout;
  // Code can be halted only in a microtask.
  timer._onTimeout = (...values) => queueMicrotask(() => callback.apply(timer, values));
}

function trackedImmediate(callback: Callback, ...values: unknown[]): NodeJS.Immediate {
  if (typeof callback !== "function") throw new TypeError('The "callback" argument must be a function');
  const born = isDropping ? -1 : era;
  return setImmediate(queueMicrotask, () => born === era && callback(...values));
}

/** Every timer, whichever function sets it, is started by one method of Node's Timeout. */
export function trackLeftovers(): void {
  const prototype = Object.getPrototypeOf(setTimeout(() => undefined).close()) as Record<symbol, Callback>;
  const key = Object.getOwnPropertySymbols(prototype).find(({ description }) => description === "createTimer");
  if (!key) throw new Error("this version of Deno starts its timers in another way");
  const start = prototype[key];
  prototype[key] = function (this: Timer): unknown {
    noteTimer(this);
    return start.call(this);
  };
  const { custom } = process.getBuiltinModule("util").promisify;
  Object.assign(trackedImmediate, { [custom]: process.getBuiltinModule("timers/promises").setImmediate });
  for (const owner of [globalThis, process.getBuiltinModule("timers")])
    Object.assign(owner, { setImmediate: trackedImmediate });
}

export function markLeftovers(): void {
  timers.clear();
  resources = core.resources();
  earlierHandles = handles();
}

/** Resolves when the call has nothing left to do. */
export async function runDry(): Promise<void> {
  if (!isLoopHeld) return idle();
  const isBusy = (): boolean => hasCallsPending() || [...timers].some((timer) => !timer._destroyed && timer.hasRef());
  const born = era;
  do isLoopHeld = !(await drain());
  while (isLoopHeld && born === era && isBusy());
}

/** From now on, none of the call's timers fires and none of its replies is delivered. */
export function stopLeftovers(): void {
  era++;
  isDropping = true;
  for (const timer of timers) timer.close();
  timers.clear();
  forgetCalls();
}

/** For when the jobs that the call had queued have run. Reads, writes and children go on, but are not waited for. */
export async function dropLeftovers(): Promise<void> {
  stopLeftovers();
  stopListening();
  closeServices(resources);
  // The code is likely to be run again, and to want its port.
  for (const handle of handles()) if (handle.listen && !earlierHandles.includes(handle)) handle.close?.();
  for (const last = lastOperation(); operationsDropped < last;)
    core.unrefOpPromise({ [core.promiseIdSymbol]: ++operationsDropped });
  isLoopHeld = !(await drain());
  stopLeftovers();
  isDropping = false;
}
