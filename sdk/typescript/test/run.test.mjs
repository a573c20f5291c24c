import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { getEventListeners } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { ENGINES, gate, meeting, opened, refused, result, run, RunError, SPIN } from "./support.mjs";

for (const engine of ENGINES) {
  test(`an envelope is in camelCase, and a value is not, on ${engine}`, async () => {
    const r = await run("print('a'); {'snake_case': 42}", { engine, id: "mine" });
    assert.deepEqual([r.success, r.result, r.stdout, r.error, r.id], [true, { snake_case: 42 }, "a\n", null, "mine"]);
    assert.deepEqual([r.execution.engine, r.execution.exitCode, r.execution.limits.maxOutput], [engine, 0, "exact"]);
    assert.equal(r.check(), r);
  });

  test(`a signal cancels a run on ${engine}`, async () => {
    const controller = new AbortController();
    const r = await run(SPIN, { engine, signal: controller.signal, onStdout: () => controller.abort() });
    assert.equal(r.error.errorType, "cancelled");
    assert.match(r.stdout, /^ready/);
  });

  test(`output is streamed whole and in order on ${engine}`, async () => {
    const heard = ["", ""];
    const code = "import sys\nfor i in range(300): print(i, 'é☃' * 500, flush=True)\nprint('end', file=sys.stderr)";
    const onStdout = (text) => sleep(1).then(() => (heard[0] += text));
    const r = await run(code, { engine, onStdout, onStderr: (text) => (heard[1] += text) });
    assert.deepEqual(heard, [r.check().stdout, "end\n"]);
  });
}

test("a failure is returned, and check() throws it", async () => {
  const r = await run("x = 1\nraise ValueError('\\x1b[2J')");
  assert.deepEqual([r.success, r.error.errorType, r.error.line], [false, "task_error", 2]);
  assert.throws(() => r.check(), RunError);
  assert.throws(() => r.check(), {
    envelope: r,
    code: "task_error",
    message: "task_error: ValueError: \\x1b[2J (line 2)",
  });
});

test("the SDK's own refusals have the library's fields", async () => {
  const [ours, theirs] = [await run("1", { nonsense: 1, id: 7 }), await run("1", { ram: "much", id: 7 })];
  const shape = (r) => [r.id, ...[r, r.error, r.execution].map(Object.keys)];
  assert.deepEqual(shape(ours), shape(theirs));
});

test("every field of the library is an option", async (t) => {
  const source = readFileSync(new URL("../../../src/model/request/fields.c", import.meta.url), "utf8");
  const fields = [...source.matchAll(/^ {4}\{"(\w+)", /gm)].map(([, name]) => name);
  const optionsOf = (names) =>
    Object.fromEntries(names.map((name) => [name.replace(/_./g, (x) => x[1].toUpperCase()), null]));
  const [ofSandbox, ofExec] = [
    ["idle_timeout", "background", "persist", "total_cpu", "ports"],
    ["cwd", "pty", "columns", "rows"],
  ];
  const others = ["default_python", "command", ...ofSandbox, ...ofExec];
  assert.ok(fields.length > 35);
  assert.equal(await result("1", optionsOf(fields.filter((name) => !others.includes(name)))), 1);
  const box = await opened(t, { ...optionsOf(ofSandbox), engine: "process" });
  (await box.exec("true", optionsOf(ofExec))).check();
});

test("a wrong option is refused", async () => {
  await refused(run("1", { timout: 5 }), /"timout".*"timeout"/);
  await refused(run("1", { max_output: undefined }), /"maxOutput"/);
  await refused(run("1", { onStdOut() {} }), /"onStdout"/);
  await refused(run("1", { lang: "js" }), /"language"/);
  await refused(run("1", "javascript"), /must be an object/);
  await refused(run("1", new Map([["timeout", 1]])), /must be an object/);
  await refused(run("1", { signal: new AbortController() }), /AbortSignal/);
  await refused(run("1", { onStdout: true }), /function/);
  await refused(run("1", { policy: "a\0b" }), /path/);
  await refused(run("1", { policy: "missing.toml" }), /missing\.toml/);
  await refused(run("1", { envVariables: { A: 1 } }), /string/);
  await refused(run("1", { code: "2" }), /twice/);
  await refused(run(), /neither code nor file/);
  for (const timeout of [0, -1, NaN, Infinity, "5", true]) await refused(run("1", { timeout }), /timeout must be/);
});

test("a duration is milliseconds or text", async () => {
  for (const timeout of [50, 50.0000001, "0.05s"]) assert.match((await run(SPIN, { timeout })).error.message, /50 ms/);
});

test("files, folders, variables and a policy", async () => {
  mkdirSync("data", { recursive: true });
  writeFileSync("data/a.js", "6 * 7");
  writeFileSync("policy.toml", 'env_variables = ["FROM=policy"]');
  assert.equal(await result({ file: pathToFileURL("data/a.js") }), 42);
  assert.equal(await result(undefined, { file: "data/a.js" }), 42);
  assert.equal(
    await result("open('/d/a.js').read()", { allowedFiles: [{ path: pathToFileURL("data"), guest: "/d" }] }),
    "6 * 7",
  );
  assert.equal(await result("import os; os.environ['FROM']", { policy: "policy.toml" }), "policy");
  const envVariables = { A: "b=c", UNSET: undefined };
  assert.deepEqual(await result("import os; os.getenv('A'), os.getenv('UNSET')", { envVariables }), ["b=c", null]);
  const files = { $cloche: "text", ["__proto__"]: Uint8Array.of(255) };
  const copy =
    "import os, shutil; os.makedirs('output', exist_ok=True)\nfor f in '$cloche', '__proto__': shutil.copyfile(f, 'output/' + f)";
  assert.deepEqual((await run(copy, { files })).check().files, files);
  const saved = await run("open('a', 'w').write('1'); open('big', 'w').truncate(17 << 20)");
  assert.deepEqual([saved.files, saved.filesOmitted], [{ a: "1" }, [{ name: "big", size: 17 << 20 }]]);
});

test("a signal that has been aborted lets nothing run", async () => {
  const r = await run("call_tool('t')", { signal: AbortSignal.abort(), tools: { t: assert.fail }, id: 3 });
  assert.deepEqual([r.error.errorType, r.execution.ended, r.id], ["cancelled", null, 3]);
});

test("one signal ends many runs, begun or not, and keeps no listener", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  await run("1", { signal });
  assert.equal(getEventListeners(signal, "abort").length, 0);
  const runs = Array.from({ length: 40 }, () => run("import time; time.sleep(20)", { signal }));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  controller.abort();
  for (const r of await Promise.all(runs)) assert.equal(r.error.errorType, "cancelled");
  assert.equal(await result("1"), 1);
});

