/** Makes `error.stack` read as in Node: headed by the error, in the user's own lines, without our frames. */
import { callAndWait } from "./calls";
import { host } from "./host";

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const PLACE = /(\/[^()\n]*):(\d+):(\d+)/;

/** The TypeScript that each file was compiled from. Its source map is made only when a stack is looked at. */
export const originals = new Map<string, string>();
const sourceMaps = new Map<string, string>();

function mappingsOf(path: string): string | undefined {
  const original = originals.get(path);
  if (original !== undefined && !sourceMaps.has(path)) {
    sourceMaps.set(path, host.decodeUtf8(callAndWait({ kind: "compile", name: path, map: true }, original).body));
  }
  return sourceMaps.get(path);
}

function numbersOf(segment: string): number[] {
  const numbers: number[] = [];
  let value = 0;
  let shift = 0;
  for (const character of segment) {
    const digit = DIGITS.indexOf(character);
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit & 32) continue;
    numbers.push(value & 1 ? -(value >>> 1) : value >>> 1);
    value = shift = 0;
  }
  return numbers;
}

/** Lines and columns count from 1. */
function originalPlace(mappings: string, line: number, column: number): string {
  let place = "1:1";
  let sourceLine = 1;
  let sourceColumn = 1;
  mappings.split(";", line).forEach((segments, index) => {
    let at = 1;
    for (const [position, segment] of segments.split(",").entries()) {
      const [forward, , lines = 0, columns = 0] = numbersOf(segment);
      at += forward;
      if (!segment || (index === line - 1 && at > column && position > 0)) return;
      sourceLine += lines;
      sourceColumn += columns;
      place = `${sourceLine}:${sourceColumn}`;
    }
  });
  return place;
}

export function mapFrame(frame: string): string {
  return frame.replace(PLACE, (whole, path: string, line: string, column: string) => {
    const mappings = mappingsOf(path);
    return mappings ? `${path}:${originalPlace(mappings, Number(line), Number(column))}` : whole;
  });
}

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

/** The line of the innermost frame that is in the file at `path`. */
export function lineIn(stack: string, path: string): number | null {
  for (const frame of stack.split("\n")) {
    const place = frame.startsWith("    at ") ? PLACE.exec(frame) : null;
    if (place?.[1] === path) return Number(place[2]);
  }
  return null;
}

export function installStacks(): void {
  const original = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
  Object.defineProperty(Error.prototype, "stack", {
    ...original,
    get(this: object): unknown {
      const frames: unknown = original?.get?.call(this);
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
