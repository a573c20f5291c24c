import type * as Tree from "acorn";

export type Statement = Tree.Statement | Tree.ModuleDeclaration;

/** The statements directly inside one. */
export function partsOf(node: Statement): (Statement | null | undefined)[] {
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
