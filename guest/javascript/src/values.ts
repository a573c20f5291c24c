/** Values to and from JSON, with {"$cloche": TYPE, "value": ...} for what JSON lacks. */
import { host } from "#host";
import { inspect } from "#util";

const MAX_SIZE = 16 * 1024 * 1024;
const MAX_NESTING = 256;

/** A value is over a limit on size or nesting. */
export class TooLarge extends RangeError {}

/** Tagged values that have no native type here. They go back as they came. */
const untranslated = new WeakSet<object>();

const quote = (text: string): string => JSON.stringify(text.toWellFormed());
const tagged = (tag: string, text: string): string => `{"$cloche":"${tag}","value":${text}}`;

function primitive(value: unknown): string {
  switch (typeof value) {
    case "string":
      return quote(value);
    case "number":
      // The shortest form of a large integer is padded with zeros, which would read as exact.
      if (Math.abs(value) > 2 ** 53 && Math.abs(value) < 1e21) return `${BigInt(value)}`;
      if (Number.isFinite(value)) return `${value}`;
      return tagged("float", value > 0 ? '"inf"' : value < 0 ? '"-inf"' : '"nan"');
    case "bigint":
    case "boolean":
      return `${value}`;
    case "symbol":
    case "function":
      return tagged("repr", quote(inspect(value)));
    default:
      return "null";
  }
}

/** The text of an object that is not looked into, if it is one. */
function leaf(value: object): string | undefined {
  if (Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype) return undefined;
  if (host.isHandle?.(value)) return "null";
  if (value instanceof Uint8Array) return tagged("bytes", `"${value.toBase64()}"`);
  if (value instanceof ArrayBuffer) return leaf(new Uint8Array(value));
  if (value instanceof Date && !Number.isNaN(value.getTime())) return tagged("datetime", `"${value.toISOString()}"`);
  if (value instanceof Error) return tagged("repr", quote(String(value)));
  if (value instanceof Number || value instanceof String || value instanceof Boolean) return primitive(value.valueOf());
  const isOpaque = [Date, RegExp, Promise, WeakMap, WeakSet, DataView, Iterator].some((type) => value instanceof type);
  return isOpaque ? tagged("repr", quote(inspect(value))) : undefined;
}

class Encoder {
  size = 0;
  readonly open = new Set<object>();

  text(value: unknown): string {
    const isObject = typeof value === "object" && value !== null;
    let text = !isObject ? primitive(value) : this.open.has(value) ? tagged("repr", '"[Circular]"') : leaf(value);
    // Counted as it goes, since a small value that shares its parts can stand for a huge one.
    this.size += text?.length ?? 2;
    if (this.size > MAX_SIZE) throw new TooLarge("is larger than the limit of 16 MB");
    if (text !== undefined) return text;
    if (this.open.size >= MAX_NESTING) throw new TooLarge(`has nesting deeper than the limit of ${MAX_NESTING}`);
    this.open.add(value as object);
    text = this.container(value as object);
    this.open.delete(value as object);
    return text;
  }

  list(items: Iterable<unknown>): string {
    const texts: string[] = [];
    for (const item of items) texts.push(this.text(item));
    return `[${texts.join(",")}]`;
  }

  container(value: object): string {
    if (Array.isArray(value) || ArrayBuffer.isView(value)) return this.list(value as Iterable<unknown>);
    if (value instanceof Set) return tagged("set", this.list(value));
    if (value instanceof Map) return tagged("map", this.list(value));
    const { toJSON } = value as { toJSON?: unknown };
    if (typeof toJSON === "function") return this.text(toJSON.call(value));
    const entries = Object.entries(value);
    if (Object.hasOwn(value, "$cloche") && !untranslated.has(value)) return tagged("map", this.list(entries));
    return `{${entries.map(([key, item]) => `${this.text(key)}:${this.text(item)}`).join(",")}}`;
  }
}

/** What most arguments are: a small plain object or array of strings, booleans and finite numbers. */
function isFlat(value: unknown): boolean {
  const prototype: unknown = value && Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && !(prototype === Array.prototype && (value as unknown[]).length <= 16))
    return false;
  for (const key in value as object) {
    const item: unknown = (value as object)[key as keyof object];
    if (typeof item === "string" ? item.length > 1024 : typeof item !== "boolean" && !Number.isFinite(item))
      return false;
  }
  return true;
}

export function encode(value: unknown): string {
  if (typeof value !== "object" && (typeof value !== "string" || value.length < 1024)) return primitive(value);
  const text = isFlat(value) ? JSON.stringify(value) : "";
  return text && text.length < 65536 && host.isPlainJson(text) ? text : new Encoder().text(value);
}

function untag(tag: unknown, value: never, whole: object): unknown {
  switch (tag) {
    case "bytes":
      return Uint8Array.fromBase64(value);
    case "float":
      return value === "inf" ? Infinity : value === "-inf" ? -Infinity : NaN;
    case "set":
      return new Set(value);
    case "map":
      return new Map(value);
    case "date":
    case "datetime":
      return new Date(value);
    default:
      untranslated.add(whole);
      return whole;
  }
}

function revive(_key: string, value: unknown, context?: { source?: string }): unknown {
  if (typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")) {
    return BigInt(context?.source ?? "");
  }
  if (typeof value !== "object" || value === null || !Object.hasOwn(value, "$cloche")) return value;
  const members = value as { $cloche: unknown; value: never };
  return untag(members.$cloche, members.value, value);
}

export function decode(text: string): unknown {
  return host.isPlainJson(text) ? JSON.parse(text) : JSON.parse(text, revive);
}
