/**
 * Rewrites the source of a live call as a script whose declarations are properties of the global object. Unlike a
 * script's own `let`, `const` and `class`, those can be declared again, and none is left unusable by an error.
 *
 *     let a = 1, b;       var{}=[a = 1, b=void 0];
 *     const c = 2;        {const c = 2;let{}=__live.fix({c})}
 *     class D {}          {class D {};let{}=__live.set({D})}
 *
 * Each is still a declaration, so the completion value is the same.
 */
import type * as Tree from "acorn";

import { applyEdits, blank, type Edit, type Rewritten } from "./edits";

/** The global that the rewritten code calls. It is as long as `import`, which it replaces in `import.meta`. */
export const HELPER = "__live";

const STRICT = '"use strict";';

export interface Import {
  from: string;
  /** Each local name, and the export that it stands for, or null for them all. */
  names: [local: string, exported: string | null][];
}

export interface Cell extends Rewritten {
  /** What must exist, and be writable, before the script runs. */
  variables: string[];
  imports: Import[];
  /** A script to run first, if the functions had to be taken out. */
  functions?: string;
}

type Statement = Tree.Statement | Tree.ModuleDeclaration;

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

const nameOf = (node: Tree.Identifier | Tree.Literal): string => ("name" in node ? node.name : String(node.value));

function importOf({ source, specifiers }: Tree.ImportDeclaration): Import {
  const exportOf = (node: (typeof specifiers)[number]): string | null =>
    node.type === "ImportSpecifier" ? nameOf(node.imported) : node.type === "ImportDefaultSpecifier" ? "default" : null;
  return { from: nameOf(source), names: specifiers.map((node) => [node.local.name, exportOf(node)]) };
}

/** The statements directly inside one. */
function partsOf(node: Statement): (Statement | null | undefined)[] {
  switch (node.type) {
    case "BlockStatement":
      return node.body;
    case "IfStatement":
      return [node.consequent, node.alternate];
    case "SwitchStatement":
      return node.cases.flatMap((branch) => branch.consequent);
    case "TryStatement":
      return [node.block, node.handler?.body, node.finalizer];
    default:
      return "body" in node && node.type.endsWith("Statement") ? [node.body as Statement] : [];
  }
}

function withoutImportMeta(source: string, program: Tree.Program): string {
  let text = source;
  function visit(node: object): void {
    const { type, meta, start } = node as Tree.MetaProperty;
    if (type === "MetaProperty" && meta.name === "import")
      text = text.slice(0, start) + HELPER + text.slice(start + HELPER.length);
    for (const part of Object.values(node)) if (typeof part === "object" && part !== null) visit(part as object);
  }
  if (/\bimport\s*\./.test(source)) visit(program);
  return text;
}

class Rewriter {
  readonly edits: Edit[] = [];
  readonly variables: string[] = [];
  readonly imports: Import[] = [];
  readonly functions: Tree.FunctionDeclaration[] = [];
  /** As members of an object literal. */
  readonly exports: string[] = [];

  constructor(readonly mustLift: (name: string) => boolean) {}

  topLevel(node: Statement): void {
    switch (node.type) {
      case "VariableDeclaration":
        if (node.kind === "const") this.#constants(node);
        else if (node.kind === "let" || node.kind === "var") this.#assignments(node, ";");
        return;
      case "ClassDeclaration":
        this.edits.push([node.start, "{"], [node.end, `;let{}=${HELPER}.set({${node.id.name}})}`]);
        return;
      case "FunctionDeclaration":
        if (!this.mustLift(node.id.name)) return;
        this.functions.push(node);
        this.edits.push([node.start, ";", node.end]);
        return;
      case "ImportDeclaration":
        this.imports.push(importOf(node));
        this.edits.push([node.start, ";", node.end]);
        return;
      case "ExportAllDeclaration":
      case "ExportNamedDeclaration":
        return this.#namedExport(node);
      case "ExportDefaultDeclaration":
        return this.#defaultExport(node);
      default:
        return this.#nested(node);
    }
  }

  #constants({ start, end, declarations }: Tree.VariableDeclaration): void {
    this.edits.push([start, "{"]);
    declarations.forEach((node, index) => {
      const next = declarations.at(index + 1);
      const keep = `;let{}=${HELPER}.fix({${namesIn(node.id).join()}})}`;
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

  /** Only an entry is looked for among the exports, and one that is declared here is found as a global. */
  #namedExport(node: Tree.ExportNamedDeclaration | Tree.ExportAllDeclaration): void {
    const declaration = "declaration" in node ? node.declaration : undefined;
    this.edits.push([node.start, ";", declaration?.start ?? node.end]);
    if (declaration) return this.topLevel(declaration);
    const module =
      node.source && `${HELPER}.modules[${this.imports.push({ from: nameOf(node.source), names: [] }) - 1}]`;
    if (node.type === "ExportAllDeclaration") {
      if (!node.exported) this.exports.unshift(`...${module},default:void 0`);
      return;
    }
    for (const { local, exported } of node.specifiers) {
      const value = module ? `${module}[${JSON.stringify(nameOf(local))}]` : nameOf(local);
      this.exports.push(`${JSON.stringify(nameOf(exported))}:${value}`);
    }
  }

  #defaultExport({ start, end, declaration }: Tree.ExportDefaultDeclaration): void {
    if (declaration.type.endsWith("Declaration") && "id" in declaration && declaration.id) {
      this.edits.push([start, ";", declaration.start]);
      this.exports.push(`default:${declaration.id.name}`);
      return this.topLevel(declaration as Statement);
    }
    // This blanks any parentheses around the expression, so it gets its own.
    this.edits.push([start, `;var{}=${HELPER}.export({default:(`, declaration.start], [declaration.end, ")});", end]);
  }
}

type NameTest = (name: string) => boolean;

/** The source with nothing left but these functions. */
function only(source: string, nodes: Tree.FunctionDeclaration[], isShadow: NameTest): string {
  const text = nodes.map(({ start, end, id }, index) => {
    const gap = blank(source.slice(index ? nodes[index - 1].end : 0, start));
    return isShadow(id.name) ? `${gap}${id.name}=${source.slice(start, end)};` : gap + source.slice(start, end);
  });
  return text.join("");
}

/** `isShadow` tells the names that are a real `let`, which no function may declare. */
export function rewriteCell(given: string, program: Tree.Program, isShadow: NameTest): Cell {
  const isModule = program.sourceType === "module";
  const source = isModule ? withoutImportMeta(given, program) : given;
  // On Deno a script that awaits becomes the body of a function, where its functions would not be global.
  const rewriter = new Rewriter(source.includes("await") ? () => true : isShadow);
  const { edits, variables, imports, functions, exports } = rewriter;
  if (isModule) edits.push([0, `${STRICT}void 0;`]);
  for (const node of program.body) rewriter.topLevel(node);
  if (exports.length) edits.push([source.length, `\n;var{}=${HELPER}.export({${exports.join()}})`]);
  const isStrict = isModule || program.body.some((node) => "directive" in node && node.directive === "use strict");
  const lifted = functions.length ? (isStrict ? STRICT : "") + only(source, functions, isShadow) : undefined;
  return { ...applyEdits(source, edits), variables, imports, functions: lifted };
}
