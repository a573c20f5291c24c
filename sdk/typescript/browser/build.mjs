// Builds the browser runner's folder. Usage: build.mjs FOLDER (scripts PACKAGE | NAME MODULE [IMAGE PACK])
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

import { buildSync } from "esbuild";

const BLOCK_SIZE = 4096;
const COMPILER_PAGES = 16384;
const PUBLIC = ["approval", "envelope", "index", "options", "runner", "tools"];

const [folder, name, ...inputs] = process.argv.slice(2);
const source = (path) => fileURLToPath(new URL(path, import.meta.url));

/** The runner's own code, for use here. */
async function load(file) {
  const [{ text }] = buildSync({ entryPoints: [source(file)], bundle: true, format: "esm", write: false }).outputFiles;
  return import(`data:text/javascript;base64,${Buffer.from(text).toString("base64")}`);
}

function writeScripts() {
  const node = source("node.ts");
  const common = { bundle: true, minify: true, target: "es2022", outdir: folder };
  const alias = { "node:async_hooks": node, "node:process": node, "node:url": node, "node:util": node };
  buildSync({ ...common, entryPoints: [source("index.ts")], format: "esm", alias, inject: [node], keepNames: true });
  buildSync({ ...common, entryPoints: [source("worker.ts"), source("compiler.ts")] });
  writeFileSync(join(folder, "package.json"), '{ "type": "module" }\n');
}

/** The npm package gets a link to the folder, and the declarations of what is public. */
function addToPackage(root) {
  const types = join(root, "browser-types");
  for (const path of [types, join(root, "browser")]) rmSync(path, { recursive: true, force: true });
  const compiler = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  const flags = ["--noEmit", "false", "--emitDeclarationOnly", "--noCheck", "--outDir", types];
  execFileSync(process.execPath, [compiler, "-p", source("."), ...flags], { stdio: "inherit" });
  for (const path of readdirSync(types, { recursive: true })) {
    if (path.endsWith(".d.ts") && !PUBLIC.includes(basename(path, ".d.ts"))) rmSync(join(types, path));
  }
  symlinkSync(relative(root, folder), join(root, "browser"));
}

/** Most of an image is its stack, which is zeros. */
function* stretchesOf(image) {
  const zeros = Buffer.alloc(BLOCK_SIZE);
  const isEmpty = (at) => at >= image.length || zeros.equals(image.subarray(at, at + BLOCK_SIZE));
  for (let at = 0; at < image.length; at += BLOCK_SIZE) {
    const start = at;
    while (!isEmpty(at)) at += BLOCK_SIZE;
    if (at > start) yield* [start, image.subarray(start, at)];
  }
}

async function contentsOf(module, image, pack) {
  const { capMemory, fit } = await load("module.ts");
  const { writeFields } = await load("frames.ts");
  if (!image) return name === "esbuild" ? capMemory(module, COMPILER_PAGES) : module;
  return writeFields(fit(module).bytes, writeFields(image.length, ...stretchesOf(image)), pack);
}

mkdirSync(folder, { recursive: true });
if (name === "scripts") {
  writeScripts();
  addToPackage(inputs[0]);
} else {
  const contents = await contentsOf(...inputs.map((path) => readFileSync(path)));
  writeFileSync(join(folder, `${name}.bin`), gzipSync(contents));
}
