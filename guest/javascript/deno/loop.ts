/** Watches Deno's event loop: for its running dry, and for errors that nothing catches. */
import { stalled } from "../src/engine";

type Listener = (event: GlobalEvent) => void;

/** Each is set by whoever is in charge of the run at the time. */
export const watchers = {
  /** Returns whether it has found the loop more to do. */
  idle: (): boolean => false,
  failed: (_error: unknown): void => undefined,
};

let onIdle: (() => void) | undefined;

/** Resolves when the loop has nothing left to do. Only the latest caller is told. */
export function idle(): Promise<void> {
  return new Promise((resolve) => (onIdle = resolve));
}

/** Gives `{value}`, since the value may itself have a `then`; or fails if nothing is left that could settle it. */
export function settle(promise: unknown): Promise<{ value: unknown }> {
  return new Promise((resolve, reject) => {
    onIdle = () => reject(stalled());
    Promise.resolve(promise).then((value) => resolve({ value }), reject);
  });
}

/** Whether the code has a listener that took the error. */
export function isCaught(error: unknown): boolean {
  return process.emit("uncaughtException", error as Error);
}

function unlessTaken(isTaken: (event: GlobalEvent) => boolean, errorOf: (event: GlobalEvent) => unknown): Listener {
  return (event) => {
    if (event.defaultPrevented) return;
    event.preventDefault();
    try {
      if (!isTaken(event) && !isCaught(errorOf(event))) watchers.failed(errorOf(event));
    } catch (error) {
      watchers.failed(error);
    }
  };
}

const listeners = new Map<string, Listener>(
  Object.entries({
    error: unlessTaken(
      () => false,
      (event) => event.error,
    ),
    unhandledrejection: unlessTaken(
      (event) => process.emit("unhandledRejection", event.reason, event.promise),
      (event) => event.reason,
    ),
    beforeunload(event: GlobalEvent) {
      if (event.defaultPrevented) return;
      event.preventDefault();
      setImmediate(() => watchers.idle() || onIdle?.());
    },
  }),
);

export function watchLoop(): void {
  const [add, remove] = [addEventListener.bind(globalThis), removeEventListener.bind(globalThis)];
  for (const [name, listener] of listeners) add(name, listener);
  // Ours stay last, to see what the code's own have done with an event.
  globalThis.addEventListener = (name, ...rest) => {
    add(name, ...rest);
    const ours = listeners.get(name);
    if (!ours) return;
    remove(name, ours);
    add(name, ours);
  };
}
