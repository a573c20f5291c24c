/** `console`, printing as Node does. */
import { host } from "#host";
import { format, formatWithOptions, inspect } from "#util";

import { table } from "./table";

type Write = (text: string) => unknown;

/** By descriptor: the stream of `process`, and its own `write`. Code that replaces that captures what is logged. */
export const streams: Record<number, { stream: { write: Write }; write: unknown } | undefined> = {};

let indent = "";
const counts = new Map<string, number>();
const clocks = new Map<string, number>();

/** Node 20 puts a key that is a symbol in brackets, and the later `inspect` of both engines does not. */
function textOf(values: unknown[]): string {
  const text = format(...values);
  if (!text.includes("Symbol(") || !text.includes("): ")) return text;
  const stylize = (shown: string, style: string): string => (style === "symbol" ? `\ufdd0${shown}\ufdd1` : shown);
  return formatWithOptions({ stylize }, ...values).replace(
    /\ufdd0([^\ufdd1]*)\ufdd1(: )?/g,
    (_, key: string, colon?: string) => (colon ? `[${key}]: ` : key),
  );
}

function print(fd: number, values: unknown[]): void {
  let text = values.length === 1 && typeof values[0] === "string" ? values[0] : textOf(values);
  if (indent) text = indent + text.replaceAll("\n", `\n${indent}`);
  const known = streams[fd];
  if (known && known.stream.write !== known.write) known.stream.write(`${text}\n`);
  else host.write(fd, `${text.toWellFormed()}\n`, -1);
}

const log = (...values: unknown[]): void => print(1, values);
const error = (...values: unknown[]): void => print(2, values);

function group(...label: unknown[]): void {
  if (label.length) log(...label);
  indent += "  ";
}

function timeLog(label = "default", ...values: unknown[]): void {
  const start = clocks.get(label);
  if (start === undefined) return error(`Warning: No such label '${label}'`);
  const elapsed = host.now() - start;
  log(
    "%s: %s",
    label,
    elapsed < 1000 ? `${Number(elapsed.toFixed(3))}ms` : `${(elapsed / 1000).toFixed(3)}s`,
    ...values,
  );
}

export const console = {
  log,
  info: log,
  debug: log,
  dirxml: log,
  error,
  warn: error,
  group,
  groupCollapsed: group,
  groupEnd: (): void => void (indent = indent.slice(2)),
  clear: (): void => undefined,
  dir: (value: unknown, options?: object): void => log(inspect(value, { customInspect: false, ...options })),
  table: (rows: unknown, columns?: string[]): void =>
    log(typeof rows === "object" && rows !== null ? table(rows, columns) : rows),
  trace(...values: unknown[]): void {
    error(Object.assign(new Error(format(...values)), { name: "Trace" }).stack);
  },
  assert(holds: unknown, ...values: unknown[]): void {
    if (!holds) error(values.length ? `Assertion failed: ${format(...values)}` : "Assertion failed");
  },
  count(label = "default"): void {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log(`${label}: ${counts.get(label)}`);
  },
  countReset: (label = "default"): void => void counts.delete(label),
  time: (label = "default"): void => void clocks.set(label, host.now()),
  timeLog,
  timeEnd(label = "default"): void {
    timeLog(label);
    clocks.delete(label);
  },
};
