/// <reference lib="esnext.disposable" preserve="true" />
/** Live sandboxes and their snapshots. */
import { basename } from "node:path";

import { type Handle, Operation } from "./binding";
import type { Transport } from "./call";
import { Embedded } from "./embedded";
import { type Envelope, refusal } from "./envelope";
import type {
  CallOptions,
  CancelOptions,
  Content,
  ContentStream,
  ExecOptions,
  ProcessesOptions,
  ResumeOptions,
  RunOptions,
  SandboxOptions,
  SpawnOptions,
  StatOptions,
  WaitOptions,
  WatchOptions,
} from "./options";
import { type Description, Process } from "./process";
import {
  CALL,
  CANCEL_ONLY,
  envelopeOf,
  EXEC,
  isRecord,
  PROCESSES,
  readPath,
  RESUME,
  SPAWN,
  splitArguments,
  STAT,
  WAIT,
  WATCH,
  writeRequest,
  wrong,
} from "./request";
import { Session } from "./session";
import { download, readChunks, upload, writeFile } from "./streams";
import { Watch } from "./watch";

export interface FileEntry {
  name: string;
  type: "file" | "folder" | "link" | "other";
  size: number;
  /** The permissions, such as 0o644. */
  mode: number;
  /** Seconds since 1970. */
  modified: number;
  /** A link's text. */
  target: string | null;
}

/** A file, a link or an empty folder that differs from the host's. */
export interface Change {
  /** As the code sees it. */
  path: string;
  kind: "added" | "changed" | "removed";
  /** Why it needs a look. */
  caution: string | null;
  /** Whether the host's has changed too. */
  conflict: boolean;
  size: number;
}

type Paths = string | readonly string[] | null;
type Encoding = "utf8" | "utf-8" | "latin1" | "base64" | "hex";

