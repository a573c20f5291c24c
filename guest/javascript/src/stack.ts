/** Finds the user's own lines in the frames of a stack. */
import { host } from "#host";

import { callAndWait } from "./calls";
import type { Rewritten } from "./edits";

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const PLACE = /(\/[^()\n]*):(\d+):(\d+)/;

/** The TypeScript that each file was compiled from. Its source map is made only when a stack is looked at. */
export const originals = new Map<string, string>();
const sourceMaps = new Map<string, { original: string; mappings: string }>();
/** For the source of a live call, which is rewritten before it is run. */
export const columns = new Map<string, Rewritten["columnOf"]>();

function mappingsOf(path: string): string | undefined {
  const original = originals.get(path);
  if (original !== undefined && sourceMaps.get(path)?.original !== original) {
    // The compiler goes by the extension, which in a live call's name is followed by its number.
    const reply = callAndWait({ kind: "compile", name: path.replace(/#\d+$/, ""), map: true }, original);
    sourceMaps.set(path, { original, mappings: host.decodeUtf8(reply.body) });
  }
  return sourceMaps.get(path)?.mappings;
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
  return frame.replace(PLACE, (_, path: string, line: string, given: string) => {
    const column = columns.get(path)?.(Number(line), Number(given)) ?? Number(given);
    const mappings = mappingsOf(path);
    return `${path}:${mappings ? originalPlace(mappings, Number(line), column) : `${line}:${column}`}`;
  });
}

/** The line of the innermost frame that is in the file at `path`. */
export function lineIn(stack: string, path: string): number | null {
  for (const frame of stack.split("\n")) {
    const place = frame.startsWith("    at ") ? PLACE.exec(frame) : null;
    if (place?.[1] === path) return Number(place[2]);
  }
  return null;
}
