/** The timers of a top level that is being run again. None is waited for if the loop has nothing else to do. */
type Callback = (...values: unknown[]) => unknown;
type Timer = NodeJS.Timeout & { _destroyed?: boolean };

interface Pending {
  due: number;
  /** For an interval. */
  period?: number;
  run(): void;
}

const LONGEST_DELAY = 2 ** 31 - 1;

const pending = new Map<Timer, Pending>();
const immediates: NodeJS.Immediate[] = [];
/** Between its stop and the task, the top level may still set timers, but none fires. */
let isRerunning = true;
let hasStopped = false;

/** In milliseconds from the start, as the first run saw it. */
export const clock = { now: 0 };

function fire(timer: Timer): void {
  const entry = pending.get(timer);
  if (!entry) return;
  clock.now = Math.max(clock.now, entry.due);
  if (entry.period === undefined) pending.delete(timer);
  else entry.due += entry.period;
  // Code can be halted only in a microtask.
  queueMicrotask(() => hasStopped || entry.run());
}

/** The real timer is for when something else keeps the loop going. */
export function later(start: typeof setTimeout, callback: () => void, delay: number, repeats = false): Timer {
  const entry = { due: clock.now + delay, period: repeats ? delay : undefined, run: callback };
  const timer: Timer = start(() => fire(timer), delay).unref();
  const refresh = timer.refresh.bind(timer);
  timer.refresh = () => {
    entry.due = clock.now + delay;
    if (isRerunning) pending.set(timer, entry);
    return refresh();
  };
  pending.set(timer, entry);
  return timer;
}

/** Fires the timer that is due first. False if there is none. */
export function skipAhead(): boolean {
  let first: [Timer, Pending] | undefined;
  for (const [timer, entry] of pending) {
    if (timer._destroyed) pending.delete(timer);
    else if (!first || entry.due < first[1].due) first = [timer, entry];
  }
  if (!first || hasStopped) return false;
  if (first[1].period === undefined) clearTimeout(first[0]);
  fire(first[0]);
  return true;
}

function tracked(start: typeof setTimeout, repeats: boolean): Callback {
  return (callback, delay, ...values) => {
    if (!isRerunning || typeof callback !== "function") return start(callback as Callback, delay as number, ...values);
    const milliseconds = Number(delay) >= 1 && Number(delay) <= LONGEST_DELAY ? Math.trunc(Number(delay)) : 1;
    const timer: Timer = later(start, () => void callback.apply(timer, values), milliseconds, repeats);
    return timer;
  };
}

function trackedImmediate(callback: Callback, ...values: unknown[]): NodeJS.Immediate {
  if (!isRerunning || typeof callback !== "function") return setImmediate(callback, ...values);
  const immediate = setImmediate(queueMicrotask, () => hasStopped || callback(...values));
  immediates.push(immediate);
  return immediate;
}

export function trackTimers(): void {
  const promises = process.getBuiltinModule("timers/promises");
  const timers = {
    setTimeout: tracked(setTimeout, false),
    setInterval: tracked(setInterval as typeof setTimeout, true),
    setImmediate: trackedImmediate,
  };
  const realSleep = promises.setTimeout;
  function sleep(delay?: number, value?: unknown, options?: { signal?: AbortSignal }): Promise<unknown> {
    if (!isRerunning || options?.signal?.aborted) return realSleep(delay, value, options);
    return new Promise((resolve) => {
      const timer = timers.setTimeout(resolve, delay, value) as Timer;
      options?.signal?.addEventListener("abort", () => {
        if (!pending.delete(timer)) return;
        resolve(realSleep(delay, value, options));
      });
    });
  }
  const realTimeout = AbortSignal.timeout.bind(AbortSignal);
  AbortSignal.timeout = (delay) => {
    if (!isRerunning) return realTimeout(delay);
    const controller = new AbortController();
    later(setTimeout, () => controller.abort(new DOMException("Signal timed out.", "TimeoutError")), delay);
    return controller.signal;
  };
  const { custom } = process.getBuiltinModule("util").promisify;
  Object.assign(timers.setTimeout, { [custom]: sleep });
  Object.assign(timers.setImmediate, { [custom]: promises.setImmediate });
  Object.assign(promises, { setTimeout: sleep });
  Object.assign(process.getBuiltinModule("timers"), timers);
  Object.assign(globalThis, timers);
}

export function stopTimers(): void {
  hasStopped = true;
}

export function forgetTimers(): void {
  isRerunning = false;
  for (const timer of pending.keys()) clearTimeout(timer);
  pending.clear();
  for (const immediate of immediates.splice(0)) globalThis.clearImmediate(immediate);
}
