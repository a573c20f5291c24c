/** The variables of a live sandbox on Deno, which are properties of the global object. */
import { Form, type Program, type Scope } from "../src/engine";
import { defineGetter } from "../src/getters";
import { parseAs } from "./completion";
import { KEEPER, rewriteDeclarations } from "./declarations";
import { host } from "./host";

/** Source without these is run as it is. A `let` or a `const` just after a parenthesis is a loop's own. */
const MAY_DECLARE = /\b(?:var|function|class)\b|\b(?<!\()(?:let|const)\b/;

type Values = Record<string, unknown>;

const globals = globalThis as Values;

let builtIn = new Set<string>();
const shadows = new Map<string, (value: unknown) => void>();

const isShadow = (name: string): boolean => shadows.has(name);

/**
 * A built-in such as `crypto` must stay on the global object for the modules that use it. So a variable of its name is
 * a real `let`, declared once, even if the code says `const`. False for any other name.
 */
function setShadow(name: string, value: unknown): boolean {
  if (!builtIn.has(name)) return false;
  if (!shadows.has(name) && Object.getOwnPropertyDescriptor(globals, name)?.configurable) {
    const script = host.compile(`let ${name}; (${KEEPER}) => { ${name} = ${KEEPER}; }`, "cloche:shadow", Form.Script);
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

function fix(name: string, get: () => unknown): void {
  if (builtIn.has(name) && setShadow(name, get())) return;
  if (!defineGetter(name, get)) globals[name] = get();
}

/** It keeps the value that it has, in case the call fails before giving it another. */
function declareVariable(name: string): void {
  if (builtIn.has(name) ? isShadow(name) : Object.getOwnPropertyDescriptor(globals, name)?.writable) return;
  let value: unknown;
  try {
    value = globals[name];
  } catch {
    // Some of Deno's own globals cannot be read in a sandbox.
  }
  set(name, value);
}

/** What the rewritten code calls. */
const keeper = {
  set(values: Values): Values {
    for (const name of Object.keys(values)) set(name, values[name]);
    return values;
  },
  fix(values: Values): Values {
    for (const [name, value] of Object.entries(values)) fix(name, () => value);
    return values;
  },
};

export function openScope(): void {
  builtIn = new Set(Object.getOwnPropertyNames(globals));
  Object.defineProperty(globals, KEEPER, { value: keeper });
}

export const scope: Scope = {
  compile(source, name) {
    const compile = (text: string): Program => host.compile(text, name, Form.AsyncScript);
    if (!MAY_DECLARE.test(source)) return { program: compile(source) };
    let tree;
    try {
      tree = parseAs(source, "script");
    } catch (error) {
      // V8's own account of the fault is the one that a run gives.
      compile(source);
      throw error;
    }
    const { text, columnOf, variables, functions } = rewriteDeclarations(source, tree, isShadow);
    const lifted = functions === undefined ? undefined : host.compile(functions, name, Form.Script);
    function declare(): void {
      variables.forEach(declareVariable);
      if (lifted) host.run(lifted);
    }
    return { program: compile(text), columnOf, declare };
  },
  bind: fix,
};
