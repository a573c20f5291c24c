/** The messages in which V8 quotes the source. QuickJS gives only a place at the end of the expression that failed. */
import { type AnyNode, parse } from "acorn";

import { framesOf } from "./stack";

/** Parsing more would take longer than moving the run. */
const MOST_SOURCE = 50000;

let main = { path: "", source: "" };
let tree: AnyNode | undefined;

export function noteSource(path: string, source: string): void {
  main = { path, source };
  tree = undefined;
}

function childrenOf(node: AnyNode): AnyNode[] {
  return (Object.values(node).flat() as (AnyNode | undefined)[]).filter(
    (part): part is AnyNode => typeof part?.type === "string",
  );
}

/** The innermost statement or function around the error's place, and then each node on the way there. */
function nodesAt(error: object): AnyNode[] {
  const [, path, line, column] = /^[^\n/]*(\/[^()\n]*):(\d+):(\d+)/.exec(framesOf(error) ?? "") ?? [];
  if (path !== main.path || main.source.length > MOST_SOURCE) return [];
  const offset = main.source
    .split("\n", Number(line) - 1)
    .reduce((sum, text) => sum + text.length + 1, Number(column) - 1);
  try {
    const allowed = {
      allowAwaitOutsideFunction: true,
      allowImportExportEverywhere: true,
      allowReturnOutsideFunction: true,
    };
    tree ??= parse(main.source, { ecmaVersion: "latest", ...allowed });
  } catch {
    return [];
  }
  const nodes: AnyNode[] = [];
  for (
    let node: AnyNode | undefined = tree;
    node;
    node = childrenOf(node).find(({ start, end }) => start <= offset && offset < end)
  )
    nodes.push(node);
  return nodes.slice(nodes.findLastIndex(({ type }) => /Statement|Declaration|Function/.test(type)));
}

function quote(node: AnyNode): string | undefined {
  if (node.type === "Identifier" || node.type === "ThisExpression") return main.source.slice(node.start, node.end);
  const inner =
    node.type === "CallExpression"
      ? quote(node.callee)
      : node.type === "MemberExpression"
        ? quote(node.object)
        : undefined;
  if (!inner || node.type !== "MemberExpression") return inner && `${inner}(...)`;
  const { property, computed, optional } = node;
  if (property.type !== "Identifier" || optional) return undefined;
  return computed ? `${inner}[${property.name}]` : `${inner}.${property.name}`;
}

/** Such as `console.log`, which cannot have been the one. */
function isBuiltIn(callee: string | undefined): boolean {
  const own = (owner: unknown, name: string): unknown => Object.getOwnPropertyDescriptor(Object(owner), name)?.value;
  return typeof callee?.split(".").reduce(own, globalThis) === "function";
}

export function explainCall(error: object): string | undefined {
  const calls = nodesAt(error).filter((node) => node.type === "CallExpression" || node.type === "NewExpression");
  const [call, other] = calls.filter(({ callee }) => !isBuiltIn(quote(callee)));
  const callee = call && !other ? quote(call.callee) : undefined;
  return callee && `${callee} is not a ${call.type === "NewExpression" ? "constructor" : "function"}`;
}

/** QuickJS has one message for an operator and for a function that is given a BigInt. */
export function explainBigInt(error: object): string | undefined {
  if (/^.*\(native\)/.test(framesOf(error) ?? "")) return "Cannot convert a BigInt value to a number";
  const isOperation = nodesAt(error).some(
    (node) => node.type === "BinaryExpression" || (node.type === "AssignmentExpression" && node.operator !== "="),
  );
  return isOperation ? "Cannot mix BigInt and other types, use explicit conversions" : undefined;
}

function targetsIn(node: AnyNode): AnyNode[] {
  const target =
    node.type === "AssignmentExpression" ? node.left : node.type === "UpdateExpression" ? node.argument : undefined;
  return [...(target ? [target] : []), ...childrenOf(node).flatMap(targetsIn)];
}

export function explainAssignment(error: object, name: string): string | undefined {
  const targets = nodesAt(error).slice(0, 1).flatMap(targetsIn);
  const isVariable =
    targets.some((target) => quote(target) === name) && targets.every(({ type }) => type === "Identifier");
  return isVariable ? "Assignment to constant variable." : undefined;
}
