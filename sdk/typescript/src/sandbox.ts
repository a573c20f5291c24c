/// <reference lib="esnext.disposable" preserve="true" />
/** Live sandboxes and their snapshots. */
import { type Handle, type Operand, Operation } from "./binding";
import { type Answer, Call, type Transport } from "./call";
import { isCalledBack } from "./callbacks";
import { Embedded } from "./embedded";
import { type Envelope, refusal, RunError } from "./envelope";
import type { CallOptions, CancelOptions, Content, ExecOptions, RunOptions, SandboxOptions } from "./options";
import {
  CALL,
  envelopeOf,
  CANCEL_ONLY,
  EXEC,
  isRecord,
  OPEN,
  readPath,
  splitArguments,
  writeRequest,
  wrong,
} from "./request";
import { bytesOf } from "./values";

export interface FileEntry {
  name: string;
  type: "file" | "folder" | "link" | "other";
  size: number;
}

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

class Origin {
  constructor(
    readonly transport: Transport,
    readonly from: Answer | string,
    readonly options: CancelOptions,
  ) {}
}

/** @internal What the constructor takes in place of options: a sandbox that is open, or the request for one. */
export const origin = (transport: Transport, from: Answer | string, options: CancelOptions = {}): object =>
  new Origin(transport, from, options);

/** @internal */
export function opening(transportFor: (options: SandboxOptions) => Transport, options?: SandboxOptions): object {
  options ??= {};
  const request = writeRequest("Sandbox.open()", OPEN, options);
  return origin(transportFor(options), request, options);
}

/**
 * A sandbox whose variables, imports and files last between calls, which run in the order made.
 * It ends with close(), with `await using`, when it is collected, or after `idleTimeout` without a call.
 */
export class Sandbox {
  readonly #transport: Transport;
  #opened: Answer | undefined;
  /** Settles when every call made so far has ended. It never rejects. */
  #turn: Promise<unknown> = Promise.resolve();

  /** Throws a `RunError` if it cannot be opened. */
  static async open(options?: SandboxOptions): Promise<Sandbox> {
    const sandbox = new Sandbox(options);
    await sandbox.#turn;
    sandbox.#opened?.envelope.check();
    return sandbox;
  }

  /** As open(), but a failure to open is thrown by each call. */
  constructor(options?: SandboxOptions) {
    const given = options instanceof Origin ? options : (opening((each) => new Embedded(each), options) as Origin);
    const { transport, from } = given;
    this.#transport = transport;
    if (typeof from !== "string") {
      this.#opened = from;
      return;
    }
    const call = new Call(given.options, transport.callsBack, this);
    call.start(() => transport.start(call, Operation.Open, from));
    this.#turn = call.answer.then((answer) => void (this.#opened = answer));
  }

  get id(): string {
    if (!this.#opened) throw new Error("the sandbox is not open yet: use await Sandbox.open()");
    this.#opened.envelope.check();
    return this.#opened.sandboxId as string;
  }

  #call(operation: Operation, text: string, options: RunOptions, operand?: Operand): Promise<Answer> {
    if (isCalledBack(this)) {
      throw new Error("a tool or listener cannot use the sandbox that is waiting for it: use another");
    }
    const call = new Call(options, this.#transport.callsBack, this);
    const ended = call.answer.then(ignore, ignore);
    this.#turn = this.#turn.then(() => {
      const { envelope, made } = this.#opened as Answer;
      if (envelope.success) call.start(() => this.#transport.start(call, operation, text, made, operand));
      else call.abandon(new RunError(envelope));
      return ended;
    });
    return call.answer;
  }

  async #attempt(operation: Operation, options: RunOptions, write: () => string): Promise<Envelope> {
    let request;
    try {
      request = write();
    } catch (error) {
      return envelopeOf(error, options);
    }
    return (await this.#call(operation, request, options)).envelope;
  }

  /** For a call that gives no envelope, and so throws. */
  async #perform(operation: Operation, path: string, options: CancelOptions, operand?: Operand): Promise<Answer> {
    writeRequest(`${Operation[operation].replace(/^./, (first) => first.toLowerCase())}()`, CANCEL_ONLY, options);
    const answer = await this.#call(operation, path, options, operand);
    const { envelope } = answer;
    if (envelope.success) return answer;
    const { errorType, exception } = envelope.error;
    throw new RunError(envelope, path && errorType === "task_error" && exception ? exception : errorType);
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

  /** Gives a Buffer, or text if an encoding is named. A relative path starts at /sandbox. */
  readFile(path: string, options?: CancelOptions): Promise<Uint8Array>;
  readFile(path: string, options: Encoding | (CancelOptions & { encoding: Encoding })): Promise<string>;
  async readFile(path: string, options: Encoding | (CancelOptions & { encoding?: Encoding }) = {}): Promise<unknown> {
    const { encoding, ...rest } = typeof options === "string" ? { encoding: options } : options;
    if (encoding != null && !Buffer.isEncoding(encoding)) throw wrong("encoding", 'one such as "utf8"', encoding);
    const bytes = (await this.#perform(Operation.ReadFile, readPath(path, "path"), rest)).made as Buffer;
    return encoding ? bytes.toString(encoding) : bytes;
  }

  /** Writes bytes, or text as UTF-8, and makes the folders on the way. Leave the bytes alone until it has ended. */
  async writeFile(path: string, content: Content, options: CancelOptions = {}): Promise<void> {
    const bytes = typeof content === "string" ? Buffer.from(content) : bytesOf(content);
    if (!bytes) throw wrong("a file's content", "text or bytes", content);
    await this.#perform(Operation.WriteFile, readPath(path, "path"), options, bytes);
  }

  async listFiles(path = ".", options: CancelOptions = {}): Promise<FileEntry[]> {
    return (await this.#perform(Operation.ListFiles, readPath(path, "path"), options)).envelope.result as FileEntry[];
  }

  /** Saves the memory and the scratch files. */
  async snapshot(options: CancelOptions = {}): Promise<Snapshot> {
    return new Snapshot(this.#transport, (await this.#perform(Operation.Snapshot, "", options)).made as Handle);
  }

  /** Goes back to a snapshot of this sandbox or of a copy, even after the state was lost. */
  async restore(snapshot: Snapshot, options: CancelOptions = {}): Promise<void> {
    await Snapshot.lend(snapshot, this.#transport, (handle) => this.#perform(Operation.Restore, "", options, handle));
  }

  /** A live copy with its own memory and scratch files, and the same tools and grants. */
  async fork(options: CancelOptions = {}): Promise<Sandbox> {
    const answer = await this.#perform(Operation.Fork, "", options);
    return new Sandbox(origin(this.#transport, answer));
  }

  /** Waits for the calls made so far, and ends the sandbox. Its copies go on. */
  async close(): Promise<void> {
    try {
      await this.#perform(Operation.Close, "", {});
    } catch (error) {
      const isGone = error instanceof RunError && (error.code === "sandbox_gone" || !this.#opened?.made);
      if (!isGone) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function ignore(): void {}
