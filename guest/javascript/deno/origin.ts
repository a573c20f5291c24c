/** Deno counts time from its template's start, which may be long before a sandbox's. `process.uptime` follows this too. */
type Call = (this: unknown, ...values: unknown[]) => unknown;
type Options = Record<string, unknown>;

const prototype = Object.getPrototypeOf(performance) as Record<"now" | "mark" | "measure", Call>;
const { mark, measure } = prototype;
const sinceTemplate = performance.now.bind(performance);

let started = 0;
let timeOrigin = performance.timeOrigin;

const now = (): number => sinceTemplate() - started;

function withEnd(span: unknown): Options {
  if (typeof span !== "object" && span !== undefined) return { start: span, end: now() };
  const options = { ...span } as Options;
  return "end" in options || ("start" in options && "duration" in options) ? options : { ...options, end: now() };
}

/** Left without a time, a mark or a measure would read Deno's own clock. */
export function mendOrigin(): void {
  Object.defineProperty(prototype, "timeOrigin", { get: () => timeOrigin });
  Object.assign(prototype, {
    now,
    mark(name: unknown, options?: Options) {
      return mark.call(this, name, { ...options, startTime: options?.startTime ?? now() });
    },
    measure(name: unknown, span?: unknown, end?: unknown) {
      return end === undefined ? measure.call(this, name, withEnd(span)) : measure.call(this, name, span, end);
    },
  });
}

export function moveOriginToNow(): void {
  timeOrigin = Date.now();
  started = sinceTemplate();
}
