import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { ENGINES, opened, refused, result, run } from "./support.mjs";

const WIPE = "callTool('wipe', { what: new Set([1n << 70n]) }).catch((error) => error.name)";
const settings = { language: "js", tools: { wipe: { run: () => "wiped", effect: "irreversible" } } };

for (const engine of ENGINES) {
  test(`onApproval is asked for each call, on ${engine}`, async (t) => {
    const asked = [];
    const box = await opened(t, { ...settings, engine, onApproval: (request) => asked.push(request) === 1 });
    assert.deepEqual([(await box.run(WIPE)).result, (await box.run(WIPE)).result], ["wiped", "Denied"]);
    const { kind, tool, payment, runId } = asked[1];
    assert.deepEqual([kind, tool, payment, typeof runId], ["gate", "wipe", null, "string"]);
    assert.deepEqual(asked[1].arguments, { what: new Set([1n << 70n]) });
  });
}

test("only true approves", async () => {
  const answers = [false, undefined, 1, "true", new Boolean(true), { toJSON: () => true }, Promise.resolve(1)];
  for (const onApproval of [...answers.map((answer) => () => answer), () => JSON.parse("{")]) {
    assert.equal(await result(WIPE, { ...settings, onApproval }), "Denied");
  }
  assert.equal(await result(WIPE, { ...settings, onApproval: async () => true }), "wiped");
  await refused(run("1", { onApproval: true }), /onApproval must be a function/);
  await refused(run("1", { tools: { "": () => true } }), /name/);
});

test("under every-run, onApproval decides on the plan and then on its gates", async () => {
  writeFileSync("every-run.toml", 'approval = "every-run"');
  const options = { ...settings, policy: "every-run.toml" };
  assert.equal((await run(WIPE, { ...options, onApproval: () => false })).error.errorType, "denied");
  const asked = [];
  assert.equal(await result(WIPE, { ...options, onApproval: (request) => asked.push(request) > 0 }), "wiped");
  const [plan, gate] = asked;
  assert.deepEqual([asked.length, plan.kind, gate.kind], [2, "plan", "gate"]);
  assert.deepEqual([plan.tool, plan.arguments, plan.payment, plan.code.text], [null, null, null, WIPE]);
});

test("payments are capped, and large ones ask", async () => {
  const wallet = 'currency = "USD"\nmax_per_tx = "5"\ndaily_cap = "6"\nmerchants = ["acme"]\nask_above = "2"';
  writeFileSync("wallet.toml", `[wallet]\n${wallet}`);
  const asked = [];
  const tools = { pay: { run: () => "paid", spend: { amount: "price", merchant: "shop" } } };
  const code = `const outcomes = [];
    for (const price of ["1", "4.55", "1"])
      outcomes.push(await callTool("pay", { price, shop: "acme" }).catch((error) => error.name));
    outcomes`;
  const options = { language: "js", tools, policy: "wallet.toml", onApproval: ({ payment }) => !!asked.push(payment) };
  assert.deepEqual(await result(code, options), ["paid", "paid", "Denied"]);
  assert.deepEqual(asked, [{ amount: "4.55", currency: "USD", merchant: "acme", wallet: "default" }]);
});

test("a parked run can be cancelled", async () => {
  const control = new AbortController();
  const onApproval = () => new Promise(() => control.abort());
  assert.equal((await run(WIPE, { ...settings, onApproval, signal: control.signal })).error.errorType, "cancelled");
});
