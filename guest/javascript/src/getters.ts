/** Constants that are properties of the global object, and so can be defined again. */

export function refuseAssignment(): never {
  throw new TypeError("Assignment to constant variable.");
}

/** An accessor, since outside strict mode an assignment to a read-only property would fail in silence. */
export const defineGetter = (name: string, get: () => unknown): boolean =>
  Reflect.defineProperty(globalThis, name, { get, set: refuseAssignment, configurable: true });