test("a listener that throws ends the run, which rejects", async () => {
  await assert.rejects(run(SPIN, { onStdout: () => assert.fail("deaf") }), /deaf/);
  await assert.rejects(run("print(1)", { onStdout: () => sleep(20).then(() => assert.fail("late")) }), /late/);
});

test("code cannot print far ahead of its listener, and can be cancelled meanwhile", async () => {
  const controller = new AbortController();
  const stuck = gate();
  const onStdout = () => (stuck.open(), gate().opened);
  const running = run("while True: print('x' * 9999)", { signal: controller.signal, onStdout });
  await stuck.opened;
  await sleep(500);
  controller.abort();
  const r = await running;
  assert.equal(r.error.errorType, "cancelled");
  assert.ok((r.truncated?.stdout ?? r.stdout.length) < 8e6);
});

test("many runs are in progress at once, and leave libuv's threads free", async () => {
  const meet = meeting(40);
  const tools = {
    meet: () =>
      meet()
        .then(() => readFile(new URL(import.meta.url)))
        .then(() => true),
  };
  const runs = Array.from({ length: 40 }, () => result("callTool('meet')", { language: "js", tools }));
  assert.deepEqual(await Promise.all(runs), Array(40).fill(true));
});

test("each run of a burst gets its own answer", async () => {
  const inputs = Array.from({ length: 1000 }, (_, index) => index);
  assert.deepEqual(await Promise.all(inputs.map((input) => result("cloche.input", { language: "js", input }))), inputs);
});

test("callbacks see their caller's context", async () => {
  const storage = new AsyncLocalStorage();
  const ask = (name) =>
    storage.run(name, () => result("call_tool('who')", { tools: { who: () => storage.getStore() } }));
  assert.deepEqual(await Promise.all([ask("a"), ask("b")]), ["a", "b"]);
});

test("tests and their verdicts are in camelCase", async () => {
  const tests = [
    { args: [{ a_b: 1n << 70n }], expectResult: { a_b: 1n << 70n }, expectStdout: "" },
    { id: "none", args: [1], expectResult: undefined },
  ];
  const r = await run("def f(x): return x", { entry: "f", tests });
  assert.deepEqual(
    r.tests.map(({ id, reason, cpuMs }) => [id, reason, typeof cpuMs]),
    [
      [0, null, "number"],
      ["none", "wrong_result", "number"],
    ],
  );
  assert.match((await run("1", { tests: [{ expect_stdout: "" }] })).error.message, /the nearest is "expectStdout"/);
});
