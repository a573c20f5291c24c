/** The steps of a call in a live sandbox that are the same on every engine. */
import { parse, type Program as Tree } from "acorn";

import { host } from "#host";

import { cloche } from "./api";
import { callAndWait } from "./calls";
import { type Cell, type Import, rewriteCell } from "./cell";
import { Frame } from "./channel";
import { Form, type Program } from "./engine";
import { forgetFailedLoads, gatherNeighbours, mainModule, moduleHooks } from "./modules";
import { compile, type Job, type Main, setScene } from "./program";
import { declareVariable, fix, helper, installHelper, isShadow } from "./scope";
import { columns, originals } from "./stack";
import { forbidTasks } from "./tasks";

/** Source without these is run as it is. A `let` or a `const` just after a parenthesis is a loop's own. */
const MAY_DECLARE = /\b(?:var|function|class|import|export)\b|\b(?<!\()(?:let|const)\b/;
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

let count = 0;

/** The file that stacks show for this call's source. Each call has its own, since its functions outlast it. */
export const callName = (): string => `${mainModule.filename}#${count}`;

/** Returns the argv. */
export function openCall(job: Job, source: string, input: string): string[] {
  // A sandbox is opened by a call without code.
  if (source) count++;
  installHelper();
  forbidTasks();
  forgetFailedLoads();
  cloche.input = null;
  return setScene(job, "", input);
}

export function parseCall(source: string): Tree {
  const options = { ecmaVersion: "latest", allowAwaitOutsideFunction: true } as const;
  try {
    return parse(source, { ...options, sourceType: "script" });
  } catch (error) {
    if (!/\b(import|export)\b/.test(source)) throw error;
    return parse(source, { ...options, sourceType: "module" });
  }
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
      if (exported === null) fix(local, () => module);
      else if (exported in module) fix(local, () => module[exported]);
      else if (!mayBeTypes.includes(local)) throw new SyntaxError(`'${from}' has no export named '${exported}'`);
    }
  });
}

function compileCell(cell: Cell, isModule: boolean, mayBeTypes: string[]): Call {
  columns.set(callName(), cell.columnOf);
  const program = host.compile(cell.text, callName(), Form.AsyncScript);
  const functions = cell.functions === undefined ? undefined : host.compile(cell.functions, callName(), Form.Script);
  const imports = cell.imports.length ? compileImports(cell.imports) : undefined;
  const exports = isModule ? {} : undefined;
  function declare(): void {
    if (exports) {
      Object.assign(helper, { exports, meta: {}, modules: imports && host.metaOf(imports)?.result });
      moduleHooks.describe(helper.meta, mainModule.filename);
    }
    bindImports(cell.imports, mayBeTypes);
    cell.variables.forEach(declareVariable);
    if (functions) host.run(functions);
  }
  return { program, isModule: false, exports, imports, declare };
}

export function compileCall(job: Job, compiled: string, original: string): Call {
  const [given, mayBeTypes] = original ? keepImports(compiled, original) : [compiled, []];
  if (job.has_neighbours) gatherNeighbours(given);
  const source = given.startsWith("#!") ? `//${given.slice(2)}` : given;
  if (!MAY_DECLARE.test(source))
    return { program: host.compile(source, callName(), Form.AsyncScript), isModule: false };
  let tree: Tree;
  try {
    tree = parseCall(source);
  } catch (error) {
    // The engine's own account of the fault is the one that a run gives.
    compile(source, { name: job.name }, callName());
    throw error;
  }
  return compileCell(rewriteCell(source, tree, isShadow), tree.sourceType === "module", mayBeTypes);
}
