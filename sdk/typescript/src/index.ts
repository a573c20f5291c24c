/** Run untrusted code in a sandbox: `(await run("6 * 7")).result` is 42. */
export type { Approval, Approve, Payment } from "./approval";
export { Client } from "./client";
export type { Plan, Receipt, SandboxEntry, Token } from "./client";
export { RunError } from "./envelope";
export type { Envelope, ErrorType, Execution, Failure, HostRecord, Output, Verdict } from "./envelope";
export type * from "./options";
export type { Chunk, Process, Signal } from "./process";
export { run } from "./run";
export { attach, Sandbox } from "./sandbox";
export type { Change, FileEntry, Snapshot } from "./sandbox";
export { describeTools } from "./stubs";
export type { Tool, ToolFunction, Tools } from "./tools";
export type { FileEvent, Watch } from "./watch";
