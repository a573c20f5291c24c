// tests/test_sdk_typescript.py starts the supervisor, and sets CLOCHE_URL and CLOCHE_TOKEN.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers";
import { inspect } from "node:util";

import { Client, ENGINES, fails, meeting, opened, program, refused, Sandbox, SPIN } from "./support.mjs";

const client = new Client();

test("runs, values, failures and refusals", async () => {
  const input = { big: 1n << 70n, bytes: new Uint8Array([0, 255]), when: new Date(0) };
  const r = await client.run("import cloche; print('é'); cloche.input", { input, id: "a", timeout: 20_000 });
  assert.deepEqual([r.check().result, r.stdout, r.id], [input, "é\n", "a"]);
  assert.equal((await client.run({ code: "1 / 0" })).error.exception, "ZeroDivisionError");
  const denied = await client.run("1", { allowedHosts: ["a.invalid"], id: 3 });
  assert.deepEqual([denied.success, denied.error.errorType, denied.id], [false, "denied", 3]);
  assert.equal(
    (await new Client(null, { token: "wrong" }).run("1", { input: "x".repeat(8e6) })).error.errorType,
    "unauthorized",
  );
  const many = await Promise.all(Array.from({ length: 24 }, (_, n) => client.run(`${n}`)));
  assert.deepEqual(
    many.map((each) => each.result),
    [...many.keys()],
  );
});

test("what a Client does not take", async () => {
  for (const options of [{ policy: "a.toml" }, { onApproval: () => true }]) {
    await refused(client.run("1", options), /a Client takes no/);
    await assert.rejects(client.Sandbox.open(options), /a Client takes no/);
    await assert.rejects(client.plan("1", options), /a Client takes no/);
  }
  await assert.rejects(client.plan("1", { tools: {} }), /a plan takes no tools/);
  const hidesIt = (error) => error.code === "invalid_request" && !inspect(error).includes("secret");
  for (const url of ["secret", "ftp://secret", "http://a:secret@b", "http://b/?secret", "http://b:secret"]) {
    assert.throws(() => new Client(url), hidesIt);
  }
  for (const options of ["secret", { token: "a\nsecret" }]) assert.throws(() => new Client(null, options), hidesIt);
  await assert.rejects(client.revokeToken("cloche_secret"), hidesIt);
});

test("output streams to a slow listener, and one that throws cancels", async () => {
  let [out, err] = ["", ""];
  const onStdout = (text) => new Promise((resolve) => setImmediate(() => resolve((out += text))));
  const code = "import sys\nfor _ in range(60): print('é' * 5000, flush=True)\nprint('e', file=sys.stderr)";
  const r = await client.run(code, { onStdout, onStderr: (text) => (err += text) });
  assert.deepEqual([out, err], [r.check().stdout, "e\n"]);
  await assert.rejects(client.run(SPIN, { onStdout: () => JSON.parse("{") }), SyntaxError);
});

for (const engine of ENGINES) {
  test(`a live sandbox on ${engine}`, async () => {
    const box = await client.Sandbox.open({ engine, idleTimeout: 600_000 });
    assert.ok(box instanceof Sandbox);
    await box.run("x = 1");
    const listed = (await client.listSandboxes()).find((entry) => entry.sandboxId === box.id);
    assert.deepEqual([listed.engine, listed.idleTimeoutMs], [engine, 600_000]);

    await box.writeFile("a b/%2F?#é", new Uint8Array([0, 255]));
    assert.deepEqual([...(await box.readFile("/sandbox/a b/%2F?#é"))], [0, 255]);
    const [entry, ...others] = await box.listFiles("a b");
    assert.deepEqual([entry.name, entry.type, entry.size, others], ["%2F?#é", "file", 2, []]);
    await fails(box.readFile("none"), "ENOENT");
    if (engine === "process") assert.equal((await box.exec(["cat"], { stdin: "hi" })).stdout, "hi");

    const saved = await box.snapshot();
    const twin = await box.fork();
    await box.run("x = 2");
    await box.restore(saved);
    await saved.close();
    assert.deepEqual([(await box.run("x")).result, (await twin.run("x")).result], [1, 1]);
    await twin.close();

    const control = new AbortController();
    const cut = await box.run(SPIN, { signal: control.signal, onStdout: () => control.abort() });
    assert.equal(cut.error.errorType, "cancelled");
    const elsewhere = `console.log((await (await new cloche.Client().attach("${box.id}")).run("x")).result)`;
    assert.equal(await program(elsewhere, { env: { CLOCHE_LIBRARY: "/nowhere" } }), "1");

    await box.close();
    await box.close();
    assert.equal((await box.run("x")).error.errorType, "sandbox_gone");
  });
}

