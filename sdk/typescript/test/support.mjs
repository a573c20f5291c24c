// The tests drive the built package, as a user would.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

export const PACKAGE = fileURLToPath(new URL("../../../build/sdk/typescript", import.meta.url));
export const { Client, describeTools, run, RunError, Sandbox } = createRequire(import.meta.url)(PACKAGE);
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

export async function opened(test, options) {
  const box = await Sandbox.open(options);
  test.after(() => box.close());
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
