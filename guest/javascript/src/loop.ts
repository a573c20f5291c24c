/** The event loop, in Node's order: ticks, promise jobs, then one timer, immediate or reply at a time. */
import { hasCallsPending, takeReply } from "./calls";
import { PromiseState, stalled } from "./engine";
import { host } from "./host";
import { wrongType } from "./node/arguments";

type Callback = (...values: unknown[]) => unknown;

const LONGEST_DELAY = 2 ** 31 - 1;

let ticks: (() => void)[] = [];
const unhandled = new Map<object, unknown>();
const live = new Map<number, Timeout>();
let referenced = 0;
let lastId = 0;

/** By when each is due. An entry is stale if its timer has since been cleared or refreshed. */
const queue: { due: number; timer: Timeout }[] = [];
let head = 0;
/** The top level's immediates, until the loop first turns. In Node they follow its timers of 1 ms, as a rule. */
const early: Timeout[] = [];
/** When the loop last turned, if it has. An immediate is due from then, and so precedes the timers that are set with it. */
let turnedAt: number | undefined;

/** Set by `process`. Each returns whether the code has a listener that took the error. */
export const listeners = {
  uncaught: (_error: unknown): boolean => false,
  unhandled: (_reason: unknown, _promise: object): boolean => false,
};

export class Timeout {
  readonly #id = ++lastId;
  readonly #run: () => void;
  #delay: number;
  readonly #repeats: boolean;
  #entry: object | undefined;
  #isReferenced = true;

  constructor(callback: Callback, delay: number, values: unknown[], repeats: boolean) {
    if (typeof callback !== "function") throw wrongType("callback", "of type function", callback);
    this.#run = () => callback.apply(this, values);
    this.#delay = delay;
    this.#repeats = repeats;
    this.refresh();
  }

