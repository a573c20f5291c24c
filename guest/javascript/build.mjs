// Bundles a runner into one file, or makes the tables that the one for QuickJS reads.
// Usage: node build.mjs OUTPUT [--deno | --tables ZONEINFO]
import { readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

// The user's script shares the global scope, and may declare its own Map or JSON. So the runner keeps its own.
const KEPT = `globalThis, Array, ArrayBuffer, BigInt, Boolean, DataView, Date, Error, Function, Iterator,
  JSON, Map, Math, Number, Object, Promise, RangeError, Reflect, RegExp, Set, String, Symbol, SyntaxError, TypeError,
  Uint8Array, WeakMap, WeakSet, isFinite, isNaN, parseFloat, parseInt, queueMicrotask`;
const KEPT_ON_DENO = `AbortController, Atomics, Deno, DOMException, performance, process, setImmediate, setInterval,
  setTimeout, clearTimeout, Uint32Array`;
const SHARED = ["Buffer", "console", "process", "TextDecoder", "TextEncoder", "URL"];

// Node's inspect() needs the engine's help to see into promises and iterators; its port has stubs for that.
const ENGINE_HELP = [
  [
    "getPromiseDetails:()=>[g,void 0]",
    "getPromiseDetails:t=>[[g,0,h][givenHost.promiseState(t)],givenHost.promiseResult(t)]",
  ],
  ["previewEntries:t=>[[],!1]", "previewEntries:(t,isIterator)=>isIterator?givenHost.previewIterator(t):[]"],
  // Node 20 shows a buffer's byteLength without brackets.
  ['${t.stylize(`[${r}]`,"string")}: ${i}', '${t.showHidden?t.stylize(`[${r}]`,"string"):r}: ${i}'],
];

async function giveEngineHelp({ path }) {
  let contents = await readFile(path, "utf8");
  for (const [stub, real] of ENGINE_HELP) {
    if (!contents.includes(stub)) throw new Error(`${path} no longer has ${stub}`);
    contents = contents.replace(stub, real);
  }
  return { contents };
}

async function bundle(folder, options) {
  const { outputFiles } = await build({
    absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
    bundle: true,
    write: false,
    format: "iife",
    target: "es2024",
    entryPoints: [`${folder}/main.ts`],
    ...options,
  });
  return outputFiles[0].text;
}

/** One expression: a function that takes the host's functions and returns its own. */
async function forQuickJs() {
  const text = await bundle("src", {
    globalName: "runner",
    define: { global: "globalThis", ...Object.fromEntries(SHARED.map((name) => [name, `shared.${name}`])) },
    plugins: [
      {
        name: "engine help",
        setup: (plugin) => plugin.onLoad({ filter: /node-inspect-extracted.dist.inspect\.js$/ }, giveEngineHelp),
      },
    ],
  });
  return `(function (givenHost, { ${KEPT}, DOMException } = this) {\nconst shared = {};\n${text}return runner;\n})\n`;
}

/** acorn is over half of Deno's bundle, and most scripts do not need it. So it is a string until its first call. */
async function deferAcorn({ path }) {
  const text = await bundle("deno", { entryPoints: [path], globalName: "acorn", minifyWhitespace: true });
  const source = `"use strict";\n(function ({ ${KEPT} }) {\n${text}return acorn;\n})`;
  const contents = `const { runInThisContext } = process.getBuiltinModule("vm");
    let acorn;
    export const parse = (...values) =>
      (acorn ??= runInThisContext(${JSON.stringify(source)}, "cloche:acorn")({ ${KEPT} })).parse(...values);`;
  return { contents };
}

async function forDeno() {
  const text = await bundle("deno", {
    tsconfig: "deno/tsconfig.json",
    minifyWhitespace: true,
    plugins: [{ name: "defer acorn", setup: (plugin) => plugin.onLoad({ filter: /dist.acorn\.mjs$/ }, deferAcorn) }],
  });
  return `(function (scope) {\n"use strict";\nconst { ${KEPT}, ${KEPT_ON_DENO} } = scope;\n${text}})(globalThis);\n`;
}

async function makeTables(output, zoneFolder) {
  const text = await bundle("tables", { format: "esm", platform: "node", target: "node18" });
  const { writeTables } = await import(`data:text/javascript,${encodeURIComponent(text)}`);
  writeTables(output, zoneFolder);
}

const [output, kind, zoneFolder] = process.argv.slice(2);
if (kind === "--tables") await makeTables(output, zoneFolder);
else await writeFile(output, await (kind === "--deno" ? forDeno() : forQuickJs()));