test("the code calls the client's own tools", async (t) => {
  const tools = { echo: ({ value }) => value, broken: () => JSON.parse("{"), meet: meeting(3) };
  const own = new Client(null, { tools });
  const input = { big: 1n << 70n, bytes: new Uint8Array([0, 255]) };
  assert.deepEqual((await own.run("import cloche; call_tool('echo', value=cloche.input)", { input })).result, input);
  assert.match((await own.run("call_tool('broken')")).error.message, /SyntaxError/);
  const met = await own.run("await Promise.all([1, 2, 3].map(() => callTool('meet', {})))", { language: "js" });
  assert.deepEqual(met.result, [true, true, true]);
  assert.equal((await own.run("call_tool('echo')", { tools: {} })).error.errorType, "denied");
  const large = await client.run("call_tool('large')", { tools: { large: () => "x".repeat(2e7) } });
  assert.match(large.error.message, /16 MB/);

  const box = await opened(t, { engine: "wasm", tools: { one: () => 1, again: () => box.run("1") } }, client.Sandbox);
  const [twin, other] = [await box.fork(), await client.attach(box.id, { tools: { one: () => "other" } })];
  t.after(() => twin.close());
  for (const [each, expected] of [
    [box, 1],
    [twin, 1],
    [other, "other"],
  ]) {
    assert.equal((await each.run("call_tool('one')")).result, expected);
  }
  assert.match((await box.run("call_tool('again')")).error.message, /waiting for it/);

  const { token } = await client.createToken({ client_tools: ["echo"] });
  await fails(new Client(null, { token, tools }).Sandbox.open(), "denied");
});

test("a snapshot does not cross to or from a supervisor", async (t) => {
  const [near, far] = [await opened(t, { engine: "wasm" }), new client.Sandbox({ engine: "wasm" })];
  await fails(far.restore(await near.snapshot()), "invalid_request");
  await fails(near.restore(await far.snapshot()), "invalid_request");
  await far.close();
});

test("plans, past runs and receipts", async () => {
  const plan = await client.plan("6 * 7");
  assert.deepEqual(await client.getPlan(plan.planId), plan);
  assert.equal((await client.attempt(plan.planId)).error.errorType, "denied");
  const { runId } = (await client.run("1 / 0")).execution;
  assert.equal((await client.getRun(runId)).error.exception, "ZeroDivisionError");
  assert.match(Buffer.from((await client.getReceipt(runId)).payload, "base64").toString(), new RegExp(runId));
  await fails(client.getRun("0".repeat(32)), "not_found");
  await fails(client.attach("0".repeat(32)), "not_found");
});

test("child tokens", async () => {
  const minted = await client.createToken({ engines: ["wasm"] }, { name: "child", expiresIn: 600_000 });
  assert.ok(!inspect(minted).includes(minted.token));
  const child = new Client(null, { token: minted.token });
  assert.equal((await child.run("1")).result, 1);
  assert.equal((await child.run("1", { engine: "process" })).error.errorType, "denied");
  await fails(child.createToken({ engines: ["process"] }), "denied");
  assert.equal(await client.revokeToken(minted.tokenId), 1);
  await fails(child.listSandboxes(), "unauthorized");
});
