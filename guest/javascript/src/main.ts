/** Sets up the globals and the built-in modules. It runs once, before the snapshot is taken. */
import "./web/encoding";
import "./node/process";
import "./node/util";

import { cloche } from "./api";
import { rewriteModule } from "./cell";
import { markAbsent, markMissing, surface } from "./gaps";
import { host } from "./host";
import { parseDate } from "./intl/date_parser";
import { defineMethods, installIntl } from "./intl/install";
import { addZoneName } from "./intl/zones";
import { onRejection, timers } from "./loop";
import { createRequire, mainModule, moduleHooks } from "./modules";
import { assert } from "./node/assert";
import { Buffer } from "./node/buffer";
import { installBuiltIns } from "./node/builtins";
import { console, streams } from "./node/console";
import { webCrypto } from "./node/crypto";
import { hypot, toString } from "./node/like_v8";
import { performance, process } from "./node/process";
import { installStacks } from "./node/stack";
import { wordError } from "./node/wording";
import { structuredClone } from "./web/clone";
import { TextDecoder, TextEncoder } from "./web/encoding";
import { AbortController, AbortSignal, CustomEvent, Event, EventTarget } from "./web/events";
import { fetch, Request, Response } from "./web/fetch";
import { Headers } from "./web/headers";
import { url } from "./web/url";

export { serve, serveInterrupted, serveTask } from "./runner";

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
  CustomEvent,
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

function markMissingGlobals(): void {
  const present = new Map(Object.entries({ ...globals, Error, RegExp }));
  for (const [name, owner] of present as Map<string, { prototype: object }>) {
    if (name in surface.members) markMissing(owner, name);
    if (`${name}.prototype` in surface.members) markMissing(owner.prototype, `${name}.prototype`);
  }
  markMissing(globalThis, "globalThis", "");
  for (const name of ["Deno", "Worker"]) markAbsent(globalThis, name, name, false);
}

for (const [name, value] of Object.entries(globals)) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  // The bundler numbers a class whose name a library has too.
  if (/^[A-Z]/.test(name)) Object.defineProperty(value, "name", { value: name });
}
shared.console = console;
for (const stream of [process.stdout, process.stderr])
  streams[stream.fd] = { stream, write: Reflect.get(stream, "write") };
defineMethods(Math, { hypot });
defineMethods(Function.prototype, { toString });
installBuiltIns();
installStacks();
installIntl();
markMissingGlobals();
// acorn compiles its tables of words when it first needs them.
rewriteModule("import a from 'a'; export let b = /c/u;");
host.setHooks({ ...moduleHooks, addZoneName, onRejection, parseDate, wordError });
