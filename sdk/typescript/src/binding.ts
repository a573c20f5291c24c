/** Finds and loads the addon and libcloche, when they are first needed. */
import { existsSync } from "node:fs";
import { join } from "node:path";

import { refusal } from "./envelope";

/** These two are in the order of ../library.h and binding/binding.h. */
export enum Operation {
  Run,
  Attach,
  Open,
  LiveRun,
  Exec,
  WriteFile,
  ReadFile,
  ListFiles,
  Fork,
  Snapshot,
  Restore,
  Restart,
  Changes,
  Diff,
  Apply,
  Discard,
  Pause,
  Resume,
  Delete,
  Close,
  Expose,
  Unexpose,
  Spawn,
  Processes,
  Process,
  ProcessWrite,
  ProcessRead,
  ProcessResize,
  ProcessCloseStdin,
  ProcessKill,
  ProcessWait,
  Stat,
  MakeFolder,
  Move,
  Remove,
  OpenFile,
  CreateFile,
  Watch,
  FileRead,
  FileWrite,
  FileCommit,
  WatchRead,
}
export enum EventKind {
  Done,
  Output,
  Tool,
}

/** A sandbox, a snapshot, an open file, a watch or a tool's call. It is freed when it is collected. */
export type Handle = object;
/**
 * A policy's path and each tool's name and settings, which are empty for onApproval; or bytes to write; or a snapshot;
 * or where to move a file.
 */
export type Operand = string[] | Uint8Array | Handle | string;

export type Event =
  | [kind: EventKind.Done, job: number, envelope: string, made: Handle | Buffer | undefined, id: string | undefined]
  | [kind: EventKind.Done, job: number, envelope: undefined, policyError: string | undefined, id: undefined]
  | [kind: EventKind.Output, job: number, text: string, stream: 1 | 2, size: number]
  | [kind: EventKind.Tool, job: number, args: string, tool: number, call: Handle, policy: number];

export interface Binding {
  load(library: string, listener: (...event: Event) => void): void;
  start(
    job: number,
    operation: Operation,
    text: string,
    subject: Handle | undefined,
    operand: Operand | undefined,
    streams: boolean,
    process: number | undefined,
    ...numbers: number[]
  ): void;
  /** Says how much output has been heard, or cancels. */
  nudge(job: number, heard: number, cancel: boolean): void;
  answer(call: Handle, succeeded: boolean, text: string): void;
  release(handle: Handle): void;
  close(): void;
}

/** The folder with bin, lib and libexec: the package's own, or else the build tree, where this is sdk/typescript. */
export function prefix(): string {
  const above = join(__dirname, "../..");
  const bundle = join(__dirname, "bundle");
  // Nothing is ever loaded from a folder that merely happens to be above an installed package.
  return __dirname === join(above, "sdk/typescript") && !existsSync(bundle) ? above : bundle;
}

export function checkPlatform(): void {
  if (process.platform === "linux") return;
  const message = `Cloche runs code on Linux only, and this is ${process.platform}`;
  throw refusal("unavailable", message, "use a Linux host, container or virtual machine");
}

export function load(listener: (...event: Event) => void): Binding {
  checkPlatform();
  const addon = { exports: {} as Binding };
  try {
    process.dlopen(addon, join(__dirname, "binding.node"));
    addon.exports.load(process.env.CLOCHE_LIBRARY || join(prefix(), "lib/libcloche.so.0"), listener);
  } catch (error) {
    const hint = "install the package that was built for this platform, or name libcloche.so.0 in CLOCHE_LIBRARY";
    throw refusal("unavailable", `cannot load libcloche: ${(error as Error).message}`, hint);
  }
  // process.exit() skips the addon's own clean-up.
  process.once("exit", () => addon.exports.close());
  return addon.exports;
}
