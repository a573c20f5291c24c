/// <reference lib="esnext.disposable" preserve="true" />
/** A process that a live sandbox has spawned. */
import { Operation } from "./binding";
import type { Order } from "./call";
import { type Envelope, RunError } from "./envelope";
import type { CancelOptions, Content, WaitOptions } from "./options";
import { CANCEL_ONLY, readBytes, readTimeout, WAIT, writeRequest, wrong } from "./request";
import type { Session } from "./session";
import { inLibraryForm, Queue, within } from "./waiting";

/** Some output of one stream. At the end `data` is empty, and there is no `stream`. */
export interface Chunk {
  stream: "stdout" | "stderr" | null;
  /** A Buffer. */
  data: Uint8Array;
  /** How many bytes before these were no longer kept. */
  dropped: number;
}

/** A name such as "SIGTERM", or its number on Linux. */
export type Signal = `SIG${string}` | number;

/** @internal */
export interface Description {
  id: number;
  pid: number;
  command: string | string[];
  pty: boolean;
  running: boolean;
}

/** Linux's, from 1. A Client's own system may number them otherwise. */
const SIGNALS =
  `HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU
  URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`.split(/\s+/);
const STREAMS = [null, "stdout", "stderr"] as const;

const isCount = (value: unknown): value is number => typeof value === "number" && (value & 0x7fffffff) === value;

/** A program that runs on between a sandbox's calls. Dropping this does not end it, but `await using` does. */
export class Process {
  /** Its number in its sandbox, for process(). */
  readonly id: number;
  /** As the sandbox's own programs see it. */
  readonly pid: number;
  readonly command: string | readonly string[];
  readonly pty: boolean;
  /** Where the next read starts, in bytes from the start of its output. */
  offset = 0;
  /** How much output this object's reads have missed, because it was no longer kept. */
  dropped = 0;

  readonly #session: Session;
  readonly #reads = new Queue();
  readonly #writes = new Queue();
  /** Resizes and signals. Input waits for those before it, but they do not wait for input, which may be stuck. */
  readonly #controls = new Queue();

  /** @internal */
  constructor(session: Session, description: Description) {
    this.#session = session;
    ({ id: this.id, pid: this.pid, command: this.command, pty: this.pty } = description);
  }

  #order(operation: Operation, ...numbers: number[]): Order {
    return { operation, process: this.id, numbers };
  }

  async #send(order: Order, options: CancelOptions): Promise<void> {
    const controlled = this.#controls.take(Infinity, null, () => Promise.resolve());
    await this.#writes.take(Infinity, options.signal, async () => {
      await within(controlled, Infinity, options.signal);
      const { envelope } = await this.#session.call(order, options);
      if (!envelope.success)
        throw new RunError(envelope, envelope.error.errorType === "conflict" ? "EPIPE" : undefined);
    });
  }

  /** Sends bytes, or text as UTF-8, in the order asked. It waits while the process is behind with its input. */
  async write(content: Content, options: CancelOptions = {}): Promise<void> {
    writeRequest("write()", CANCEL_ONLY, options);
    await this.#send({ ...this.#order(Operation.ProcessWrite), operand: readBytes(content, "the input") }, options);
  }

  /** Ends its input, after what has been written. */
  async closeStdin(options: CancelOptions = {}): Promise<void> {
    writeRequest("closeStdin()", CANCEL_ONLY, options);
    await this.#send(this.#order(Operation.ProcessCloseStdin), options);
  }

  /** Its next output from either stream, as a Buffer, which is empty at the end. A read that throws loses nothing. */
  async read(options: WaitOptions = {}): Promise<Uint8Array> {
    return (await this.#read("read()", options)).data;
  }

  /** The same, with the `stream` that the `data` is from, and how much was `dropped` before it. */
  readChunk(options: WaitOptions = {}): Promise<Chunk> {
    return this.#read("readChunk()", options);
  }

  async #read(owner: string, options: WaitOptions): Promise<Chunk> {
    writeRequest(owner, WAIT, options);
    if (!Number.isSafeInteger(this.offset) || this.offset < 0) throw wrong("offset", "a count of bytes", this.offset);
    return await this.#reads.take(readTimeout(options.timeout), options.signal, async (left) => {
      const order = this.#order(Operation.ProcessRead, this.offset, inLibraryForm(left));
      const answer = await this.#session.readUnlessClosed(order, options);
      if (!answer) return { stream: null, data: Buffer.alloc(0), dropped: 0 };
      const { stream, offset, dropped } = answer.envelope.result as Record<string, number>;
      this.offset = offset;
      this.dropped += dropped;
      return { stream: STREAMS[stream], data: answer.made as Buffer, dropped };
    });
  }

  /** Each chunk until the end. `timeout` is for each of them. */
  async *chunks(options: WaitOptions = {}): AsyncGenerator<Chunk, void, undefined> {
    for (let chunk; (chunk = await this.#read("chunks()", options)).stream;) yield chunk;
  }

  /** Its output until the end, as Buffers. Leaving the loop leaves it running. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array, void, undefined> {
    for await (const { data } of this.chunks()) yield data;
  }

  async resize(columns: number, rows: number, options: CancelOptions = {}): Promise<void> {
    writeRequest("resize()", CANCEL_ONLY, options);
    for (const size of [columns, rows]) if (!isCount(size)) throw wrong("columns and rows", "whole numbers", size);
    const order = this.#order(Operation.ProcessResize, columns, rows);
    await this.#controls.take(Infinity, options.signal, () => this.#session.perform(order, options));
  }

  /** Signals its process group; SIGKILL ends all its descendants. It does nothing to a process that has ended. */
  async kill(signal: Signal = "SIGKILL", options: CancelOptions = {}): Promise<void> {
    writeRequest("kill()", CANCEL_ONLY, options);
    const number = typeof signal === "string" ? SIGNALS.findIndex((name) => `SIG${name}` === signal) + 1 : signal;
    if (!number || !isCount(number)) throw wrong("the signal", 'a name such as "SIGTERM", or its number', signal);
    const order = this.#order(Operation.ProcessKill, number);
    const { envelope } = await this.#controls.take(Infinity, options.signal, () => this.#session.call(order, options));
    if (envelope.error && !["sandbox_gone", "not_found"].includes(envelope.error.errorType)) envelope.check();
  }

  /** Its envelope, as exec() gives. If the wait ends first, by its `timeout` or `signal`, it throws and the process goes on. */
  async wait(options: WaitOptions = {}): Promise<Envelope> {
    writeRequest("wait()", WAIT, options);
    const order = this.#order(Operation.ProcessWait, inLibraryForm(readTimeout(options.timeout)));
    const { envelope } = await this.#session.call(order, options);
    const isRunning = !envelope.execution.ended && ["timeout", "cancelled"].includes(envelope.error?.errorType ?? "");
    return isRunning ? envelope.check() : envelope;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
    await this.wait();
  }
}
