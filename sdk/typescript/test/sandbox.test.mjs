import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { clearTimeout, setTimeout } from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";

import { ENGINES, gate, opened, refused, run, RunError, Sandbox, SPIN } from "./support.mjs";

const value = async (box, code) => (await box.run(code)).check().result;

for (const engine of ENGINES) {
  test(`calls keep their state and their order on ${engine}`, async (t) => {
    const box = await opened(t, { engine });
    const numbers = Array.from({ length: 30 }, (_, index) => index);
    const calls = [box.run("seen = []"), ...numbers.map((n) => box.run(`seen.append(${n})`)), box.writeFile("a", "b")];
    const last = box.run("seen, open('a').read()");
    await Promise.all([...calls, box.close(), box.close()]);
    assert.deepEqual((await last).result, [numbers, "b"]);
    assert.equal((await box.run("1")).error.errorType, "sandbox_gone");
    await assert.rejects(box.listFiles(), { code: "sandbox_gone" });
  });

  test(`files on ${engine}`, async (t) => {
    const box = await opened(t, { engine });
    const large = randomBytes(100 * 2 ** 20);
    await box.writeFile("in/large", large);
    assert.ok(large.equals(await box.readFile("in/large")));
    await box.writeFile("in/large", large.subarray(5, 9));
    await box.writeFile("text", "é");
    await box.writeFile("empty", new ArrayBuffer(0));
    assert.deepEqual(await box.readFile("in/large"), large.subarray(5, 9));
    assert.deepEqual([await box.readFile("text", "utf8"), (await box.readFile("empty")).length], ["é", 0]);
    const [entry, ...others] = await box.listFiles("in");
    assert.deepEqual([entry.name, entry.type, entry.size, others], ["large", "file", 4, []]);
    await assert.rejects(box.readFile("missing"), { name: "RunError", code: "ENOENT" });
    await assert.rejects(box.readFile("text\0.png"), { code: "invalid_request" });
    await assert.rejects(box.writeFile("a", 5), /text or bytes/);
    await assert.rejects(box.readFile("text", { encodng: "utf8" }), /encodng/);
  });

  test(`snapshots and copies on ${engine}`, async (t) => {
    const box = await opened(t, { engine, tools: { one: () => 1 } });
    await value(box, "x = 1");
    const [saved, twin] = await Promise.all([box.snapshot(), box.fork(), box.run("x = 2")]);
    t.after(() => twin.close());
    assert.notEqual(twin.id, box.id);
    assert.deepEqual([await value(box, "x"), await value(twin, "x")], [2, 1]);
    await Promise.all([box.restore(saved), saved.close()]);
    assert.equal(await value(box, "x"), 1);
    await assert.rejects(box.restore(saved), /closed/);
    await assert.rejects(box.restore({}), /snapshot\(\)/);
    await box.close();
    assert.equal(await value(twin, "x + call_tool('one')"), 2);
  });

  test(`a signal ends one call and keeps the sandbox on ${engine}`, async (t) => {
    const box = await opened(t, { engine });
    const [first, second, spinning] = [new AbortController(), new AbortController(), gate()];
    const running = box.run(`x = 1\n${SPIN}`, { signal: first.signal, onStdout: spinning.open });
    const queued = box.run("x = 2", { signal: second.signal });
    const after = box.run("x");
    await spinning.opened;
    second.abort();
    assert.equal((await queued).error.errorType, "cancelled");
    first.abort();
    assert.deepEqual([(await running).error.errorType, (await running).execution.state], ["cancelled", "kept"]);
    assert.equal((await after).result, 1);
  });
}

test("exec", async (t) => {
  const box = await opened(t, { engine: "process" });
  assert.equal((await box.exec(["cat"], { stdin: Buffer.from("in") })).stdout, "in");
  const r = await box.exec("echo $A $PWD; exit 3", { env: { A: "b" }, cwd: "/tmp" });
  assert.deepEqual([r.stdout, r.execution.exitCode], ["b /tmp\n", 3]);
  assert.equal((await box.exec("sleep 20", { timeout: 100 })).error.errorType, "timeout");
  await refused(box.exec("ls", ["-l"]), /must be an object/);
});

test("what cannot be opened throws", async (t) => {
  await assert.rejects(Sandbox.open({ ram: "much" }), RunError);
  await assert.rejects(Sandbox.open({ idleTimeot: 5 }), /"idleTimeout"/);
  await assert.rejects(Sandbox.open({ policy: "missing.toml" }), /missing\.toml/);
  await assert.rejects(Sandbox.open({ signal: AbortSignal.abort() }), { code: "cancelled" });
  await refused((await opened(t, { engine: "wasm" })).run("1", { tools: {} }), /Sandbox\.open/);
});

test("new Sandbox() can be used at once", async () => {
  const [box, bad] = [new Sandbox({ language: "js" }), new Sandbox({ ram: "much" })];
  assert.throws(() => box.id, /not open/);
  assert.equal(await value(box, "1 + 1"), 2);
  await assert.rejects(bad.run("1"), /ram must be/);
  await Promise.all([box[Symbol.asyncDispose](), bad.close()]);
  assert.equal((await box.run("1")).error.errorType, "sandbox_gone");
});

test("an idle sandbox expires", async (t) => {
  const box = await opened(t, { engine: "wasm", idleTimeout: 50 });
  await sleep(1000);
  assert.equal((await box.run("1")).error.errorType, "sandbox_gone");
});

test("a tool cannot use the sandbox that waits for it, but the program can meanwhile", async (t) => {
  const [entered, release] = [gate(), gate()];
  const other = await opened(t, { engine: "wasm", tools: { back: () => box.run("1") } });
  const tools = {
    again: () => sleep(1).then(() => box.run("1")),
    around: () => value(other, "call_tool('back')"),
    wait: () => (entered.open(), release.opened),
  };
  const box = await opened(t, { engine: "wasm", tools });
  for (const name of ["again", "around"])
    assert.match((await box.run(`call_tool('${name}')`)).error.message, /waiting for it/);
  void box.run("x = call_tool('wait')");
  await entered.opened;
  const queued = value(box, "x");
  release.open(5);
  assert.equal(await queued, 5);
});

test("a background sandbox calls tools between runs, in its opener's context", async (t) => {
  const [storage, heard] = [new AsyncLocalStorage(), gate()];
  const tools = { where: () => storage.getStore(), tell: ({ value }) => heard.open(value) };
  const box = await storage.run("opener", () => opened(t, { background: true, tools }));
  await value(
    box,
    `import os, threading, time
def work():
    while not os.path.exists("go"): time.sleep(0.01)
    call_tool("tell", value=call_tool("where"))
threading.Thread(target=work).start()`,
  );
  await box.writeFile("go", "");
  const patience = setTimeout(heard.open, 60_000); // the sandbox alone does not keep Node running
  assert.equal(await heard.opened, "opener");
  clearTimeout(patience);
});

test("a hint names an option", async (t) => {
  const box = await opened(t, { engine: "wasm" });
  const { error, execution } = await box.run("import urllib.request as web; web.urlopen('http://max_sent.example/')");
  assert.equal(error.hint, 'allow it with allowedHosts: ["max_sent.example"]');
  assert.equal(execution.denials[0].hint, error.hint);
  assert.match((await box.run("import sqlite3")).error.hint, /engine: "process"/);
  assert.match((await run("1", { allowedImports: ["os"] })).error.hint, /leave out allowedImports:/);
});
