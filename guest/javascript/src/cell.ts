/** Rewrites a live call that is a module as a script, whose variables are global, and a list of imports. */
import { parse } from "acorn";
import type * as Tree from "acorn";

import { applyEdits, type Edit, type Rewritten } from "./edits";

/** The global that the rewritten code calls. It is as long as `import`, which it replaces in `import.meta`. */
export const HELPER = "__live";

export interface Import {
  from: string;
  /** Each local name, and the export that it stands for, or null for them all. */
  names: [local: string, exported: string | null][];
}

type Statement = Tree.Statement | Tree.ModuleDeclaration;

const nameOf = (node: Tree.Identifier | Tree.Literal): string => ("name" in node ? node.name : String(node.value));

function importOf({ source, specifiers }: Tree.ImportDeclaration): Import {
  const exportOf = (node: (typeof specifiers)[number]): string | null =>
    node.type === "ImportSpecifier" ? nameOf(node.imported) : node.type === "ImportDefaultSpecifier" ? "default" : null;
  return { from: nameOf(source), names: specifiers.map((node) => [node.local.name, exportOf(node)]) };
}

function withoutImportMeta(source: string, program: Tree.Program): string {
  let text = source;
  function visit(node: object): void {
    const { type, meta, start } = node as Tree.MetaProperty;
    if (type === "MetaProperty" && meta.name === "import")
      text = text.slice(0, start) + HELPER + text.slice(start + HELPER.length);
    for (const part of Object.values(node)) if (typeof part === "object" && part !== null) visit(part as object);
  }
  if (source.includes("meta")) visit(program);
  return text;
}

class Rewriter {
  readonly edits: Edit[] = [];
  readonly imports: Import[] = [];
  /** As members of an object literal. */
  readonly exports: string[] = [];

  topLevel(node: Statement): void {
    switch (node.type) {
      case "ImportDeclaration":
        this.imports.push(importOf(node));
        this.edits.push([node.start, ";", node.end]);
        return;
      case "ExportAllDeclaration":
      case "ExportNamedDeclaration":
        return this.#namedExport(node);
      case "ExportDefaultDeclaration":
        return this.#defaultExport(node);
    }
  }

  /** Only an entry is looked for among the exports, and one that is declared here is found as a global. */
  #namedExport(node: Tree.ExportNamedDeclaration | Tree.ExportAllDeclaration): void {
    const declaration = "declaration" in node ? node.declaration : undefined;
    this.edits.push([node.start, ";", declaration?.start ?? node.end]);
    if (declaration) return;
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
      return;
    }
    // This blanks any parentheses around the expression, so it gets its own.
    this.edits.push([start, `;var{}=${HELPER}.export({default:(`, declaration.start], [declaration.end, ")});", end]);
  }
}

const parseModule = (source: string): Tree.Program => parse(source, { ecmaVersion: "latest", sourceType: "module" });

/** Parsing is slow on QuickJS, and most modules have nothing to rewrite after the imports at their top. */
function parseEnough(source: string): Tree.Program {
  const ending = /["'].*/g;
  ending.lastIndex = source.lastIndexOf("import");
  if (!source.includes("export") && ending.test(source)) {
    try {
      const head = parseModule(source.slice(0, ending.lastIndex));
      if (head.body.at(-1)?.type === "ImportDeclaration") return head;
    } catch {
      // The last "import" is in the middle of something else.
    }
  }
  return parseModule(source);
}

export function rewriteModule(source: string): Rewritten & { imports: Import[] } {
  const program = parseEnough(source);
  const rewriter = new Rewriter();
  const { edits, imports, exports } = rewriter;
  edits.push([0, '"use strict";void 0;']);
  for (const node of program.body) rewriter.topLevel(node);
  if (exports.length) edits.push([source.length, `\n;var{}=${HELPER}.export({${exports.join()}})`]);
  return { ...applyEdits(withoutImportMeta(source, program), edits), imports };
}
