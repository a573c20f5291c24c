/** Gaps: what Node does and QuickJS cannot. The host is told of each, and may then move the run to another engine. */
import { host, Reading } from "./host";
import type { Surface } from "./table_types";
import { readTable } from "./tables";

export const surface = readTable<Surface>("surface") as Surface;

let isQuiet = false;

function report(message: string, optional: boolean): void {
  host.reportGap(JSON.stringify({ message: message.slice(0, 200).toWellFormed(), optional }), optional);
}

/** Reports it, and returns the error to throw. `lacked` follows the words "has no". */
export function gap(lacked: string): Error {
  const message = `the wasm engine has no ${lacked}`;
  report(message, false);
  return new Error(message);
}

/** For where there is a truthful answer, though it is not Node's. */
export function optionalGap(message: string): void {
  if (!isQuiet) report(message, true);
}

/** What the runner itself looks at is no reason to move a run. */
export function quietly<Result>(action: () => Result): Result {
  isQuiet = true;
  try {
    return action();
  } finally {
    isQuiet = false;
  }
}

/** Throws if any of these options is set. */
export function refuseOptions(options: unknown, owner: string, names: string[]): void {
  if (typeof options !== "object" || options === null) return;
  const given = names.find((name) => (options as Record<string, unknown>)[name]);
  if (given) throw gap(`option ${given} for ${owner}`);
}

/** Code may still give the name a value of its own. */
function defineAccessor(owner: object, name: string, get: () => unknown): void {
  function set(this: object, value: unknown): void {
    Object.defineProperty(this, name, { value, writable: true, enumerable: true, configurable: true });
  }
  Object.defineProperty(owner, name, { get, set, configurable: true });
}

/** Reading it is a gap. A test for it, such as `typeof`, finds nothing, and is an optional gap if Node has it. */
export function markAbsent(owner: object, name: string, lacked: string, isNodes = true): void {
  defineAccessor(owner, name, () => {
    const reading = host.reading();
    if (reading === Reading.Use) throw gap(lacked);
    if (reading === Reading.Test && isNodes) optionalGap(`the wasm engine has no ${lacked}`);
  });
}

/** It has a value, which is not Node's. */
export function markDifferent(owner: object, name: string, label: string, value: unknown): void {
  defineAccessor(owner, name, () => {
    if (host.reading() !== Reading.Own) optionalGap(`on the wasm engine, ${label} is not Node's`);
    return value;
  });
}

/** Stands for a function or an object, so that it can be imported, and is a gap only if it is used. */
function standIn(lacked: string, type: string): object {
  function refuse(): never {
    throw gap(lacked);
  }
  const traps = { get: refuse, has: refuse, ownKeys: refuse, set: refuse };
  if (type !== "function") return new Proxy({}, traps);
  // A library may wrap it, or test against it, without ever calling it.
  const get = (target: object, key: string | symbol): unknown =>
    typeof key === "symbol" || key in target || key === "then" ? Reflect.get(target, key) : refuse();
  return new Proxy(refuse, { get });
}

/** Makes a gap of each member that the object of this name has in Node, and `owner` lacks. */
export function markMissing(owner: object, name: string, label = name): void {
  const isModule = name.startsWith("node:");
  for (const [member, type] of Object.entries(surface.members[name])) {
    if (member in owner) continue;
    const lacked = label ? `${label}.${member}` : member;
    const canStandIn = isModule && (type === "function" || type === "object");
    if (canStandIn) Reflect.set(owner, member, standIn(lacked, type));
    else markAbsent(owner, member, lacked);
  }
}
