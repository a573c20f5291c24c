/** What the SDK's shared modules import from Node, for a browser. build.mjs puts it in their place. */

export { Buffer } from "buffer";

const tagOf = (value: unknown): string => Object.prototype.toString.call(value).slice(8, -1);
const is =
  (...tags: string[]) =>
  (value: unknown): boolean =>
    typeof value === "object" && tags.includes(tagOf(value));

export const types = {
  isAnyArrayBuffer: is("ArrayBuffer", "SharedArrayBuffer"),
  isBoxedPrimitive: is("Number", "String", "Boolean", "BigInt", "Symbol"),
  isDataView: is("DataView"),
  isDate: is("Date"),
  isMap: is("Map"),
  isNativeError: is("Error", "DOMException"),
  isSet: is("Set"),
  isTypedArray: (value: unknown): boolean => ArrayBuffer.isView(value) && tagOf(value) !== "DataView",
  isUint8Array: is("Uint8Array"),
};

export function inspect(value: unknown): string {
  if (typeof value === "function") return value.name ? `[Function: ${value.name}]` : "[Function (anonymous)]";
  if (typeof value === "string") return `'${value.slice(0, 60)}'`;
  return typeof value !== "object" || value === null || value instanceof RegExp ? String(value) : `[${tagOf(value)}]`;
}

/** A page has only the wall clock. */
export const cpuUsage = () => ({ user: performance.now() * 1000, system: 0 });

/** The supervisor refuses every field that takes a path. */
export const fileURLToPath = (url: URL): string => url.href;

/** A browser has no context that follows a callback. */
export class AsyncLocalStorage {
  disable(): void {}
  getStore(): void {}
  run = (_store: unknown, callback: () => unknown): unknown => callback();
}

export class AsyncResource {
  runInAsyncScope = (callback: () => unknown): unknown => callback();
}
