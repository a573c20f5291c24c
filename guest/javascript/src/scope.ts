/** The variables of a live sandbox, which are properties of the global object. */
import { host } from "#host";

import { HELPER } from "./cell";
import { Form } from "./engine";

type Values = Record<string, unknown>;

const globals = globalThis as Values;

let builtIn = new Set<string>();
const shadows = new Map<string, (value: unknown) => void>();

export const isShadow = (name: string): boolean => shadows.has(name);

/**
 * A built-in such as `crypto` must stay on the global object for the modules that use it. So a variable of its name is
 * a real `let`, declared once, even if the code says `const`. False for any other name.
 */
function setShadow(name: string, value: unknown): boolean {
  if (!builtIn.has(name)) return false;
  if (!shadows.has(name) && Object.getOwnPropertyDescriptor(globals, name)?.configurable) {
    const script = host.compile(`let ${name}; (${HELPER}) => { ${name} = ${HELPER}; }`, "cloche:shadow", Form.Script);
    shadows.set(name, host.run(script) as (value: unknown) => void);
  }
  shadows.get(name)?.(value);
  return shadows.has(name);
}

function set(name: string, value: unknown): void {
  if (setShadow(name, value)) return;
  const isDefined = Reflect.defineProperty(globals, name, { value, writable: true, configurable: true });
  // What a function declaration has made cannot be defined again, but can be assigned to.
  if (!isDefined) globals[name] = value;
}

function refuseAssignment(): never {
  throw new TypeError("Assignment to constant variable.");
}

/** An accessor, since outside strict mode an assignment to a read-only property would fail in silence. */
export function fix(name: string, get: () => unknown): void {
  if (builtIn.has(name) && setShadow(name, get())) return;
  if (!Reflect.defineProperty(globals, name, { get, set: refuseAssignment, configurable: true })) globals[name] = get();
}

/** It keeps the value that it has, in case the call fails before giving it another. */
export function declareVariable(name: string): void {
  if (builtIn.has(name) ? isShadow(name) : Object.getOwnPropertyDescriptor(globals, name)?.writable) return;
  let value: unknown;
  try {
    value = globals[name];
  } catch {
    // Some of Deno's own globals cannot be read in a sandbox.
  }
  set(name, value);
}

/** What the code that cell.ts writes can reach. The last three members are the current call's. */
export const helper = {
  set(values: Values): Values {
    for (const name of Object.keys(values)) set(name, values[name]);
    return values;
  },
  fix(values: Values): Values {
    for (const [name, value] of Object.entries(values)) fix(name, () => value);
    return values;
  },
  export: (values: Values): Values => Object.assign(helper.exports, values),
  exports: {} as Values,
  modules: [] as Values[],
  meta: {} as Values,
};

export function installHelper(): void {
  if (builtIn.size) return;
  builtIn = new Set(Object.getOwnPropertyNames(globals));
  Object.defineProperty(globals, HELPER, { value: helper });
}
