/** Makes `error.stack` read on QuickJS as in Node: headed by the error, in the user's own lines, without our frames. */
import { mapFrame } from "../stack";

function present(error: object, frames: string): string {
  const kept = frames.split("\n").filter((frame) => frame && !frame.includes("cloche:"));
  // The stack of a subclass's instance starts where it was made, not in its constructors.
  const classes: string[] = [];
  for (let type: unknown = error.constructor; typeof type === "function"; type = Object.getPrototypeOf(type)) {
    if (type.name) classes.push(`    at ${type.name} (`);
  }
  while (kept.length > 1 && classes.some((start) => kept[0].startsWith(start))) kept.shift();
  while (kept.at(-1)?.endsWith("(native)")) kept.pop();
  return [Error.prototype.toString.call(error), ...kept.map(mapFrame)].join("\n");
}

const original = Object.getOwnPropertyDescriptor(Error.prototype, "stack");

/** As QuickJS gives them. */
export const framesOf = (error: object): string | undefined => original?.get?.call(error) as string | undefined;

export function installStacks(): void {
  Object.defineProperty(Error.prototype, "stack", {
    ...original,
    get(this: object): unknown {
      const frames = framesOf(this);
      return typeof frames === "string" ? present(this, frames) : frames;
    },
  });
  const types = Error as unknown as {
    captureStackTrace(error: object, above?: unknown): void;
    stackTraceLimit: number;
  };
  const capture = types.captureStackTrace.bind(Error);
  types.captureStackTrace = (error: { stack?: string }, above) => {
    capture(error, above);
    const frames = Object.getOwnPropertyDescriptor(error, "stack")?.value as unknown;
    if (typeof frames === "string") error.stack = present(error, frames);
  };
  // Our own frames count against it.
  types.stackTraceLimit = 20;
}
