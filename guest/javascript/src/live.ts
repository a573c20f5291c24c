/** The steps of a call in a live sandbox that are the same on every engine. */
import { host } from "#host";
import { scope } from "#scope";

import { cloche } from "./api";
import { callAndWait } from "./calls";
import { HELPER, type Import, rewriteModule } from "./cell";
import { Frame } from "./channel";
import { Form, type Program } from "./engine";
import { forgetFailedLoads, gatherNeighbours, mainModule, moduleHooks } from "./modules";
import { type Job, type Main, setScene } from "./program";
import { columns, originals } from "./stack";
import { forbidTasks } from "./tasks";

const IMPORT_CLAUSE = /\bimport\s*([^"'`;()=]+?)\s*\bfrom\s*["']/g;

export type Answer = [type: Frame, payload: string];

export interface Call extends Main {
  /** A module to run first, which loads what the call imports. */
  imports?: Program;
  /** Makes the call's names, once `imports` has run and before `program` does. */
  declare?(): void;
}

export const INTERRUPTED: Answer = [Frame.Raised, '{"error_type":"task_error","message":"the call was interrupted"}'];

export function answerToExit(status: number): Answer {
  const claim = { error_type: "task_error", message: `the code exited with status ${status}`, exit_code: status };
  return status ? [Frame.Raised, JSON.stringify(claim)] : [Frame.Returned, "null"];
}

type Values = Record<string, unknown>;

/** What the code that cell.ts writes can reach. It is of the latest call that was a module. */
const helper = {
  export: (values: Values): Values => Object.assign(helper.exports, values),
  exports: {} as Values,
  modules: [] as Values[],
  meta: {} as Values,
};

let count = 0;

/** The file that stacks show for this call's source. Each call has its own, since its functions outlast it. */
export const callName = (): string => `${mainModule.filename}#${count}`;

/** Returns the argv. */
export function openCall(job: Job, source: string, input: string): string[] {
  // A sandbox is opened by a call without code.
  if (source) count++;
  if (!(HELPER in globalThis)) Object.defineProperty(globalThis, HELPER, { value: helper });
  forbidTasks();
  forgetFailedLoads();
  cloche.input = null;
  return setScene(job, "", input);
}

/**
 * esbuild drops an import that is not used, since it may be of a type, but a later call may want it. So the source is
 * compiled again with a use of each such name. Returns the JavaScript, and those names.
 */
function keepImports(source: string, original: string): [string, string[]] {
  originals.set(callName(), original);
  if (!original.includes("import")) return [source, []];
  const namesIn = (text: string): string[] =>
    Array.from(text.matchAll(IMPORT_CLAUSE), ([, clause]) => clause.replace(/\/\/.*|\/\*[^]*?\*\//g, ""))
      .filter((clause) => !/^type\s+[^\s,]/.test(clause))
      .flatMap((clause) => clause.split(/[,{}]/))
      .flatMap((part) => /^(?:(?!type\s)\S+\s+as\s+)?([\w$\x80-\uffff]+)$/.exec(part.trim())?.[1] ?? []);
  const kept = new Set(namesIn(source));
  const dropped = namesIn(original).filter((name) => !kept.has(name));
  if (!dropped.length) return [source, []];
  const used = `${original}\n;var {} = () => [${dropped.join()}];`;
  const reply = callAndWait({ kind: "compile", name: mainModule.filename }, used);
  // What looked like an import may have been in a string.
  if (reply.error) return [source, []];
  originals.set(callName(), used);
  return [host.decodeUtf8(reply.body), dropped];
}

function compileImports(imports: Import[]): Program {
  const lines = imports.map(({ from }, index) => `import * as m${index} from ${JSON.stringify(from)};`);
  const source = `${lines.join("")}[${imports.map((_, index) => `m${index}`).join()}]`;
  return host.compile(source, `cloche:imports-${count}`, Form.Module);
}

function bindImports(imports: Import[], mayBeTypes: string[]): void {
  imports.forEach(({ from, names }, index) => {
    const module = helper.modules[index];
    for (const [local, exported] of names) {
      if (exported === null) scope.bind(local, () => module);
      else if (exported in module) scope.bind(local, () => module[exported]);
      else if (!mayBeTypes.includes(local)) throw new SyntaxError(`'${from}' has no export named '${exported}'`);
    }
  });
}

function compileModule(source: string, mayBeTypes: string[]): Call {
  const name = callName();
  let module;
  try {
    module = rewriteModule(source);
  } catch (error) {
    // The engine's own account of the fault is the one that a run gives.
    host.compile(source, name, Form.Module);
    throw error;
  }
  const { text, imports, columnOf } = module;
  columns.set(name, columnOf);
  const script = scope.compile(text, name);
  columns.set(name, (line, column) => columnOf(line, script.columnOf?.(line, column) ?? column));
  const loader = imports.length ? compileImports(imports) : undefined;
  const exports = {};
  function declare(): void {
    Object.assign(helper, { exports, meta: {}, modules: loader && host.metaOf(loader)?.result });
    moduleHooks.describe(helper.meta, mainModule.filename);
    bindImports(imports, mayBeTypes);
    script.declare?.();
  }
  return { program: script.program, isModule: false, exports, imports: loader, declare };
}

export function compileCall(job: Job, compiled: string, original: string): Call {
  const [given, mayBeTypes] = original ? keepImports(compiled, original) : [compiled, []];
  if (job.has_neighbours) gatherNeighbours(given);
  const source = given.startsWith("#!") ? `//${given.slice(2)}` : given;
  try {
    const { program, declare, columnOf } = scope.compile(source, callName());
    if (columnOf) columns.set(callName(), columnOf);
    return { program, declare, isModule: false };
  } catch (error) {
    if (!(error instanceof SyntaxError) || !/\b(import|export)\b/.test(source)) throw error;
    return compileModule(source, mayBeTypes);
  }
}
