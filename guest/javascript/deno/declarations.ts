/**
 * Rewrites the script of a live call so that its declarations are properties of the global object. Unlike V8's own
 * `let`, `const` and `class`, those can be declared again, and none is left unusable by an error.
 *
 *     let a = 1, b;       var{}=[a = 1, b=void 0];
 *     const c = 2;        {const c = 2;let{}=__keep.fix({c})}
 *     class D {}          {class D {};let{}=__keep.set({D})}
 *
 * Each is still a declaration, so the completion value is the same.
 */
import type * as Tree from "acorn";

import { applyEdits, blank, type Edit, type Rewritten } from "../src/edits";
import { partsOf, type Statement } from "./statements";

/** The global that the rewritten code calls. */
export const KEEPER = "__keep";

export interface Declared extends Rewritten {
  /** What must exist, and be writable, before the script runs. */
  variables: string[];
  /** A script to run first, if functions had to be taken out. */
  functions?: string;
}

type NameTest = (name: string) => boolean;

function namesIn(pattern: Tree.Pattern | Tree.AssignmentProperty | null): string[] {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap(namesIn);
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "Property":
      return namesIn(pattern.value);
    case "RestElement":
      return namesIn(pattern.argument);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    default:
      return [];
  }
}

class Rewriter {
  readonly edits: Edit[] = [];
  readonly variables: string[] = [];
  readonly functions: Tree.FunctionDeclaration[] = [];

  constructor(readonly mustLift: NameTest) {}

  topLevel(node: Statement): void {
    if (node.type === "VariableDeclaration" && node.kind === "const") this.#constants(node);
    else if (node.type === "VariableDeclaration" && node.kind === "let") this.#assignments(node, ";");
    else if (node.type === "ClassDeclaration")
      this.edits.push([node.start, "{"], [node.end, `;let{}=${KEEPER}.set({${node.id.name}})}`]);
    else if (node.type === "FunctionDeclaration" && this.mustLift(node.id.name)) this.#lift(node);
    else this.#nested(node);
  }

  #lift(node: Tree.FunctionDeclaration): void {
    this.functions.push(node);
    this.edits.push([node.start, ";", node.end]);
  }

  #constants({ start, end, declarations }: Tree.VariableDeclaration): void {
    this.edits.push([start, "{"]);
    declarations.forEach((node, index) => {
      const next = declarations.at(index + 1);
      const keep = `;let{}=${KEEPER}.fix({${namesIn(node.id).join()}})}`;
      this.edits.push(next ? [node.end, `${keep}{const `, next.start] : [node.end, keep, end]);
    });
  }

  #assignments({ start, end, kind, declarations }: Tree.VariableDeclaration, closing: string): void {
    this.edits.push([start, "var{}=[", start + kind.length]);
    for (const node of declarations) {
      this.variables.push(...namesIn(node.id));
      if (!node.init && kind === "let") this.edits.push([node.end, "=void 0"]);
    }
    this.edits.push([declarations[declarations.length - 1].end, `]${closing}`, end]);
  }

  /** A `var` belongs to the top level from however deep in its blocks. */
  #nested(node: Statement | null | undefined): void {
    const isVar = (part?: Tree.Node | null): part is Tree.VariableDeclaration =>
      part?.type === "VariableDeclaration" && (part as Tree.VariableDeclaration).kind === "var";
    if (!node) return;
    if (isVar(node)) return this.#assignments(node, ";");
    if (node.type === "ForStatement" && isVar(node.init)) this.#assignments(node.init, "");
    if ((node.type === "ForInStatement" || node.type === "ForOfStatement") && isVar(node.left)) {
      this.variables.push(...namesIn(node.left.declarations[0].id));
      this.edits.push([node.left.start, "", node.left.start + "var".length]);
    }
    for (const part of partsOf(node)) this.#nested(part);
  }
}

/** The source with nothing left but these functions. */
function only(source: string, nodes: Tree.FunctionDeclaration[], isShadow: NameTest): string {
  const text = nodes.map(({ start, end, id }, index) => {
    const gap = blank(source.slice(index ? nodes[index - 1].end : 0, start));
    return isShadow(id.name) ? `${gap}${id.name}=${source.slice(start, end)};` : gap + source.slice(start, end);
  });
  return text.join("");
}

/** `isShadow` tells the names that are a real `let`, which no function may declare. */
export function rewriteDeclarations(source: string, program: Tree.Program, isShadow: NameTest): Declared {
  // A script that awaits becomes the body of a function, where its functions would not be global.
  const rewriter = new Rewriter(source.includes("await") ? () => true : isShadow);
  const { edits, variables, functions } = rewriter;
  for (const node of program.body) rewriter.topLevel(node);
  const isStrict = program.body.some((node) => "directive" in node && node.directive === "use strict");
  const lifted = functions.length ? (isStrict ? '"use strict";' : "") + only(source, functions, isShadow) : undefined;
  return { ...applyEdits(source, edits), variables, functions: lifted };
}
