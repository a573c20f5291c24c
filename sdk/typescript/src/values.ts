/** Values to and from JSON, with exact integers, and {"$cloche": TYPE, "value": ...} for what JSON lacks. */
import { cpuUsage } from "node:process";
import { inspect, types } from "node:util";

/** Tagged values that have no native type here. They go back as they came. */
const untranslated = new WeakSet<object>();

export const quote = (text: string): string => JSON.stringify(text.toWellFormed());
const tagged = (tag: string, text: string): string => `{"$cloche":"${tag}","value":${text}}`;

/** A view of the same memory, if `value` is bytes. */
export function bytesOf(value: unknown): Buffer | undefined {
  if (types.isAnyArrayBuffer(value)) return Buffer.from(value);
  const isBytes = types.isUint8Array(value) || types.isDataView(value);
  return isBytes ? Buffer.from(value.buffer, value.byteOffset, value.byteLength) : undefined;
}

function writeNumber(value: number): string {
  if (Number.isSafeInteger(value)) return Object.is(value, -0) ? "-0.0" : `${value}`;
  // As plain digits, a large number would pass for an exact integer.
  if (Number.isFinite(value)) return Number.isInteger(value) ? value.toExponential() : `${value}`;
  return tagged("float", value > 0 ? '"inf"' : value < 0 ? '"-inf"' : '"nan"');
}

function writeList(items: Iterable<unknown>, open: Set<object>): string {
  return `[${Array.from(items, (item) => write(item, open)).join(",")}]`;
}

function writeMembers(entries: [string, unknown][], open: Set<object>): string {
  return `{${entries.map(([key, item]) => `${quote(key)}:${write(item, open)}`).join(",")}}`;
}

/** It asks `types`, since `instanceof` fails on values of another context, such as a test runner's. */
function writeBuiltin(value: object, open: Set<object>): string | undefined {
  const bytes = bytesOf(value);
  if (bytes) return tagged("bytes", `"${bytes.toString("base64")}"`);
  if (types.isTypedArray(value)) return writeList(value, open);
  if (types.isSet(value)) return tagged("set", writeList(value, open));
  if (types.isMap(value)) return tagged("map", writeList(value, open));
  if (types.isDate(value) && !Number.isNaN(value.getTime())) return tagged("datetime", `"${value.toISOString()}"`);
  if (types.isBoxedPrimitive(value)) return write(value.valueOf(), open);
  if (types.isNativeError(value)) return tagged("repr", quote(String(value)));
  const kind = Object.prototype.toString.call(value);
  const isOpaque = /^\[object (Date|RegExp|Promise|Weak\w+|\w*Generator|.*Iterator.*)\]$/.test(kind);
  return isOpaque ? tagged("repr", quote(inspect(value))) : undefined;
}

function writeObject(value: object, open: Set<object>): string {
  if (Array.isArray(value)) return writeList(value, open);
  const builtin = Object.getPrototypeOf(value) === Object.prototype ? undefined : writeBuiltin(value, open);
  if (builtin) return builtin;
  const { toJSON } = value as { toJSON?: unknown };
  const replacement: unknown = typeof toJSON === "function" ? toJSON.call(value) : value;
  if (replacement !== value) return write(replacement, open);
  const entries = Object.entries(value);
  const looksTagged = Object.hasOwn(value, "$cloche") && !untranslated.has(value);
  return looksTagged ? tagged("map", writeList(entries, open)) : writeMembers(entries, open);
}

function write(value: unknown, open: Set<object>): string {
  switch (typeof value) {
    case "string":
      return quote(value);
    case "number":
      return writeNumber(value);
    case "bigint":
    case "boolean":
      return `${value}`;
    case "symbol":
    case "function":
      return tagged("repr", quote(inspect(value)));
  }
  if (value === null || value === undefined) return "null";
  if (open.has(value)) return tagged("repr", '"[Circular]"');
  const text = writeObject(value, open.add(value));
  open.delete(value);
  return text;
}

export const encode = (value: unknown): string => (typeof value === "string" ? quote(value) : write(value, new Set()));

/** An object whose keys are names, so that even "$cloche" is one. */
export const encodeMembers = (entries: [string, unknown][]): string => writeMembers(entries, new Set());

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start); end >= 0; end = text.indexOf('"', end + 1)) {
    let before = end - 1;
    while (text[before] === "\\") before--;
    if ((end - before) % 2 === 1) return end + 1;
  }
  return text.length;
}

