/** One run, in a fresh sandbox. */
import { Operation } from "./binding";
import { Call, type Transport } from "./call";
import { isCalledBack } from "./callbacks";
import { Embedded } from "./embedded";
import type { Envelope } from "./envelope";
import type { Content, RunOptions } from "./options";
import { envelopeOf, RUN, splitArguments, writeRequest } from "./request";

// Each run in progress has a worker process, so a burst of short runs is quicker and smaller if it shares a few.
// This is a pace and no limit: however long the others take, more start at every tick.
const AT_ONCE = 16;
const PER_TICK = 4;
const TICK = 10;

const waiting = new Set<() => void>();
let inProgress = 0;
let ticker: NodeJS.Timeout | undefined;

function admit(count: number): void {
  for (const start of waiting) {
    if (count-- <= 0) return;
    waiting.delete(start);
    start();
  }
  clearInterval(ticker);
  ticker = undefined;
}

/** Runs code in a fresh sandbox. A failed run is returned, not thrown. */
export function run<Result = unknown>(
  code: Content | null | undefined,
  options?: RunOptions,
): Promise<Envelope<Result>>;
export function run<Result = unknown>(options: RunOptions): Promise<Envelope<Result>>;
export function run(first: unknown, second?: RunOptions): Promise<Envelope> {
  return runOn((options) => new Embedded(options), first, second);
}

/** @internal */
export async function runOn(
  transportFor: (options: RunOptions) => Transport,
  first: unknown,
  second?: RunOptions,
): Promise<Envelope> {
  const [code, options] = splitArguments(first, second);
  let request, transport;
  try {
    request = writeRequest("run()", RUN, options, ["code", code]);
    transport = transportFor(options);
  } catch (error) {
    return envelopeOf(error, options);
  }
  const call = new Call(options, transport.callsBack);
  const start = (): void => {
    inProgress++;
    call.start(() => transport.start(call, { operation: Operation.Run, text: request }));
  };
  if ((inProgress < AT_ONCE && waiting.size === 0) || isCalledBack()) {
    start();
  } else {
    waiting.add(start);
    ticker ??= setInterval(admit, TICK, PER_TICK);
  }
  try {
    return (await call.answer).envelope;
  } finally {
    if (!waiting.delete(start)) inProgress--;
    if (ticker) admit(AT_ONCE - inProgress);
  }
}
