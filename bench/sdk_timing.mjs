// Prints the milliseconds that a run takes through the TypeScript SDK, one a line. Usage: node sdk_timing.mjs COUNT
import { createRequire } from "node:module";

const { run } = createRequire(import.meta.url)("../build/sdk/typescript");

const count = Number(process.argv[2]);
const samples = [];
for (let turn = 0; turn < 2 * count; turn++) {
  const start = process.hrtime.bigint();
  const { result } = await run("1+1", { language: "js" });
  samples.push(Number(process.hrtime.bigint() - start) / 1e6);
  if (result !== 2) throw new Error("1+1 went wrong");
}
console.log(samples.slice(count).join("\n"));
