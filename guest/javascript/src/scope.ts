/**
 * The variables of a live sandbox on QuickJS. A call's script is run as it is, once what it declares again has been
 * taken out of its way.
 */
import { Form, type Scope } from "./engine";
import { defineGetter, refuseAssignment } from "./getters";
import { host } from "./host";

/** What this call declares again, as it was. */
const replaced = new Map<string, PropertyDescriptor>();

function isImport(name: string): boolean {
  const property: { set?: unknown } | undefined = Object.getOwnPropertyDescriptor(globalThis, name);
  return property?.set === refuseAssignment;
}

function makeRoom(names: string[], isLexical: boolean): void {
  const lexicals = host.lexicals();
  for (const name of names) {
    const earlier = Object.getOwnPropertyDescriptor(lexicals, name);
    if (isLexical && earlier) replaced.set(name, earlier);
    if (!isLexical && (earlier || isImport(name))) {
      const value: unknown = earlier ? earlier.value : Reflect.get(globalThis, name);
      Reflect.defineProperty(globalThis, name, { value, writable: true, enumerable: true });
    }
    delete lexicals[name];
  }
}

/** For the end of a call. A declaration that it did not get through leaves the name as it was. */
export function undoUnfinished(): void {
  const lexicals = host.lexicals();
  if (!replaced.size) return;
  for (const [name, earlier] of replaced) if (!(name in lexicals)) Object.defineProperty(lexicals, name, earlier);
  replaced.clear();
}

export const scope: Scope = {
  compile(source, name) {
    const program = host.compile(source, name, Form.AsyncScript);
    function declare(): void {
      const [variables, lexicals] = host.declarationsOf(program);
      if (variables.length) makeRoom(variables, false);
      if (lexicals.length) makeRoom(lexicals, true);
    }
    return { program, declare };
  },
  bind(name, get) {
    const lexicals = host.lexicals();
    delete lexicals[name];
    // A built-in such as `crypto` must stay on the global object, for the modules that use it.
    if (isImport(name) || !(name in globalThis)) defineGetter(name, get);
    else Object.defineProperty(lexicals, name, { value: get(), configurable: true });
  },
};
