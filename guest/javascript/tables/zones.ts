/** Each time zone's offsets, from the pinned database, and what Node calls them. */
import { readFileSync } from "node:fs";

import { DEFAULT_LOCALE, type ZoneTable } from "../src/table_types";
import { type History, readZone } from "./tzif";

const EARLIEST = Date.UTC(1800, 0) / 1000;
const LATEST = Date.UTC(2100, 0) / 1000;

/** Gives a function from a time to its offset in minutes and its names, as one text. */
function namer(timeZone: string): (time: number) => string {
  process.env.TZ = timeZone;
  const formats = (["short", "long"] as const).map(
    (timeZoneName) => new Intl.DateTimeFormat(DEFAULT_LOCALE, { timeZone, timeZoneName }),
  );
  return (time) => {
    const date = new Date(time * 1000);
    // Outside these years V8 goes by another year, and so does the guest.
    const plain = time >= 0 && time < 2 ** 31 ? /\((.*)\)/.exec(date.toString())?.[1] : "";
    const names = formats.map((format) => format.format(date).replace(/^[^ ]* /, ""));
    return [Math.trunc(-date.getTimezoneOffset()), plain, ...names].join("|");
  };
}

function namesOf(timeZone: string, { changes }: History): ZoneTable["names"] {
  const nameAt = namer(timeZone);
  const names: ZoneTable["names"] = [];
  const latest = new Map<string, string>();
  function note(time: number, text: string): void {
    const [offset, ...forms] = text.split("|");
    if (latest.get(offset) !== text) names.push([time, Number(offset), forms]);
    latest.set(offset, text);
  }
  /** A name can change while the offset does not. */
  function search(from: number, first: string, to: number, last: string): void {
    if (first === last) return;
    if (to - from <= 1) return note(to, last);
    const middle = Math.floor((from + to) / 2);
    const text = nameAt(middle);
    search(from, first, middle, text);
    search(middle, text, to, last);
  }
  const starts = [...new Set([EARLIEST, 0, 2 ** 31, ...changes.map(([time]) => time)])].sort((a, b) => a - b);
  starts.forEach((start, index) => {
    const [text, end] = [nameAt(start), (starts[index + 1] ?? start + 1) - 1];
    note(index ? start : -Number.MAX_SAFE_INTEGER, text);
    if (start < LATEST) search(start, text, end, nameAt(end));
  });
  return names;
}

function idOf(timeZone: string): string | undefined {
  try {
    return new Intl.DateTimeFormat(DEFAULT_LOCALE, { timeZone }).resolvedOptions().timeZone;
  } catch {
    return undefined;
  }
}

/** A zone that Node is too old to know has no table, and null in its place. */
export function* zoneTables(folder: string): Generator<[string, ZoneTable | null]> {
  const lines = readFileSync(`${folder}/tzdata.zi`, "utf8").matchAll(/^(?:Z|L \S+) (\S+)/gm);
  const made = new Map<string, ZoneTable>();
  for (const [, name] of lines) {
    const [id, history] = [idOf(name), readZone(readFileSync(`${folder}/${name}`))];
    const steps = history.changes.flatMap(([time, offset], i) => [time - (history.changes[i - 1]?.[0] ?? 0), offset]);
    const changes = [history.firstOffset, ...steps];
    // What a date's toString calls UTC depends on which of its names is given.
    const key = [id === "UTC" ? name : id, ...changes].join();
    if (id && !made.has(key)) made.set(key, { id, lastYear: history.lastYear, changes, names: namesOf(name, history) });
    yield [name, made.get(key) ?? null];
  }
}