/** A sandbox's memory and scratch files at one moment. It is freed by close(), or when it is collected. */
export class Snapshot {
  readonly #transport: Transport;
  #handle: Handle | undefined;
  #uses: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(transport: Transport, handle: Handle) {
    this.#transport = transport;
    this.#handle = handle;
  }

  /** @internal */
  static lend<Result>(snapshot: unknown, to: Transport, use: (handle: Handle) => Promise<Result>): Promise<Result> {
    if (!isRecord(snapshot) || !(#handle in snapshot)) throw wrong("the snapshot", "what snapshot() gave", snapshot);
    if (!snapshot.#handle) throw refusal("invalid_request", "the snapshot is closed");
    if (snapshot.#transport.constructor !== to.constructor) {
      throw refusal("invalid_request", "the snapshot is not of this sandbox or of a copy");
    }
    const result = use(snapshot.#handle);
    snapshot.#uses = Promise.allSettled([snapshot.#uses, result]).then(() => {});
    return result;
  }

  /** Waits for the restores that were asked for, and frees it. */
  async close(): Promise<void> {
    const handle = this.#handle;
    this.#handle = undefined;
    await this.#uses;
    if (handle) await this.#transport.release(handle);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

const checkOptions = (owner: string, options: unknown, form = CANCEL_ONLY): void =>
  void writeRequest(owner, form, options);

/**
 * A sandbox whose variables, imports and files last between calls.
 * It ends with close(), with `await using`, when it is collected, or after `idleTimeout` without a call.
 */
export class Sandbox {
  readonly #session: Session;

  /** Throws a `RunError` if it cannot be opened. */
  static async open(options?: SandboxOptions): Promise<Sandbox> {
    const sandbox = new Sandbox(options);
    (await sandbox.#session.opening).envelope.check();
    return sandbox;
  }

  /** As open(), but a failure to open is thrown by each call. */
  constructor(options?: SandboxOptions) {
    this.#session = options instanceof Session ? options : Session.open((each) => new Embedded(each), options);
  }

  get id(): string {
    return this.#session.id;
  }

  /** What came back when it was attached. */
  get resumed(): "memory" | "files" | null {
    return this.#session.persistence?.resumed ?? null;
  }

  async #attempt(operation: Operation, options: RunOptions, write: () => string): Promise<Envelope> {
    let text;
    try {
      text = write();
    } catch (error) {
      return envelopeOf(error, options);
    }
    return (await this.#session.call({ operation, text }, options)).envelope;
  }

  /** Runs code. After a failure, `execution.state` tells whether the sandbox was kept. */
  run<Result = unknown>(code: Content | null | undefined, options?: CallOptions): Promise<Envelope<Result>>;
  run<Result = unknown>(options: CallOptions): Promise<Envelope<Result>>;
  run(first: unknown, second?: CallOptions): Promise<Envelope> {
    const [code, options] = splitArguments(first, second);
    return this.#attempt(Operation.LiveRun, options, () =>
      writeRequest("a sandbox's run()", CALL, options, ["code", code]),
    );
  }

  /** Runs a program with its arguments, or a line of bash. The status is `execution.exitCode`. */
  exec(command: string | readonly string[], options: ExecOptions = {}): Promise<Envelope> {
    return this.#attempt(Operation.Exec, options, () => writeRequest("exec()", EXEC, options, ["command", command]));
  }

  /** Starts a command that runs on between calls, and resolves once it is running. */
  async spawn(command: string | readonly string[], options: SpawnOptions = {}): Promise<Process> {
    const text = writeRequest("spawn()", SPAWN, options, ["command", command]);
    return new Process(this.#session, await this.#session.result({ operation: Operation.Spawn, text }, options));
  }

  /** The spawned processes that are running, oldest first; with `ended`, also the last that have ended. */
  async processes(options: ProcessesOptions = {}): Promise<Process[]> {
    checkOptions("processes()", options, PROCESSES);
    const all = await this.#session.result<Description[]>({ operation: Operation.Processes }, options);
    return all.filter((each) => each.running || options.ended).map((each) => new Process(this.#session, each));
  }

  /** A spawned process, by its `id`. Its reads start at the oldest output that is kept. */
  async process(id: number | string, options: CancelOptions = {}): Promise<Process> {
    checkOptions("process()", options);
    if (!/^\d{1,15}$/.test(String(id))) throw wrong("the id", "a process's id, which is a whole number", id);
    const order = { operation: Operation.Process, process: Number(id) };
    return new Process(this.#session, await this.#session.result(order, options));
  }

  /** Waits for something to listen on the port (30 s), and gives "http://127.0.0.1:PORT", which leads to it. */
  async expose(port: number, options: WaitOptions = {}): Promise<string> {
    const order = { operation: Operation.Expose, text: writeRequest("expose()", WAIT, options, ["port", port]) };
    const { url, frozen } = await this.#session.result<{ url: string; frozen: boolean }>(order, options);
    if (frozen) {
      const fix = "start its server with spawn(), or open the sandbox with background: true";
      process.emitWarning(`the sandbox is frozen between calls, so port ${port} answers only during one: ${fix}`);
    }
    return url;
  }

  /** Ends the port's URL, and its connections. */
  async unexpose(port: number, options: CancelOptions = {}): Promise<void> {
    const text = writeRequest("unexpose()", CANCEL_ONLY, options, ["port", port]);
    await this.#session.performUnlessGone({ operation: Operation.Unexpose, text }, options);
  }

  /** Gives a Buffer, or text if an encoding is named. A relative path starts at /sandbox. */
  readFile(path: string, options?: CancelOptions): Promise<Uint8Array>;
  readFile(path: string, options: Encoding | (CancelOptions & { encoding: Encoding })): Promise<string>;
  async readFile(path: string, options: Encoding | (CancelOptions & { encoding?: Encoding }) = {}): Promise<unknown> {
    const { encoding, ...rest } = typeof options === "string" ? { encoding: options } : options;
    if (encoding != null && !Buffer.isEncoding(encoding)) throw wrong("encoding", 'one such as "utf8"', encoding);
    checkOptions("readFile()", rest);
    const { made } = await this.#session.perform({ operation: Operation.ReadFile, text: readPath(path, "path") }, rest);
    return encoding ? (made as Buffer).toString(encoding) : made;
  }

  /** The file in Buffers of up to 1 MB. It is opened when the first is asked for. */
  async *readChunks(path: string, options: CancelOptions = {}): AsyncGenerator<Uint8Array, void, undefined> {
    checkOptions("readChunks()", options);
    yield* readChunks(this.#session, readPath(path, "path"), options);
  }

  /**
   * Writes bytes, text as UTF-8, or a stream of either, and makes the folders on the way. If it fails, the old file is
   * as it was. Leave the bytes alone until it has ended.
   */
  async writeFile(path: string, content: Content | ContentStream, options: CancelOptions = {}): Promise<void> {
    checkOptions("writeFile()", options);
    await writeFile(this.#session, readPath(path, "path"), content, options);
  }

  /** Streams a file of this machine in, by default to its own name in /sandbox. */
  async upload(local: string | URL, path?: string, options: CancelOptions = {}): Promise<void> {
    checkOptions("upload()", options);
    const source = readPath(local, "the local path");
    await upload(this.#session, source, readPath(path ?? basename(source), "path"), options);
  }

  /** Streams a file out to this machine. If that fails, `local` is as it was. */
  async download(path: string, local: string | URL, options: CancelOptions = {}): Promise<void> {
    checkOptions("download()", options);
    await download(this.#session, readPath(path, "path"), readPath(local, "the local path"), options);
  }

  async listFiles(path = ".", options: CancelOptions = {}): Promise<FileEntry[]> {
    checkOptions("listFiles()", options);
    return await this.#session.result({ operation: Operation.ListFiles, text: readPath(path, "path") }, options);
  }

  async stat(path: string, options: StatOptions = {}): Promise<FileEntry> {
    checkOptions("stat()", options, STAT);
    const numbers = [options.followLink ? 1 : 0];
    return await this.#session.result({ operation: Operation.Stat, text: readPath(path, "path"), numbers }, options);
  }

  /** As `mkdir -p`. False if it was there already. */
  async makeFolder(path: string, options: CancelOptions = {}): Promise<boolean> {
    checkOptions("makeFolder()", options);
    return await this.#session.result({ operation: Operation.MakeFolder, text: readPath(path, "path") }, options);
  }

  /** Gives a file or a folder the name `to`. If that ends in a slash, it is the folder to move into. */
  async move(path: string, to: string, options: CancelOptions = {}): Promise<void> {
    checkOptions("move()", options);
    const [text, operand] = [readPath(path, "path"), readPath(to, "the destination")];
    await this.#session.perform({ operation: Operation.Move, text, operand }, options);
  }

  /** Removes a file, a link, or a folder with all that it holds. */
  async remove(path: string, options: CancelOptions = {}): Promise<void> {
    checkOptions("remove()", options);
    await this.#session.perform({ operation: Operation.Remove, text: readPath(path, "path") }, options);
  }

  /** Reports each change to a file or a folder that is made after it has resolved. Not on wasm. */
  async watch(path = ".", options: WatchOptions = {}): Promise<Watch> {
    checkOptions("watch()", options, WATCH);
    const order = { operation: Operation.Watch, text: readPath(path, "path"), numbers: [options.recursive ? 1 : 0] };
    return new Watch(this.#session, (await this.#session.perform(order, options)).made as Handle, options.signal);
  }

  /** Saves the memory and the scratch files. */
  async snapshot(options: CancelOptions = {}): Promise<Snapshot> {
    checkOptions("snapshot()", options);
    const { made } = await this.#session.perform({ operation: Operation.Snapshot }, options);
    return new Snapshot(this.#session.transport, made as Handle);
  }

  /**
   * Goes back to a snapshot of this sandbox or of a copy, even after the state was lost.
   * It gives, and warns of, the `rw` mounts, which cannot be restored.
   */
  async restore(snapshot: Snapshot, options: CancelOptions = {}): Promise<string[]> {
    checkOptions("restore()", options);
    const { not_restored: mounts } = await Snapshot.lend(snapshot, this.#session.transport, (operand) =>
      this.#session.result<{ not_restored: string[] }>({ operation: Operation.Restore, operand }, options),
    );
    const advice = "mount it as :review for a snapshot to cover it";
    if (mounts.length) process.emitWarning(`the writable mount at ${mounts.join(", ")} was not restored: ${advice}`);
    return mounts;
  }

  /** Starts a new interpreter, as after the state was lost. Files and spawned processes stay. Not on wasm. */
  async restart(options: CancelOptions = {}): Promise<void> {
    checkOptions("restart()", options);
    await this.#session.perform({ operation: Operation.Restart }, options);
  }

  /** A live copy with its own memory and scratch files, and the same tools and grants. */
  async fork(options: CancelOptions = {}): Promise<Sandbox> {
    checkOptions("fork()", options);
    const answer = await this.#session.perform({ operation: Operation.Fork }, options);
    return new Sandbox(new Session(this.#session.transport, answer));
  }

  async #review<Result>(
    owner: string,
    operation: Operation,
    paths: Paths | undefined,
    options: CancelOptions,
  ): Promise<Result> {
    const text = writeRequest(owner, CANCEL_ONLY, options, ["paths", typeof paths === "string" ? [paths] : paths]);
    return await this.#session.result({ operation, text }, options);
  }

  /** What differs from the host's folders, in the review mounts. */
  changes(options: CancelOptions = {}): Promise<Change[]> {
    return this.#review("changes()", Operation.Changes, undefined, options);
  }

  /** Those changes, or the ones at `paths`, as a patch that `git apply` takes. */
  diff(paths?: Paths, options: CancelOptions = {}): Promise<string> {
    return this.#review("diff()", Operation.Diff, paths, options);
  }

  /** Writes them to the host, and gives those that were written. One with a caution must be named in `paths`. */
  apply(paths?: Paths, options: CancelOptions = {}): Promise<Change[]> {
    return this.#review("apply()", Operation.Apply, paths, options);
  }

  /** Makes them as the host has them, and gives those that were discarded. */
  discard(paths?: Paths, options: CancelOptions = {}): Promise<Change[]> {
    return this.#review("discard()", Operation.Discard, paths, options);
  }

  /** Stops a persistent sandbox and keeps it, for attach() to go on with. */
  pause(): Promise<Envelope | undefined> {
    return this.#session.end(Operation.Pause);
  }

  /** Ends it for good, persistent or not. Changes to review are still kept. */
  delete(): Promise<Envelope | undefined> {
    return this.#session.end(Operation.Delete);
  }

  /**
   * Waits for the runs, commands and file operations made so far, and ends the sandbox, or pauses a persistent one.
   * Its copies go on. There is no envelope if it had gone.
   */
  close(): Promise<Envelope | undefined> {
    return this.#session.end(Operation.Close);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}

/** Goes on with a persistent sandbox. Its `resumed` says what came back. */
export async function attach(sandboxId: string, options: ResumeOptions = {}): Promise<Sandbox> {
  writeRequest("attach()", RESUME, options);
  if (typeof sandboxId !== "string" || sandboxId.includes("\0")) throw wrong("the id", "a sandbox's id", sandboxId);
  return new Sandbox(await Session.attach(new Embedded(options), sandboxId, options));
}
