/** Compiles and runs scripts and modules through `node:vm`, so that imports resolve as they do on QuickJS. */
import type { Script, SourceTextModule } from "node:vm";

import type { Rewritten } from "../src/edits";
import { Form, type Hooks } from "../src/engine";
import { mapFrame } from "../src/stack";
import { asAsyncScript, asModule, awaits, parseAs, returnsIn } from "./completion";
import { rewritten } from "./stack";

const vm = process.getBuiltinModule("vm");

/** Where `await` could also be read as the name of a variable, as V8 reads it in a script. */
const DOUBTFUL_AWAIT = /\bawait[ \t]*[([`+\-/\r\n]/;
/** What differs in a block: a function's declaration, a directive, and other code's view of the variables. */
const NEEDS_TOP_LEVEL =
  /\b(function|use strict|eval|Function|import|getBuiltinModule)\b|[."'`]constructor|\brequire\b(?!\(["'](node:)?(fs|readline)["']\))/;

export interface Compiled {
  run(): unknown;
  meta: Record<string, unknown>;
  module?: SourceTextModule;
}

const modules = new Map<string, Compiled>();
const linked = new Set<SourceTextModule>();
let hooks: Hooks;

/** Whether anything but the main script will look for that script's variables, as an entry or a live call does. */
export const topLevel = { isShared: true };

export function setHooks(given: Hooks): void {
  hooks = given;
}

/** A module's exports are fixed as it is first imported, and `cloche.input` is set only with the request. */
export function forgetModules(): void {
  modules.clear();
}

/** Deno does not say where a syntax error is, so acorn is asked, if anyone looks. */
function locate(error: unknown, source: string, name: string, type: "script" | "module"): unknown {
  function get(): string {
    try {
      parseAs(source, type);
    } catch (found) {
      const { loc } = found as { loc?: { line: number; column: number } };
      if (loc) return `${String(error)}\n${mapFrame(`    at ${name}:${loc.line}:${loc.column + 1}`)}`;
    }
    return String(error);
  }
  return error instanceof SyntaxError ? Object.defineProperty(error, "stack", { get, configurable: true }) : error;
}

/** acorn's messages end in the place, which the stack gives. */
function parse(source: string, type: "script" | "module"): ReturnType<typeof parseAs> {
  try {
    return parseAs(source, type);
  } catch (error) {
    throw error instanceof SyntaxError ? new SyntaxError(error.message.replace(/ \(\d+:\d+\)$/, "")) : error;
  }
}

function textOf(name: string, rewriting: Rewritten): string {
  rewritten.set(name, rewriting);
  return rewriting.text;
}

function moduleAt(path: string): SourceTextModule {
  return (modules.get(path) ?? compileModule(hooks.load(path), path, false)).module as SourceTextModule;
}

function link(module: SourceTextModule): void {
  if (linked.has(module)) return;
  linked.add(module);
  try {
    const needed = module.moduleRequests.map(({ specifier }) => {
      const found = moduleAt(hooks.resolve(specifier, module.identifier));
      link(found);
      return found;
    });
    module.linkRequests(needed);
  } catch (error) {
    linked.delete(module);
    throw error;
  }
}

function evaluate(module: SourceTextModule): Promise<void> {
  link(module);
  if (module.status === "unlinked") module.instantiate();
  return module.evaluate();
}

function importerFor(from: string): (specifier: string) => Promise<SourceTextModule> {
  return async (specifier) => {
    await Promise.resolve();
    const module = moduleAt(hooks.resolve(specifier, from));
    await evaluate(module);
    return module;
  };
}

function compileModule(source: string, name: string, keepsValue: boolean): Compiled {
  const make = (text: string): SourceTextModule =>
    new vm.SourceTextModule(text, {
      identifier: name,
      importModuleDynamically: importerFor(name),
      initializeImportMeta(meta) {
        compiled.meta = meta as unknown as Compiled["meta"];
        hooks.describe(compiled.meta, name);
        meta.resolve = (specifier) =>
          hooks
            .resolve(specifier, name)
            .replace(/^\//, "file:///")
            .replace(/^cloche:/, "");
      },
    });
  const compiled: Compiled = { meta: {}, run: () => evaluate(compiled.module as SourceTextModule) };
  try {
    compiled.module = make(keepsValue ? textOf(name, asModule(source, parse(source, "module"))) : source);
  } catch (error) {
    throw locate(error, source, name, "module");
  }
  modules.set(name, compiled);
  return compiled;
}

function scriptOf(source: string, name: string, lineOffset = 0): Script {
  return new vm.Script(source, { filename: name, lineOffset, importModuleDynamically: importerFor(name) });
}

/** It is a comment only at the very start of what V8 is given. */
const withoutHashbang = (source: string): string => source.replace(/^#!/, "//");

/** V8 keeps a block's variables in registers and a script's on the heap, which can double a loop's time. */
function inBlock(source: string, name: string): Script | undefined {
  if (!/\b(for|while)\b/.test(source) || !/\blet\b/.test(source) || NEEDS_TOP_LEVEL.test(source)) return undefined;
  return scriptOf(`{\n${withoutHashbang(source)}\n}`, name, -1);
}

/** By default an error's stack would be headed by the line that threw, which may be all of one of Deno's files. */
const runScript = (script: Script): unknown => script.runInThisContext({ displayErrors: false });

function makeGlobal(name: string, get: () => unknown, set: (value: unknown) => void): void {
  Reflect.defineProperty(globalThis, name, { get, set, enumerable: true, configurable: true });
}

/** Most scripts do not await, and those go to V8 as they are, without being parsed here. */
function compileAsyncScript(source: string, name: string, entry: string): Compiled {
  const plain = (): Compiled => {
    // This comes first, since a block would accept a stray `} {`.
    const whole = scriptOf(source, name);
    const script = (topLevel.isShared ? undefined : inBlock(source, name)) ?? whole;
    return { meta: {}, run: () => ({ value: runScript(script) }) };
  };
  if (!DOUBTFUL_AWAIT.test(source)) {
    try {
      return plain();
    } catch (error) {
      if (!/\b(await|return)\b/.test(source)) throw error;
    }
  }
  const body = withoutHashbang(source);
  const program = parse(body, "script");
  if (!awaits(program) && !returnsIn(program.body).length) return plain();
  const script = scriptOf(textOf(name, asAsyncScript(body, program, entry)), name);
  const start = runScript(script) as (share: typeof makeGlobal) => Promise<Compiled["meta"]>;
  const compiled: Compiled = { meta: {}, run: () => start(makeGlobal).then((ending) => (compiled.meta = ending)) };
  return compiled;
}

/** An async script that does not await gives its `{value}` at once, and not as a promise. */
export function compile(source: string, name: string, form: Form, entry = "void 0"): Compiled {
  if (form === Form.Module) return compileModule(source, name, true);
  try {
    if (form === Form.AsyncScript) return compileAsyncScript(source, name, entry);
    const script = scriptOf(source, name);
    return { meta: {}, run: () => runScript(script) };
  } catch (error) {
    throw locate(error, source, name, "script");
  }
}
