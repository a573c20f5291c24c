/** Waits that a signal or a timeout can end. */
import { refusal, type RunError } from "./envelope";

/** The most that a timer, and the library's watch, can be given. A longer timeout is none. */
const LONGEST = 2 ** 31 - 1;

interface Cancellable {
  cancel(): void;
}

/** One listener for a signal, however many calls share it: past ten, Node warns of a leak. */
const watchers = new WeakMap<AbortSignal, Set<Cancellable>>();

export function watch(signal: AbortSignal, call: Cancellable): void {
  const calls = watchers.get(signal) ?? new Set();
  if (calls.size === 0) signal.addEventListener("abort", onAbort);
  watchers.set(signal, calls.add(call));
}

export function unwatch(signal: AbortSignal, call: Cancellable): void {
  const calls = watchers.get(signal);
  if (calls?.delete(call) && calls.size === 0) signal.removeEventListener("abort", onAbort);
}

function onAbort(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call.cancel();
}

export const cancelled = (): RunError => refusal("cancelled", "the call was cancelled");

/** A timeout as the library takes it. */
export const inLibraryForm = (timeout: number): number => (timeout > LONGEST ? -1 : Math.ceil(Math.max(timeout, 0)));

/** Whether `promise` resolved in time. It throws what that does, or `cancelled` as soon as a signal is aborted. */
export async function within(
  promise: Promise<unknown>,
  timeout: number,
  ...given: (AbortSignal | null | undefined)[]
): Promise<boolean> {
  const signals = given.filter((signal) => signal != null);
  const waiter = { cancel(): void {} };
  let timer;
  try {
    return await new Promise((resolve, reject) => {
      waiter.cancel = () => reject(cancelled());
      promise.then(() => resolve(true), reject);
      if (timeout >= 0 && timeout <= LONGEST) timer = setTimeout(resolve, timeout, false);
      for (const signal of signals) {
        if (signal.aborted) waiter.cancel();
        else watch(signal, waiter);
      }
    });
  } finally {
    clearTimeout(timer);
    for (const signal of signals) unwatch(signal, waiter);
  }
}

/** Has calls go one at a time, in the order made. One that waits its turn still heeds its signal and its timeout. */
export class Queue {
  #last: Promise<void> = Promise.resolve();
  #length = 0;

  /** `work` is given what is left of the timeout. */
  async take<Result>(
    timeout: number,
    signal: AbortSignal | null | undefined,
    work: (left: number) => Promise<Result>,
  ): Promise<Result> {
    const [earlier, deadline] = [this.#last, performance.now() + timeout];
    let leave!: () => void;
    const left = new Promise<void>((resolve) => (leave = resolve));
    this.#last = earlier.then(() => left);
    try {
      if (this.#length++ && !(await within(earlier, timeout, signal))) {
        throw refusal("timeout", "an earlier read is still waiting");
      }
      return await work(deadline - performance.now());
    } finally {
      this.#length--;
      leave();
    }
  }
}