/** Tags the integers that a number cannot hold, since JSON.parse() would round them before a reviver saw them. */
export function tagIntegers(text: string, tag: string): string {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return text;
  const tokens = /"|-?\d[\d.eE+-]{15,}/g;
  let marked = "";
  let copied = 0;
  for (let match; (match = tokens.exec(text));) {
    const [token] = match;
    if (token === '"') {
      tokens.lastIndex = endOfString(text, tokens.lastIndex);
    } else if (!/[.eE]/.test(token) && !Number.isSafeInteger(Number(token))) {
      marked += text.slice(copied, match.index) + tagged(tag, `"${token}"`);
      copied = tokens.lastIndex;
    }
  }
  return marked + text.slice(copied);
}

function readBytes(base64: string): Uint8Array {
  // Buffer.from() would give a slice of a pool that holds other data.
  const bytes = new Uint8Array(Buffer.byteLength(base64, "base64"));
  return bytes.subarray(0, Buffer.from(bytes.buffer).write(base64, "base64"));
}

function readDate(text: string): Date | undefined {
  // A sandbox's clock is in UTC, where Date would read a time without a zone as this host's.
  const date = new Date(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  return Number.isNaN(date.getTime()) ? undefined : date;
}

const FLOATS = new Map<unknown, number>(Object.entries({ nan: NaN, inf: Infinity, "-inf": -Infinity }));
const isPair = (item: unknown): item is [unknown, unknown] => Array.isArray(item) && item.length === 2;

/** The milliseconds that filling the sets and maps of one value may take, and how many more for each key. */
const FILLING_TIME = 250;
const KEY_TIME = 0.002;
const KEYS_AT_ONCE = 128;

interface Allowance {
  milliseconds: number;
}

function cpuTime(): number {
  const { user, system } = cpuUsage();
  return (user + system) / 1000;
}

/** The code can choose numbers whose hashes collide, which takes quadratic time. False if `add` has become so slow. */
function fill<Item>(items: Item[], add: (item: Item) => unknown, allowance: Allowance): boolean {
  if (items.length <= KEYS_AT_ONCE) return (items.forEach(add), true);
  for (let start = 0; start < items.length; start += KEYS_AT_ONCE) {
    if (allowance.milliseconds < 0) return false;
    const [wall, cpu] = [performance.now(), cpuTime()];
    items.slice(start, start + KEYS_AT_ONCE).forEach(add);
    // The one clock runs while this thread waits, and the other while other threads work.
    allowance.milliseconds += KEYS_AT_ONCE * KEY_TIME - Math.min(performance.now() - wall, cpuTime() - cpu);
  }
  return true;
}

function readCollection(tag: unknown, items: unknown[], allowance: Allowance): unknown {
  if (tag === "set") {
    const set = new Set();
    return fill(items, (item) => set.add(item), allowance) ? set : undefined;
  }
  const map = new Map();
  return tag === "map" && items.every(isPair) && fill(items, (pair) => map.set(...pair), allowance) ? map : undefined;
}

/** The code can forge a tag, so one that does not fit its value stays as it is. */
function native(tag: unknown, value: unknown, allowance: Allowance): unknown {
  if (Array.isArray(value)) return readCollection(tag, value, allowance);
  if (typeof value !== "string") return undefined;
  switch (tag) {
    case "integer":
      return /^-?\d+$/.test(value) ? BigInt(value) : undefined;
    case "bytes":
      return readBytes(value);
    case "float":
      return FLOATS.get(value);
    case "date":
    case "datetime":
      return readDate(value);
  }
}

/** Works in place, on what parse() gave. There "__proto__" is an own property, so assigning to it sets no prototype. */
export function untag(value: unknown, allowance: Allowance = { milliseconds: FILLING_TIME }): unknown {
  if (typeof value !== "object" || value === null) return value;
  const members = value as Record<string | number, unknown>;
  for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
    if (typeof members[key] === "object") members[key] = untag(members[key], allowance);
  }
  if (!Object.hasOwn(value, "$cloche")) return value;
  const translated = native(members.$cloche, members.value, allowance);
  if (translated === undefined) untranslated.add(value);
  return translated ?? value;
}

/** Reads an object or an array, and says whether anything in it may need untag(). */
export function parse(text: string): { value: unknown; hasTags: boolean } {
  const marked = tagIntegers(text, "integer");
  return { value: JSON.parse(marked), hasTags: marked.includes('"$cloche"') };
}

export function decode(text: string): unknown {
  const { value, hasTags } = parse(text);
  return hasTags ? untag(value) : value;
}
