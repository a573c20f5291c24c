/** The standard streams. Output goes to the host at once; input is all there from the start. */
import EventEmitter from "events";

import { host } from "../host";
import { nextTick, timers } from "../loop";
import { asBuffer, type Buffer } from "./buffer";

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

export class Output extends EventEmitter {
  readonly isTTY = false;

  constructor(readonly fd: number) {
    super();
  }

  write(data: unknown, ...rest: unknown[]): boolean {
    host.write(this.fd, data instanceof Uint8Array ? data : String(data).toWellFormed(), -1);
    const done = rest.at(-1);
    if (typeof done === "function") nextTick(done as () => void);
    return true;
  }

  end(data: unknown = ""): void {
    this.write(data);
  }

  toJSON(): null {
    return null;
  }
}

export class Input extends EventEmitter {
  readonly fd = 0;
  readonly isTTY = false;
  #encoding: string | undefined;
  #isFlowing = false;

  setEncoding(encoding: string): this {
    this.#encoding = encoding;
    return this;
  }

  read(): Buffer | string | null {
    const bytes = readAll(this.fd);
    if (typeof bytes === "number" || bytes.length === 0) return null;
    return this.#encoding ? bytes.toString(this.#encoding) : bytes;
  }

  override on(name: string, listener: (...values: never[]) => void): this {
    if (name === "data" || name === "readable") this.resume();
    return super.on(name, listener);
  }

  resume(): this {
    if (!this.#isFlowing) timers.setImmediate(() => this.#flow());
    this.#isFlowing = true;
    return this;
  }

  #flow(): void {
    this.emit("readable");
    const data = this.read();
    if (data !== null) this.emit("data", data);
    this.emit("end");
    this.emit("close");
  }

  // eslint-disable-next-line @typescript-eslint/require-await
  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer | string> {
    const data = this.read();
    if (data !== null) yield data;
  }

  /** A script that ends by adding a listener has no result. */
  toJSON(): null {
    return null;
  }
}
