// Bundles the runner into one expression: a function that takes the host's functions and returns its own.
// Usage: node build.mjs OUTPUT
import { readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

// The user's script shares the global scope, and may declare its own Map or JSON. So the runner keeps its own.
const KEPT = `globalThis, Array, ArrayBuffer, BigInt, Boolean, DataView, Date, DOMException, Error, Function, Iterator,
  JSON, Map, Math, Number, Object, Promise, RangeError, Reflect, RegExp, Set, String, Symbol, SyntaxError, TypeError,
  Uint8Array, WeakMap, WeakSet, isFinite, isNaN, parseFloat, parseInt, queueMicrotask`;
const SHARED = ["Buffer", "console", "process", "TextDecoder", "TextEncoder", "URL"];

// Node's inspect() needs the engine's help to see into promises and iterators; its port has stubs for that.
const ENGINE_HELP = [
  [
    "getPromiseDetails:()=>[g,void 0]",
    "getPromiseDetails:t=>[[g,0,h][givenHost.promiseState(t)],givenHost.promiseResult(t)]",
  ],
  ["previewEntries:t=>[[],!1]", "previewEntries:(t,isIterator)=>isIterator?givenHost.previewIterator(t):[]"],
];

async function giveEngineHelp({ path }) {
  let contents = await readFile(path, "utf8");
  for (const [stub, real] of ENGINE_HELP) {
    if (!contents.includes(stub)) throw new Error(`${path} no longer has ${stub}`);
    contents = contents.replace(stub, real);
  }
  return { contents };
}

const { outputFiles } = await build({
  entryPoints: [fileURLToPath(new URL("src/main.ts", import.meta.url))],
  bundle: true,
  write: false,
  format: "iife",
  globalName: "runner",
  target: "es2024",
  define: { global: "globalThis", ...Object.fromEntries(SHARED.map((name) => [name, `shared.${name}`])) },
  plugins: [
    {
      name: "engine help",
      setup: (plugin) => plugin.onLoad({ filter: /node-inspect-extracted.dist.inspect\.js$/ }, giveEngineHelp),
    },
  ],
});
const opening = `(function (givenHost, { ${KEPT} } = this) {\nconst shared = {};\n`;
await writeFile(process.argv[2], `${opening}${outputFiles[0].text}return runner;\n})\n`);
