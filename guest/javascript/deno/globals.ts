/** The globals and built-in modules that the code gets besides Deno's own, or in their place. */
import type { WorkerOptions } from "node:worker_threads";

import { cloche } from "../src/api";
import { builtIns, createRequire, mainModule } from "../src/modules";
import { console } from "../src/node/console";
import { capsuleTask } from "../src/tasks";
import { disk } from "./disk";
import { fetch } from "./fetch";
import { host } from "./host";
import { mendFiles } from "./like_node";
import { noticeNodeCrypto } from "./random";

const node = process.getBuiltinModule.bind(process);

/** The main file, which is not on the disk. */
export const mainFile = { source: "", isModule: false };

/** Lets a program start itself as a worker, as is usual in Node. Deno would take a file for a module. */
function workerThreads(): object {
  const threads = node("worker_threads");
  class Worker extends threads.Worker {
    constructor(file: string | URL, options: WorkerOptions = {}) {
      const path = String(file).replace(/^file:\/\//, "");
      const isMain = path === mainModule.filename && !disk.isFile(path);
      if (isMain && mainFile.isModule) node("fs").writeFileSync(path, mainFile.source);
      if (isMain && !mainFile.isModule) super(mainFile.source, { ...options, eval: true });
      else super(file, options);
    }
  }
  return { ...threads, Worker };
}

const makers: Record<string, (() => object) | undefined> = {
  cloche: () => cloche,
  "@capsule-run/sdk": () => ({
    task: capsuleTask,
    fs: node("fs"),
    fsPromises: node("fs/promises"),
    os: node("os"),
    process,
    isWasmMode: () => true,
  }),
  console: () => Object.assign(console, { Console: node("console").Console }),
  crypto() {
    noticeNodeCrypto(node("crypto"));
    return node("crypto");
  },
  module: () => ({ ...node("module"), createRequire }),
  worker_threads: workerThreads,
};
const made = new Map<string, object | undefined>();

function findBuiltIn(specifier: string): object | undefined {
  const name = specifier.replace(/^node:/, "");
  if (name === "fs" || name === "fs/promises") mendFiles();
  if (!Object.hasOwn(makers, name)) return /^[./]/.test(name) ? undefined : node(specifier);
  if (!made.has(name)) made.set(name, makers[name]?.());
  return made.get(name);
}

function define(name: string, value: unknown): void {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}

/** A script's `var` must be able to take the name. */
function defineLazily(name: string, get: () => unknown): void {
  Object.defineProperty(globalThis, name, { get, set: (value) => define(name, value), configurable: true });
}

/** A sandbox's folder is not always the one that its template started in. */
export function followFolder(): void {
  host.root = Deno.cwd();
  mainModule.filename = `${host.root}/main.js`;
  define("require", createRequire(mainModule.filename));
  define("__dirname", host.root);
  define("__filename", mainModule.filename);
}

export function installGlobals(): void {
  builtIns.find = findBuiltIn;
  const globals = {
    call_tool: cloche.callTool,
    callTool: cloche.callTool,
    cloche,
    console: Object.setPrototypeOf(console, globalThis.console) as unknown,
    exports: mainModule.exports,
    fetch,
    module: mainModule,
  };
  for (const [name, value] of Object.entries(globals)) define(name, value);
  followFolder();
  defineLazily("assert", () => node("assert"));
  for (const name of ["caches", "closed", "crypto", "localStorage", "navigator", "self", "sessionStorage"]) {
    const property = Object.getOwnPropertyDescriptor(globalThis, name);
    if (property?.get) defineLazily(name, () => property.get?.call(globalThis) as unknown);
  }
}
