/**
 * The rules for pure code: no code from strings, and only listed imports. They keep honest code declarative, and
 * explain each refusal. They are no boundary: that is the sandbox, which has no grants.
 */
import { host } from "#host";

import { Denied } from "./calls";

/** Undefined unless the run is pure. */
let allowed: string[] | undefined;

export function refusal(tried: string, instead: string): Error {
  return Object.defineProperty(new Denied(`pure code cannot ${tried}`), "hint", { value: instead });
}

function refuser(name: string): () => never {
  const refuse = function (): never {
    throw refusal(`make code from strings, as ${name} does`, "write it as a function");
  };
  return Object.defineProperty(refuse, "name", { value: name });
}

/** Each kind of function has a constructor of its own, which only its prototype leads to. */
function forbidCodeFromStrings(): void {
  for (const sample of [function () {}, async function () {}, function* () {}, async function* () {}]) {
    const prototype = Object.getPrototypeOf(sample) as object;
    const value = Object.assign(refuser(prototype.constructor.name), { prototype });
    Object.defineProperty(prototype, "constructor", { value });
  }
  Object.assign(globalThis, { eval: refuser("eval"), Function: Function.prototype.constructor });
}

export function imposePurity(allowedImports: string[] = []): void {
  allowed = allowedImports.map((name) => name.replace(/^node:/, ""));
  forbidCodeFromStrings();
}

/** The package that a file is part of, and its path in it. */
const packageOf = (file: string): string | undefined => /\/node_modules\/(.*)/.exec(file)?.[1];

/**
 * `file` is what the specifier resolves to: undefined if that is nothing, or a built-in module. A listed package may
 * import the packages that it depends on, but a built-in module must be listed for it too.
 */
export function checkImport(specifier: string, from: string, file: string | undefined, isBuiltIn: boolean): void {
  if (!allowed || specifier === "cloche" || from.startsWith("cloche:")) return;
  const isOwn = file ? file.startsWith(`${host.root}/`) && !packageOf(file) : /^\.\.?\//.test(specifier);
  if (!isBuiltIn && (isOwn || packageOf(from))) return;
  const isPath = /^[./#]|\.\./.test(specifier);
  const name = (isPath && file && packageOf(file)) || specifier.replace(/^node:/, "");
  if (allowed.some((entry) => `${name}/`.startsWith(`${entry}/`))) return;
  const listed = allowed.map((entry) => `, ${entry}`).join("");
  const missing = /^(@[^/]+\/)?[\w.-]+(?=\/|$)/.exec(name)?.[0];
  throw refusal(
    `import ${specifier}`,
    `it may import relative files, cloche${listed}${missing ? `; the caller can add --allow-import ${missing}` : ""}`,
  );
}
