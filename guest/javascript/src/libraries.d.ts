/** The parts that the runner uses of the libraries that come without types. */

declare module "events" {
  export default class EventEmitter {
    static once(emitter: EventEmitter, name: string, options?: object): Promise<unknown[]>;
    _eventsCount: number;
    on(name: string, listener: (...values: never[]) => void): this;
    once(name: string, listener: (...values: never[]) => void): this;
    emit(name: string, ...values: unknown[]): boolean;
    listenerCount(name: string): number;
    removeAllListeners(name: string): this;
  }
}

declare module "util/" {
  const util: Record<string, unknown> & { promisify: { custom: symbol }; types: object };
  export default util;
}

declare module "assert/" {
  const assert: { AssertionError: new (details: object) => Error };
  export default assert;
}

declare module "assert/build/internal/util/comparisons.js" {
  export function isDeepStrictEqual(a: unknown, b: unknown): boolean;
}

declare module "whatwg-url" {
  export class URL {
    constructor(url: string, base?: string);
    href: string;
    pathname: string;
    protocol: string;
  }
  export class URLSearchParams {
    [Symbol.iterator](): Iterator<[string, string]>;
  }
}

declare module "@ungap/structured-clone" {
  export function serialize(value: unknown): unknown;
  export function deserialize(serialized: unknown): unknown;
}

declare module "node-inspect-extracted" {
  export function inspect(value: unknown, options?: object): string;
  export function format(...values: unknown[]): string;
  export function formatWithOptions(options: object, ...values: unknown[]): string;
  export function stripVTControlCharacters(text: string): string;
}

/** QuickJS-ng has these. */
declare function queueMicrotask(callback: () => void): void;
declare class DOMException extends Error {
  constructor(message?: string, name?: string);
}

/**
 * The globals that the bundled libraries expect of Node. build.mjs points their names here, so that code which
 * declares its own `process` or `Buffer` does not break them.
 */
declare const shared: Record<string, unknown>;
