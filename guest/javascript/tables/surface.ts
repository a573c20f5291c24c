/** What Node's globals and modules hold, so that the guest can tell what it lacks from what does not exist. */
import { builtinModules, createRequire } from "node:module";
import { PassThrough } from "node:stream";

import type { Surface } from "../src/table_types";

const require = createRequire("/");

const MODULES = `assert buffer console crypto events fs fs/promises module os path perf_hooks readline
  readline/promises timers timers/promises url util`.split(/\s+/);
const CLASSES = `AbortSignal Buffer Error Event EventTarget Headers ReadableStream RegExp Request Response
  URL URLSearchParams`.split(/\s+/);
/** These can be had only with the prefix, and some Nodes leave them out of their list. */
const PREFIXED = ["node:sea", "node:sqlite", "node:test", "node:test/reporters"];

/** Its own members and those that it inherits. A getter is not called. */
function membersOf(object: object): Record<string, string> {
  const members: Record<string, string> = {};
  const roots: unknown[] = [null, Object.prototype, Function.prototype];
  for (let at = object; !roots.includes(at); at = Object.getPrototypeOf(at) as object) {
    for (const [name, property] of Object.entries(Object.getOwnPropertyDescriptors(at))) {
      const type = !("value" in property) ? "getter" : property.value === null ? "null" : typeof property.value;
      if (
        !/^_|^(constructor|prototype|arguments|caller)$/.test(name) &&
        type !== "undefined" &&
        !Object.hasOwn(members, name)
      )
        members[name] = type;
    }
  }
  return members;
}

function samples(): Record<string, object> {
  const crypto = require("crypto") as typeof import("node:crypto");
  const fs = require("fs") as typeof import("node:fs");
  const lines = (require("readline") as typeof import("node:readline")).createInterface(new PassThrough());
  lines.close();
  return {
    globalThis,
    Intl,
    process,
    performance,
    subtle: crypto.webcrypto.subtle,
    "util.types": (require("util") as typeof import("node:util")).types,
    "fs.constants": fs.constants,
    Hash: crypto.createHash("md5"),
    Stats: fs.statSync("/"),
    Interface: lines,
    Readable: fs.ReadStream.prototype,
    Writable: fs.WriteStream.prototype,
  };
}

export function surface(): Surface {
  const objects = samples();
  for (const name of MODULES) objects[`node:${name}`] = require(name) as object;
  for (const name of CLASSES) {
    const type = Reflect.get(globalThis, name) as { prototype: object };
    Object.assign(objects, { [name]: type, [`${name}.prototype`]: type.prototype });
  }
  for (const name of [
    "Collator",
    "DateTimeFormat",
    "ListFormat",
    "NumberFormat",
    "PluralRules",
    "RelativeTimeFormat",
  ] as const)
    Object.assign(objects, {
      [`Intl.${name}`]: Intl[name],
      [`Intl.${name}.prototype`]: Intl[name].prototype as object,
    });
  const members = Object.fromEntries(Object.entries(objects).map(([name, object]) => [name, membersOf(object)]));
  return { modules: [...builtinModules, ...PREFIXED], members };
}
