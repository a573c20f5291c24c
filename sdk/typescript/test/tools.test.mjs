import assert from "node:assert/strict";
import { test } from "node:test";

import { z } from "zod";

import { describeTools, ENGINES, gate, meeting, refused, result, run } from "./support.mjs";

const schema = {
  type: "object",
  properties: { b: { type: "integer", default: 2 }, a: { type: "number", description: "The first." } },
  required: ["a"],
};
const add = { run: ({ a, b = 2 }) => a + b, description: "Adds.", schema, effect: "read" };

for (const engine of ENGINES) {
  test(`tools are called, and overlap, on ${engine}`, async () => {
    const r = await run("call_tool('add', a=1)", { engine, tools: { add } });
    assert.deepEqual([r.result, typeof r.execution.hostRequests[0].durationMs], [3, "number"]);
    const code = "Promise.all([1, 2, 3, 4, 5].map(() => callTool('meet')))";
    assert.deepEqual(await result(code, { engine, language: "js", tools: { meet: meeting(5) } }), Array(5).fill(true));
  });
}

test("what a tool throws is a ToolError, without its stack", async () => {
  const code = "callTool('bad').catch((error) => `${error.name} ${error.message}`)";
  const faults = [
    [() => JSON.parse("{"), /SyntaxError/],
    [() => Promise.reject(new RangeError("a\0b")), /RangeError: a.b$/],
    [() => Promise.reject(undefined), /undefined$/],
    [() => Promise.reject(Object.create(null)), /\{\}$/],
    [() => ({ toJSON: () => assert.fail("shy") }), /shy$/],
    [() => "x".repeat(17 * 2 ** 20), /16 MB/],
  ];
  for (const [bad, pattern] of faults) {
    const told = await result(code, { language: "js", tools: { bad } });
    assert.match(told, /^ToolError [^\n]*$/);
    assert.match(told, pattern);
  }
});

test("a schema and a timeout hold, and a late answer is harmless", async () => {
  assert.equal((await run("call_tool('add', a='1')", { tools: { add } })).error.exception, "ToolError");
  const late = gate();
  const r = await run("call_tool('slow')", { tools: { slow: { run: () => late.opened, timeout: 30 } } });
  assert.match(r.error.message, /30 ms/);
  late.open(1);
  assert.equal(await result("1"), 1);
});

test("a run is retried only after tools that are marked as reading", async () => {
  const retries = async (t) => (await run("call_tool('t'); 1 / 0", { maxRetries: 1, tools: { t } })).execution.retries;
  assert.deepEqual([await retries(() => 1), await retries({ run: () => 1, effect: "read" })], [0, 1]);
});

test("a tool may start a run, to any depth", async () => {
  const down = ({ n }) =>
    n ? result(`await callTool('down', { n: ${n - 1} }) + 1`, { language: "js", tools: { down } }) : 0;
  assert.equal(await down({ n: 20 }), 20);
});

test("tasks call tools", async () => {
  const code = `import { task } from "cloche";
    const part = task({ name: "part" }, (a) => callTool("add", { a }));
    export default async () => (await Promise.all([part(1), part(2)])).map((r) => r.result);`;
  assert.deepEqual(await result(code, { language: "js", tools: { add } }), [3, 4]);
});

test("a wrong tool is refused", async () => {
  const cases = [
    [[add], /tools must be/],
    [{ t: 5 }, /function/],
    [{ t: { ...add, efect: "read" } }, /"efect".*"effect"/],
    [{ t: { ...add, effect: "none" } }, /effect must be/],
    [{ t: { ...add, schema: z.object({}) } }, /toJSONSchema/],
    [{ "a b": add }, /name/],
    [{ "a\0b": add }, /name/],
  ];
  for (const [tools, pattern] of cases) await refused(run("1", { tools }), pattern);
});

test("stubs read well", () => {
  assert.equal(
    describeTools({ add }),
    `/** Adds. */
async function add(args: { /** Default: 2 */ b?: number; /** The first. */ a: number }): Promise<any> {
  return callTool("add", args);
}
`,
  );
  assert.match(describeTools({ add }, "python"), /^def add\(a: float, b: int = \.\.\.\) -> Any:\n {4}"""Adds\./m);
  assert.throws(() => describeTools({ add }, "cobol"), /cobol/);
});

test("awkward stubs work as written", async () => {
  const Tree = z.object({
    from: z.enum(["a", "b"]).nullable(),
    pair: z.tuple([z.int(), z.string()]).optional(),
    get children() {
      return z.array(Tree);
    },
  });
  const echo = (args) => args;
  const awkward = { run: echo, description: 'Ends */, has """ and \\n.\nAnd "quotes"', schema: z.toJSONSchema(Tree) };
  const tools = { "shop.find-it": awkward, shop_find_it: () => 1, class: add, 7: echo };
  const wanted = [{ from: "a", children: [] }, 1, 3, { x: 1 }];
  const typescript = describeTools(tools);
  assert.match(typescript, /from: "a" \| "b" \| null; pair\?: \[number, string\]; children: unknown\[\]/);
  const awaited =
    "Promise.all([shop_find_it_({ from: 'a', children: [] }), shop_find_it(), class_({ a: 1 }), _7({ x: 1 })])";
  assert.deepEqual(await result(typescript + awaited, { language: "ts", tools }), wanted);
  const called = "shop_find_it_({'from': 'a', 'children': []}), shop_find_it(), class_(1), _7(x=1)";
  assert.deepEqual(await result(describeTools(tools, "python") + called, { tools }), wanted);
});
