/** Finds the file that an import or a require means, as Node and TypeScript do. */
import path from "path-browserify";
import { exports as exportsOf, imports as importsOf } from "resolve.exports";

const EXTENSIONS = ["", ".js", ".ts", ".tsx", ".mjs", ".cjs", ".jsx", ".json"];

type Manifest = { main?: string; exports?: unknown };

/** What the resolver needs of a file system. */
export interface Files {
  /** Those of a package's `exports` that hold, besides "default" and the kind of import. */
  conditions: string[];
  isFile(path: string): boolean;
  read(path: string): string;
}

function manifestIn(files: Files, folder: string): Manifest | undefined {
  const file = path.join(folder, "package.json");
  return files.isFile(file) ? (JSON.parse(files.read(file)) as Manifest) : undefined;
}

function asFile(files: Files, base: string): string | undefined {
  // TypeScript's own imports name the file that it would be compiled to.
  const candidates = [...EXTENSIONS.map((extension) => base + extension), base.replace(/\.([cm]?)js(x?)$/, ".$1ts$2")];
  return candidates.find((candidate) => files.isFile(candidate));
}

function asFileOrFolder(files: Files, base: string): string | undefined {
  const file = asFile(files, base);
  if (file) return file;
  const main = manifestIn(files, base)?.main;
  const named = main
    ? (asFile(files, path.join(base, main)) ?? asFile(files, path.join(base, main, "index")))
    : undefined;
  return named ?? asFile(files, path.join(base, "index"));
}

function* foldersAbove(file: string): Generator<string> {
  for (let folder = path.dirname(file); folder !== "/"; folder = path.dirname(folder)) yield folder;
}

function inPackage(files: Files, folder: string, subpath: string, isRequire: boolean): string | undefined {
  const manifest = manifestIn(files, folder);
  if (!manifest?.exports && !subpath.startsWith("#")) return asFileOrFolder(files, path.join(folder, subpath));
  const options = { unsafe: true, conditions: [isRequire ? "require" : "import", ...files.conditions] };
  const targets = (subpath.startsWith("#") ? importsOf : exportsOf)((manifest ?? {}) as never, subpath, options) ?? [];
  return targets.map((target) => asFile(files, path.join(folder, target))).find(Boolean);
}

export function resolveFile(files: Files, specifier: string, from: string, isRequire: boolean): string | undefined {
  if (/^(\.\.?)?\/|^\.\.?$/.test(specifier)) return asFileOrFolder(files, path.resolve(path.dirname(from), specifier));
  const [, name = "", rest = ""] = /^(@[^/]+\/[^/]+|[^/]+)(.*)$/.exec(specifier) ?? [];
  for (const folder of foldersAbove(from)) {
    const found = specifier.startsWith("#")
      ? manifestIn(files, folder) && inPackage(files, folder, specifier, isRequire)
      : inPackage(files, path.join(folder, "node_modules", name), `.${rest}`, isRequire);
    if (found) return found;
  }
  return undefined;
}