  refresh(): this {
    if (!live.has(this.#id) && this.#isReferenced) referenced++;
    live.set(this.#id, this);
    const entry = (this.#entry = {
      due: this.#delay ? host.now() + this.#delay : (turnedAt ?? 0),
      timer: this as Timeout,
    });
    let low = head;
    for (let high = queue.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (queue[middle].due <= entry.due) low = middle + 1;
      else high = middle;
    }
    queue.splice(low, 0, entry);
    return this;
  }

  close(): this {
    if (live.delete(this.#id) && this.#isReferenced) referenced--;
    this.#entry = undefined;
    return this;
  }

  #setReferenced(wanted: boolean): this {
    if (live.has(this.#id)) referenced += Number(wanted) - Number(this.#isReferenced);
    this.#isReferenced = wanted;
    return this;
  }

  ref(): this {
    return this.#setReferenced(true);
  }

  unref(): this {
    return this.#setReferenced(false);
  }

  hasRef(): boolean {
    return this.#isReferenced;
  }

  [Symbol.toPrimitive](): number {
    return this.#id;
  }

  /** A script that ends by setting a timer has no result. */
  toJSON(): null {
    return null;
  }

  /** How long until the next timer is due. */
  static timeLeft(): number {
    while (head < queue.length && queue[head].timer.#entry !== queue[head]) head++;
    if (head > 1024 && head * 2 > queue.length) {
      queue.splice(0, head);
      head = 0;
    }
    return head < queue.length ? queue[head].due - host.now() : LONGEST_DELAY;
  }

  static startEarly(): void {
    const soon = host.now() + 1;
    turnedAt = queue.findLast((entry) => entry.due <= soon)?.due;
    for (const timer of early.splice(0)) {
      timer.#delay = 0;
      if (live.has(timer.#id)) timer.refresh();
    }
  }

  static fire(this: void): void {
    const { timer, due } = queue[head++];
    turnedAt = Math.max(turnedAt ?? 0, due);
    if (timer.#repeats) timer.refresh();
    else timer.close();
    timer.#run();
  }
}

function bounded(delay: unknown): number {
  const milliseconds = Math.trunc(Number(delay));
  return milliseconds >= 1 && milliseconds <= LONGEST_DELAY ? milliseconds : 1;
}

function clear(timer: unknown): void {
  (timer instanceof Timeout ? timer : live.get(Number(timer)))?.close();
}

export const timers = {
  setTimeout: (callback: Callback, delay?: unknown, ...values: unknown[]): Timeout =>
    new Timeout(callback, bounded(delay), values, false),
  setInterval: (callback: Callback, delay?: unknown, ...values: unknown[]): Timeout =>
    new Timeout(callback, bounded(delay), values, true),
  setImmediate(this: void, callback: Callback, ...values: unknown[]): Timeout {
    const timer = new Timeout(callback, turnedAt === undefined ? LONGEST_DELAY : 0, values, false);
    if (turnedAt === undefined) early.push(timer);
    return timer;
  },
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
};

/** For the answer to work on a file, which in Node takes some turns of the loop. */
export function afterWork(callback: () => void): void {
  timers.setImmediate(timers.setImmediate as Callback, callback);
}

/** For the start of a live call. */
export function restartLoop(): void {
  turnedAt = undefined;
}

export const lastTimer = (): number => lastId;

/** For a task's sandbox, or a live call that has failed. Unreferenced timers no later than `kept` go on. */
export function forgetTimers(kept = 0): void {
  for (const [id, timer] of live) if (id > kept || timer.hasRef()) timer.close();
  // An interrupt may have come between a change and its count.
  referenced = 0;
  ticks = [];
  unhandled.clear();
}

export function nextTick(callback: Callback, ...values: unknown[]): void {
  if (typeof callback !== "function") throw wrongType("callback", "of type function", callback);
  ticks.push(() => callback(...values));
}

export function onRejection(promise: object, reason: unknown, handled: boolean): void {
  if (handled) unhandled.delete(promise);
  else unhandled.set(promise, reason);
}

function guarded(action: () => void): void {
  try {
    action();
  } catch (error) {
    if (!listeners.uncaught(error)) throw error;
  }
}

function drain(): void {
  do {
    if (ticks.length) {
      const due = ticks;
      ticks = [];
      due.forEach(guarded);
    }
    if (!ticks.length) host.runJobs();
  } while (ticks.length);
}

function reportRejections(): void {
  for (const [promise, reason] of unhandled) {
    unhandled.delete(promise);
    if (!listeners.unhandled(reason, promise) && !listeners.uncaught(reason)) throw reason;
    drain();
  }
}

/** Waits for one timer or reply, and runs it. False if nothing is left to wait for. */
function step(): boolean {
  const forReply = hasCallsPending();
  if (referenced === 0 && !forReply) return false;
  if (early.length) Timeout.startEarly();
  turnedAt = Math.max(turnedAt ?? 0, host.now());
  if (live.size === 0) {
    takeReply();
    return true;
  }
  const left = Timeout.timeLeft();
  if ((left > 0 || forReply) && host.wait(Math.max(left, 0), forReply)) takeReply();
  else if (Timeout.timeLeft() <= 0) guarded(Timeout.fire);
  return true;
}

/** Runs the loop until `promise` settles, and returns its value or throws its reason. */
export function settle(promise: unknown): unknown {
  host.markHandled(promise);
  unhandled.delete(promise as object);
  // A script that throws runs none of the jobs that it has queued.
  while (host.promiseState(promise) === PromiseState.Pending) {
    drain();
    if (host.promiseState(promise) !== PromiseState.Pending) break;
    reportRejections();
    if (host.promiseState(promise) === PromiseState.Pending && !step()) {
      throw stalled();
    }
  }
  if (host.promiseState(promise) === PromiseState.Rejected) throw host.promiseResult(promise);
  return host.promiseResult(promise);
}

/** Runs the loop until it has nothing left to do. */
export function finish(): void {
  do {
    drain();
    if (unhandled.size) reportRejections();
  } while (step());
}
