import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";

import { program, refused, result, run } from "./support.mjs";

const ECHO = { python: "import cloche; cloche.input", javascript: "cloche.input" };
const VALUES = [
  [null, true, 0, -1.5, 0.12345678901234568, 1e300, 2 ** 53 - 1, NaN, Infinity, -Infinity],
  [2n ** 53n + 1n, -(10n ** 400n), { deep: [2n ** 64n] }],
  ["", "é☃😀\0", ":12345678901234567890", "\\", 2n ** 70n, '\\":12345678901234567890,"', '"$cloche"'],
  [new Uint8Array(), Uint8Array.of(0, 255), new Date("2024-02-29T12:34:56.789Z")],
  [new Set([1, "a", 2n ** 80n]), new Map([[1, new Set()]])],
  JSON.parse('{"__proto__": {"polluted": true}, "constructor": 1, "snake_case": {"error_type": 1}}'),
  { ["__proto__"]: new Set([1]) },
];

for (const [language, code] of Object.entries(ECHO)) {
  test(`values come back from ${language} as they went`, async () => {
    for (const input of VALUES) assert.deepEqual(await result(code, { language, input }), input);
  });
}

test("values go through tools both ways", async () => {
  let seen;
  const tools = { give: () => VALUES, take: ({ value }) => void (seen = value) };
  await result("call_tool('take', value=call_tool('give'))", { tools });
  assert.deepEqual(seen, VALUES);
});

test("what has no exact counterpart", async () => {
  const cycle = { missing: undefined };
  cycle.self = cycle;
  const foreign = runInNewContext("[new Set([1]), new Map([[1, 2]]), new Date(0), new Uint8Array(1)]");
  const input = [Buffer.from("abc").subarray(1), Int16Array.of(-1), new URL("http://a.test/"), "\ud800", 1e20, foreign];
  assert.deepEqual(await result(ECHO.python, { input }), [
    Uint8Array.of(98, 99),
    [-1],
    "http://a.test/",
    "\ufffd",
    1e20,
    [new Set([1]), new Map([[1, 2]]), new Date(0), new Uint8Array(1)],
  ]);
  const echoed = await result(ECHO.javascript, { language: "js", input: cycle });
  assert.deepEqual(echoed, { missing: null, self: { $cloche: "repr", value: "[Circular]" } });
});

test("data that looks tagged stays data, and a tag without a native type goes back", async () => {
  assert.equal(
    await result("import cloche; cloche.input['$cloche']", { input: { $cloche: "bytes", value: "" } }),
    "bytes",
  );
  const input = await result("import decimal; decimal.Decimal('1.10')");
  assert.deepEqual(input, { $cloche: "decimal", value: "1.10" });
  assert.equal(await result("import cloche; repr(cloche.input)", { input }), "Decimal('1.10')");
});

test("a time without a zone is in UTC", async () => {
  const body = `console.log((await cloche.run("import datetime; datetime.datetime(2020, 1, 2, 3)")).result)`;
  assert.equal(await program(body, { env: { TZ: "Asia/Tokyo" } }), "2020-01-02T03:00:00.000Z");
});

test("bytes share no memory with other data", async () => {
  assert.equal((await result("b'abcd'")).buffer.byteLength, 4);
});

test("a large result with a large integer", async () => {
  assert.deepEqual(await result("'\"\\\\' * 2_000_000, 2**64"), ['"\\'.repeat(2e6), 2n ** 64n]);
});

test("a value that cannot be sent is refused", async () => {
  const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 0);
  await refused(run("1", { input: nested(300) }), /256/);
  await refused(run("1", { input: nested(1e5) }), /input cannot be sent/);
  await refused(run("1", { input: { toJSON: () => assert.fail("shy") } }), /shy/);
});

test("JSON.stringify() takes any envelope, and loses nothing", async () => {
  const { result: value, execution } = JSON.parse(JSON.stringify(await run("2**64, {1}, b'a'")));
  const tags = Object.entries({ decimal: "18446744073709551616", set: [1], bytes: "YQ==" });
  assert.deepEqual(
    value,
    tags.map(([$cloche, value]) => ({ $cloche, value })),
  );
  assert.equal(execution.exitCode, 0);
});

test("keys whose hashes collide stay tagged, and as many others do not", async () => {
  const [set, map] = await result("keys = [n << 64 for n in range(1, 100_001)]; set(keys), dict.fromkeys(keys)");
  assert.deepEqual([set.$cloche, set.value.length, set.value[1]], ["set", 100_000, 2n << 64n]);
  assert.deepEqual([map.$cloche, map.value.length], ["map", 100_000]);
  assert.equal((await result("{(1 << 64) + n for n in range(100_000)}")).size, 100_000);
});
