/**
 * SIGINT in a live sandbox. A call that is waiting hears it through the event loop. One that is spinning can be stopped
 * only from another thread, and Deno's one way to that is the inspector, so a worker asks it over the sandbox's own
 * loopback. Deno survives that only in a microtask, which is why a live call's code is run in those.
 */
import { ignoreInterrupts } from "./system";

/** In milliseconds. The init allows a second in all. */
const PATIENCE = 150;
const LOOK_EVERY = 50;
/** A signal that is heard this early may have been meant for the call before. If it was not, the init sends another. */
const TOO_EARLY = 30;
const MOST_TO_START = 5000;

const enum State {
  /** Between calls, and until the worker has started. */
  Deaf,
  Quiet,
  Signalled,
  /** The worker has asked for the running code to be stopped, and that has yet to happen. */
  Halting,
  Halted,
}

/** A State, and the low bits of the time at which the call began. */
const state = new Int32Array(new SharedArrayBuffer(8));
const now = Date.now;
let heedAgain: (() => void) | undefined;
let hasWorker = false;

/** The worker. It is sent as text, so it can use nothing around it. */
function watch(shared: Int32Array, url: string, patience: number, tooEarly: number): void {
  const { Atomics, Date, Deno, setTimeout, WebSocket } = globalThis;
  const move = (from: State, to: State): boolean => Atomics.compareExchange(shared, 0, from, to) === Number(from);
  function halt(): void {
    if (Atomics.load(shared, 0) !== Number(State.Signalled)) return;
    const socket = new WebSocket(url);
    socket.onopen = () =>
      move(State.Signalled, State.Halting)
        ? socket.send('{"id":1,"method":"Runtime.terminateExecution"}')
        : socket.close();
    socket.onmessage = () => socket.close();
    socket.onclose = () => move(State.Halting, State.Halted);
  }
  Deno.addSignalListener("SIGINT", () => {
    if (((Date.now() - Atomics.load(shared, 1)) | 0) < tooEarly) return;
    move(State.Quiet, State.Signalled);
    setTimeout(halt, patience);
  });
  setTimeout(() => undefined, 2 ** 31 - 1);
  Atomics.store(shared, 0, State.Quiet);
  Atomics.notify(shared, 0);
}

/** It costs about 20 ms, 7 MB and four threads, so it waits for the first call that has code. */
export function watchForSpinning(): void {
  if (hasWorker) return;
  hasWorker = true;
  const inspector = process.getBuiltinModule("inspector");
  inspector.open(0, "127.0.0.1");
  const source = `(${String(watch)})(...require("worker_threads").workerData)`;
  const workerData = [state, inspector.url(), PATIENCE, TOO_EARLY];
  Atomics.store(state, 0, State.Deaf);
  new (process.getBuiltinModule("worker_threads").Worker)(source, { eval: true, workerData }).unref();
  Atomics.wait(state, 0, State.Deaf, MOST_TO_START);
}

export function listenForInterrupts(onInterrupt: () => void): void {
  const look = (): void => {
    if (Atomics.load(state, 0) > Number(State.Quiet)) onInterrupt();
  };
  // This thread may hear of a signal long after it came, so the worker is the judge.
  Deno.addSignalListener("SIGINT", () => {
    if (hasWorker) look();
    else if (((now() - state[1]) | 0) >= TOO_EARLY) onInterrupt();
  });
  // The listener may come before the worker's, or be lost when halting empties the queue of microtasks.
  setInterval(look, LOOK_EVERY).unref();
}

/**
 * Calls `then` once nothing more can interrupt or halt this call. If the worker has already asked for a halt, a
 * microtask is there to take it.
 */
export function shutOutInterrupts(then: () => void): void {
  heedAgain ??= ignoreInterrupts();
  const seen = Atomics.load(state, 0);
  if (seen !== Number(State.Halting) && Atomics.compareExchange(state, 0, seen, State.Deaf) === seen) return then();
  setImmediate(shutOutInterrupts, then);
  queueMicrotask(() => {
    while (Atomics.load(state, 0) === Number(State.Halting));
  });
}

export function heedInterrupts(): void {
  Atomics.store(state, 1, now());
  Atomics.store(state, 0, State.Quiet);
  heedAgain?.();
  heedAgain = undefined;
}
