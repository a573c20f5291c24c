/** Sets up the globals and the built-in modules. It runs once, before the snapshot is taken. */
import "./web/encoding";
import "./node/process";
import "./node/util";

import assert from "assert/";
import { isDeepStrictEqual } from "assert/build/internal/util/comparisons.js";
import * as buffer from "buffer/";
import EventEmitter from "events";
import path from "path-browserify";

import { cloche } from "./api";
import { rewriteModule } from "./cell";
import { host } from "./host";
import { onRejection, timers } from "./loop";
import { builtIns, createRequire, mainModule, moduleHooks } from "./modules";
import { Buffer } from "./node/buffer";
import { console } from "./node/console";
import { nodeCrypto, webCrypto } from "./node/crypto";
import { fs, promises } from "./node/fs";
import { performance, process } from "./node/process";
import { readline } from "./node/readline";
import { util } from "./node/util";
import { installStacks } from "./node/stack";
import { check } from "./schema";
import { capsuleTask } from "./tasks";
import { structuredClone } from "./web/clone";
import { installCollation } from "./web/collation";
import { TextDecoder, TextEncoder } from "./web/encoding";
import { AbortController, AbortSignal, Event, EventTarget } from "./web/events";
import { fetch, Request, Response } from "./web/fetch";
import { Headers } from "./web/headers";
import { installNumberFormat } from "./web/numbers";
import { url } from "./web/url";

export { serve, serveInterrupted, serveTask } from "./runner";

const timerPromises = {
  setTimeout: (delay?: number, value?: unknown) => new Promise((done) => timers.setTimeout(done, delay, value)),
  setImmediate: (value?: unknown) => new Promise((done) => timers.setImmediate(done, value)),
};
Object.assign(timers.setTimeout, { [util.promisify.custom]: timerPromises.setTimeout });

shared.console = console;
util.isDeepStrictEqual = isDeepStrictEqual;

const os = { EOL: "\n", tmpdir: () => "/tmp", homedir: () => "/sandbox", platform: () => process.platform };

const modules = {
  cloche,
  "cloche:schema": { check },
  "@capsule-run/sdk": { task: capsuleTask, fs, fsPromises: promises, os, process, isWasmMode: () => true },
  assert,
  "assert/strict": assert.strict,
  buffer: { ...buffer, Buffer },
  console,
  crypto: nodeCrypto,
  events: EventEmitter,
  fs,
  "fs/promises": promises,
  module: { createRequire },
  os,
  path,
  "path/posix": path,
  perf_hooks: { performance },
  process,
  readline,
  "readline/promises": readline,
  timers,
  "timers/promises": timerPromises,
  url,
  util,
};
const modulesByName = new Map<string, object>(Object.entries(modules));
builtIns.find = (specifier) => modulesByName.get(specifier.replace(/^node:/, ""));

const globals = {
  ...timers,
  AbortController,
  AbortSignal,
  assert,
  Buffer,
  call_tool: cloche.callTool,
  callTool: cloche.callTool,
  cloche,
  console,
  crypto: webCrypto,
  Event,
  EventTarget,
  exports: mainModule.exports,
  fetch,
  global: globalThis,
  Headers,
  Request,
  Response,
  module: mainModule,
  performance,
  process,
  require: createRequire(mainModule.filename),
  self: globalThis,
  structuredClone,
  TextDecoder,
  TextEncoder,
  URL: url.URL,
  URLSearchParams: url.URLSearchParams,
  __dirname: "/sandbox",
  __filename: mainModule.filename,
};
for (const [name, value] of Object.entries(globals)) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}

installStacks();
installCollation();
installNumberFormat();
// acorn compiles its tables of words when it first needs them.
rewriteModule("import a from 'a'; export let b = /c/u;");
host.setHooks({ ...moduleHooks, onRejection });
