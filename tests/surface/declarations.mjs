// Prints what a declaration file exports, then the types that those name, without comments.
import { createRequire } from "node:module";

const ts = createRequire(import.meta.url)("typescript");
const [entry] = process.argv.slice(2);
const program = ts.createProgram([entry], { noLib: true, types: [] });
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });
const resolve = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
const byName = (a, b) => (a.name < b.name ? -1 : 1);

const root = checker.getSymbolAtLocation(program.getSourceFile(entry));
const exported = checker.getExportsOfModule(root).map(resolve);
const reached = new Set(exported);
const isTopLevel = (node) => ts.isSourceFile(node.parent) && !ts.isImportDeclaration(node);

function follow(node) {
  const symbol = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
  if (symbol && resolve(symbol).declarations?.some(isTopLevel)) reached.add(resolve(symbol));
  ts.forEachChild(node, follow);
}

for (const symbol of reached) symbol.declarations.forEach(follow);
for (const symbol of [...reached].sort(byName))
  for (const node of symbol.declarations) {
    const text = printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile());
    console.log((exported.includes(symbol) ? "export " : "") + text.replace(/^(export )?(declare )?/, ""));
  }
