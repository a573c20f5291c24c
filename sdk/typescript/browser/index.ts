/** Run untrusted code in a web page: `(await new Runner().run("6 * 7")).result` is 42. */

export { RunError } from "../src/envelope";
export type { Envelope, ErrorType, Execution, Failure, HostRecord, Output } from "../src/envelope";
export type { RunOptions } from "../src/options";
export type { Tool, ToolFunction, Tools } from "../src/tools";
export { Runner } from "./runner";
export type { JsonOptions, RunnerOptions } from "./runner";
