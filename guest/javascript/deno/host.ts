/** What the shared source needs, made of Deno's parts. */
import { Frame } from "../src/channel";
import type { Engine, Program } from "../src/engine";
import { compile, type Compiled } from "./compiler";
import { bytesOf, joinFields, textOf } from "./frames";
import { line } from "./line";
import { noticeSource } from "./record";
import { Origin } from "./stack";
import { core, writeAll, writeText } from "./system";

const inside = (program: Program): Compiled => program as unknown as Compiled;

function isHandle(value: object): boolean {
  const has = (name: string): boolean => typeof (value as Record<string, unknown>)[name] === "function";
  return value === process || has("unref") || (has("emit") && (has("pipe") || has("question")));
}

export const host: Engine & { root: string } = {
  root: Deno.cwd(),
  compile: (source, name, form, entry) => compile(noticeSource(source), name, form, entry) as unknown as Program,
  run: (program) => inside(program).run(),
  metaOf: (program) => inside(program).meta,
  exportsOf: (program) => inside(program).module?.namespace as Record<string, unknown>,
  promiseState: (promise) => core.getPromiseDetails(promise)[0],
  promiseResult: (promise) => core.getPromiseDetails(promise)[1],
  markHandled: (promise) => void (promise as Promise<unknown>).catch(() => undefined),
  caller: () => [new Origin(), 0],
  place(origin) {
    const place = (origin as Origin).stack;
    // It is not, if the code has set its own Error.prepareStackTrace.
    return Array.isArray(place) && typeof place[0] === "string" ? place : undefined;
  },
  isHandle,
  isPlainJson: (text) => !/\d{16}|\$cloche|\\ud/.test(text),
  encodeUtf8: (text) => core.encode(text),
  decodeUtf8: textOf,

  receive: (textCount) => line.current.receive().map((field, index) => (index < textCount ? textOf(field) : field)),
  send: (type, payload) => line.current.send(type, bytesOf(payload)),
  sendPair(type: Frame, first, second) {
    if (type === Frame.Call) line.current.call(bytesOf(first), bytesOf(second));
    else line.current.send(type, joinFields([bytesOf(first), bytesOf(second)]));
  },
  exportState() {
    line.current.exportState();
    return 0;
  },
  now: () => performance.now(),
  write: (fd, data) => (typeof data === "string" ? writeText(fd, data) : writeAll(fd, data)),
};
