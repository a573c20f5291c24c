/** Streams of descriptors: the standard ones, and those of `fs`. They have what reads or writes one from end to end. */
import EventEmitter from "events";

import { gap, markMissing } from "../gaps";
import { host } from "../host";
import { afterWork, nextTick } from "../loop";
import { bytesOf, TextDecoder } from "../web/encoding";
import { DATA_TYPES, wrongType } from "./arguments";
import { asBuffer, Buffer } from "./buffer";
import { check } from "./fs_errors";

type Listener = (...values: never[]) => void;
type Chunk = Buffer | string;

const CHUNK_SIZE = 65536;

/** Reads to the end. On failure, it returns minus the errno. */
export function readAll(fd: number, expected = 0): Buffer | number {
  let bytes = new Uint8Array(expected + 4096);
  for (let length = 0; ;) {
    const count = host.read(fd, bytes.subarray(length), -1);
    if (count <= 0) return count < 0 ? count : asBuffer(bytes.subarray(0, length));
    length += count;
    if (length === bytes.length) bytes = new Uint8Array(bytes.buffer.transfer(length * 2));
  }
}

export function chunkOf(data: unknown, encoding: unknown): string | Uint8Array {
  if (typeof data === "string") return typeof encoding === "string" ? Buffer.from(data, encoding) : data.toWellFormed();
  if (ArrayBuffer.isView(data)) return bytesOf(data);
  throw wrongType("chunk", DATA_TYPES, data);
}

export class Stream extends EventEmitter {
  /** A script that ends by adding a listener has no result. */
  toJSON(): null {
    return null;
  }
}

/** Standard output or error, which goes to the host at once. */
export class Output extends Stream {
  readonly writable = true;

  constructor(readonly fd: number) {
    super();
  }

  write(data: unknown, encoding?: unknown, done: unknown = encoding): boolean {
    host.write(this.fd, chunkOf(data, encoding), -1);
    if (typeof done === "function") nextTick(done as () => void);
    return true;
  }

  end(...values: unknown[]): this {
    this.write(...((typeof (values[0] ?? Function) === "function" ? ["", values[0]] : values) as [unknown]));
    return this;
  }
}

export class Input extends Stream {
  #fd: number | undefined;
  #encoding: string | undefined;
  #decoder: TextDecoder | undefined;
  /** Read, and not yet taken. */
  #held: Chunk | null = null;
  #isFlowing: boolean | undefined;
  #isDue = false;
  #hasEnded = false;

  /** `open` gives the descriptor when it is first needed. */
  constructor(
    private readonly open: () => number,
    private readonly chunkSize = CHUNK_SIZE,
  ) {
    super();
  }

  setEncoding(encoding: string): this {
    if (/^utf-?8$/i.test(encoding)) this.#decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    else if (!/^(ascii|latin1|binary|hex)$/.test(encoding)) throw gap(`streams in the encoding ${encoding}`);
    this.#encoding = encoding;
    return this;
  }

  #readChunk(): Chunk | null {
    for (;;) {
      const room = new Uint8Array(this.chunkSize);
      const bytes = asBuffer(room.subarray(0, check<number>(host.read((this.#fd ??= this.open()), room, -1), "read")));
      const chunk =
        this.#decoder?.decode(bytes, { stream: bytes.length > 0 }) ??
        (this.#encoding ? bytes.toString(this.#encoding) : bytes);
      if (chunk.length || !bytes.length) return chunk.length ? chunk : null;
    }
  }

  #schedule(): void {
    if (this.#isDue || this.#hasEnded) return;
    this.#isDue = true;
    afterWork(() => {
      this.#isDue = false;
      if (!this.#hasEnded && (this.#isFlowing || this.listenerCount("readable"))) this.#advance();
    });
  }

  #advance(): void {
    try {
      this.#held ??= this.#readChunk();
    } catch (error) {
      return void this.destroy(error);
    }
    const isAtEnd = this.#held === null;
    if (!this.emit("readable")) this.read();
    if (!isAtEnd) return;
    this.destroy();
    this.emit("end");
  }

  read(size?: number): Chunk | null {
    if (size) throw gap("reading of a stream by a given size");
    const chunk = this.#held;
    this.#held = null;
    this.#schedule();
    if (chunk !== null) this.emit("data", chunk);
    return chunk;
  }

  override on(name: string, listener: Listener): this {
    if (name === "data" && this.#isFlowing === undefined) this.resume();
    if (name === "readable") this.#schedule();
    return super.on(name, listener);
  }

  addListener(name: string, listener: Listener): this {
    return this.on(name, listener);
  }

  resume(): this {
    this.#isFlowing = true;
    this.#schedule();
    return this;
  }

  pause(): this {
    this.#isFlowing = false;
    return this;
  }

  destroy(error?: unknown): this {
    if (this.#hasEnded) return this;
    this.#hasEnded = true;
    if (this.#fd) host.close(this.#fd);
    if (error) nextTick(() => this.emit("error", error));
    nextTick(() => this.emit("close"));
    return this;
  }

  pipe(target: Pick<Output, "write" | "end">, options?: { end?: boolean }): unknown {
    this.on("data", (chunk) => target.write(chunk));
    if (options?.end !== false && !(target instanceof Output)) this.on("end", () => target.end());
    return target;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    await new Promise<void>((resolve) => afterWork(resolve));
    try {
      for (let chunk; !this.#hasEnded && (chunk = this.#readChunk()) !== null;) yield chunk;
      this.emit("end");
    } finally {
      this.destroy();
    }
  }
}

markMissing(Input.prototype, "Readable", "stream.Readable");
markMissing(Output.prototype, "Writable", "stream.Writable");
