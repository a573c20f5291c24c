// The tests drive the built package, as a user would.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

export const PACKAGE = fileURLToPath(new URL("../../../build/sdk/typescript", import.meta.url));
export const { attach, Client, describeTools, run, RunError, Sandbox } = createRequire(import.meta.url)(PACKAGE);
export const ENGINES = ["wasm", "process"];
export const SPIN = "print('ready', flush=True)\nwhile True: pass";

export const result = async (code, options) => (await run(code, options)).check().result;

export async function refused(answer, pattern) {
  const { error } = await answer;
  assert.equal(error?.errorType, "invalid_request");
  assert.match(`${error.message}\n${error.hint}`, pattern);
}

export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

/** A tool that answers once it has been called `count` times. */
export function meeting(count) {
  const { open, opened } = gate();
  return () => {
    if (--count === 0) open(true);
    return opened;
  };
}

export async function opened(t, options, kind = Sandbox) {
  const box = await kind.open(options);
  t.after(() => box.close());
  return box;
}

export function node(words, options = {}) {
  return new Promise((resolve) => {
    execFile(process.execPath, words, { timeout: 60_000, killSignal: "SIGKILL", ...options }, (error, stdout, stderr) =>
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });
}

/** Runs `body` as a program of its own, with the package as `cloche`, and gives what it printed. */
export async function program(body, { env, from = PACKAGE, flags = [] } = {}) {
  const text = `const cloche = require(${JSON.stringify(from)}); (async () => {${body}})()`;
  const { status, stdout, stderr } = await node([...flags, "-e", text], { env: { ...process.env, ...env } });
  assert.deepEqual({ status, stderr }, { status: 0, stderr: "" });
  return stdout.trim();
}

/** Defines a test twice: it is given a function that opens an embedded sandbox, and then one on a supervisor. */
export function testBoth(name, body) {
  for (const where of ["embedded", "on a supervisor"]) {
    test(`${name}, ${where}`, async (t) => {
      const kind = where === "embedded" ? Sandbox : new Client().Sandbox;
      const open = (options) => opened(t, { engine: "process", ...options }, kind);
      await body(open, where === "embedded" ? "cloche.Sandbox" : "new cloche.Client().Sandbox", t);
    });
  }
}

export const fails = (promise, code) => assert.rejects(promise, { name: "RunError", code });

/** Reads a process until its output, which this gives, matches. */
export async function readUntil(child, pattern) {
  let text = "";
  while (!pattern.test(text)) {
    const bytes = await child.read({ timeout: "30s" });
    assert.ok(bytes.length, `it ended after ${text}`);
    text += bytes;
  }
  return text;
}
