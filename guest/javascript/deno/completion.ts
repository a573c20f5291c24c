/**
 * V8 gives a completion value only to a script that neither awaits nor returns. Any other program is rewritten to keep its own,
 * by insertions that move no line.
 */
import { type Node, parse, type Program, type ReturnStatement } from "acorn";

import { applyEdits, type Edit, type Rewritten } from "../src/edits";
import { partsOf, type Statement } from "./statements";

const VALUE = "__cloche_value";
const INERT = /Declaration$|^(Empty|Block|Labeled|Debugger)Statement$/;

function keepValue(node: Statement | null | undefined, source: string, insertions: Edit[], isLabelled = false): void {
  if (!node) return;
  if (node.type === "ExpressionStatement") {
    const hasSemicolon = source[node.end - 1] === ";";
    // The comma keeps a function without a name from taking the variable's.
    insertions.push([node.start, `${VALUE}=(0,`], hasSemicolon ? [node.end - 1, ")"] : [node.end, ");"]);
    return;
  }
  // The value of a `finally` never becomes its statement's.
  const parts = partsOf(node).filter((part) => node.type !== "TryStatement" || part !== node.finalizer);
  // A branch or a loop that yields nothing yields undefined. A block would part a loop from its label.
  const resets = parts.length > 0 && node.type !== "BlockStatement" && !isLabelled;
  if (resets) insertions.push([node.start, `{${VALUE}=void 0;`]);
  for (const part of parts) keepValue(part, source, insertions, node.type === "LabeledStatement");
  if (resets) insertions.push([node.end, "}"]);
}

/** Those outside every function. */
export function returnsIn(nodes: (Statement | null | undefined)[]): ReturnStatement[] {
  return nodes.flatMap((node) => (!node ? [] : node.type === "ReturnStatement" ? [node] : returnsIn(partsOf(node))));
}

/** It gives `{value}`, as the end of the script does. */
function keepReturned({ start, end, argument }: ReturnStatement, source: string): Edit[] {
  const hasSemicolon = source[end - 1] === ";";
  const opening: Edit = [start + "return".length, argument ? "{value:(0," : "{value:(void 0"];
  return [opening, hasSemicolon ? [end - 1, ")}"] : [end, ")};"]];
}

function rewrite(source: string, program: Program, opening: string, closing: string): Rewritten {
  const insertions: Edit[] = [[0, opening], ...returnsIn(program.body).flatMap((node) => keepReturned(node, source))];
  // What comes before the last statement that surely has a value cannot matter.
  const last = program.body.findLastIndex((node) => !INERT.test(node.type));
  program.body.slice(Math.max(last, 0)).forEach((node) => {
    const isDirective = "directive" in node && node !== program.body.at(-1);
    if (!isDirective) keepValue(node, source, insertions);
  });
  insertions.sort(([first], [second]) => first - second);
  return applyEdits(source, [...insertions, [source.length, `\n;${closing}`]]);
}

export function parseAs(source: string, sourceType: "script" | "module"): Program {
  return parse(source, {
    ecmaVersion: "latest",
    sourceType,
    allowAwaitOutsideFunction: true,
    allowReturnOutsideFunction: sourceType === "script",
  });
}

/** Whether there is an `await` outside every function. */
export function awaits(node: Node): boolean {
  const { type, await: isAwaited, kind } = node as Node & { await?: boolean; kind?: string };
  if (type === "AwaitExpression" || isAwaited || kind === "await using") return true;
  if (type?.includes("Function")) return false;
  return Object.values(node).some((part) => typeof part === "object" && part !== null && awaits(part as Node));
}

/** It leaves its last value in `import.meta.result`. */
export function asModule(source: string, program: Program): Rewritten {
  return rewrite(source, program, "", `var ${VALUE};import.meta.result=${VALUE}`);
}

function globalsOf(program: Program): string[] {
  return program.body.flatMap((node) => {
    if (node.type === "FunctionDeclaration") return [node.id.name];
    if (node.type !== "VariableDeclaration" || node.kind !== "var") return [];
    return node.declarations.flatMap(({ id }) => (id.type === "Identifier" ? [id.name] : []));
  });
}

/**
 * It gives an async function, which takes one that makes a variable global, and gives `{value, entry}`: the latter is
 * the value of `entry`, an expression, among the script's declarations.
 */
export function asAsyncScript(source: string, program: Program, entry: string): Rewritten {
  const isStrict = program.body.some((node) => "directive" in node && node.directive === "use strict");
  const shared = globalsOf(program).map((name) => `${VALUE}("${name}",()=>${name},(${VALUE})=>${name}=${VALUE});`);
  const opening = `async(${VALUE})=>{${isStrict ? '"use strict";' : ""}${shared.join("")}${VALUE}=void 0;`;
  return rewrite(source, program, opening, `return{value:${VALUE},entry:${entry}}}`);
}
