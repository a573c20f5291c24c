/** `fs.createReadStream` and `fs.createWriteStream`. */
import { gap, markMissing, refuseOptions } from "../gaps";
import { afterWork } from "../loop";
import { Buffer } from "./buffer";
import { sync } from "./fs_sync";
import { chunkOf, Input, Stream } from "./stdio";

interface Options {
  encoding?: string;
  flags?: string;
  highWaterMark?: number;
  autoClose?: boolean;
  emitClose?: boolean;
}

type Done = (error?: unknown) => void;

const HIGH_WATER_MARK = 16384;

function optionsOf(given: Options | string | undefined): Options {
  const options = typeof given === "string" ? { encoding: given } : (given ?? {});
  refuseOptions(options, "a file's stream", ["fd", "fs", "mode", "signal", "start"]);
  if ("end" in options || options.autoClose === false || options.emitClose === false)
    throw gap("options end, autoClose and emitClose for a file's stream");
  return options;
}

export function createReadStream(path: unknown, given?: Options | string): Input {
  const { encoding, flags, highWaterMark } = optionsOf(given);
  function open(): number {
    const fd = sync.open(path, flags);
    stream.emit("open", fd);
    stream.emit("ready");
    return fd;
  }
  const stream = Object.assign(new Input(open, highWaterMark), { path, close: (): unknown => stream.destroy() });
  return encoding ? stream.setEncoding(encoding) : stream;
}

/** As in Node, nothing reaches the file before the loop has turned. */
class WriteStream extends Stream {
  bytesWritten = 0;
  readonly #options: Options;
  #fd: number | undefined;
  #waiting: [chunk: Uint8Array, done: unknown][] = [];
  #size = 0;
  #state: "open" | "ending" | "closed" = "open";
  #isDue = false;

  constructor(
    readonly path: unknown,
    options: Options,
  ) {
    super();
    this.#options = options;
    this.#schedule();
  }

  #isFull(): boolean {
    return this.#size >= (this.#options.highWaterMark ?? HIGH_WATER_MARK);
  }

  #schedule(): void {
    if (!this.#isDue) afterWork(() => this.#flush());
    this.#isDue = true;
  }

  #close(event: string, ...values: unknown[]): void {
    this.#state = "closed";
    if (this.#fd !== undefined) sync.close(this.#fd);
    this.emit(event, ...values);
    afterWork(() => this.emit("close"));
  }

  #flush(): void {
    const [waiting, wasFull, isNew] = [this.#waiting, this.#isFull(), this.#fd === undefined];
    [this.#waiting, this.#size, this.#isDue] = [[], 0, false];
    if (this.#state === "closed") return;
    const bytes = Buffer.concat(waiting.map(([chunk]) => chunk));
    try {
      sync.writeFile((this.#fd ??= sync.open(this.path, this.#options.flags ?? "w")), bytes);
    } catch (error) {
      for (const [, done] of waiting) if (typeof done === "function") (done as Done)(error);
      return this.#close("error", error);
    }
    this.bytesWritten += bytes.length;
    if (isNew) this.emit("open", this.#fd);
    if (isNew) this.emit("ready");
    for (const [, done] of waiting) if (typeof done === "function") (done as Done)(null);
    if (wasFull && this.#state === "open") this.emit("drain");
    if (this.#state === "ending" && !this.#isDue) this.#close("finish");
  }

  write(data: unknown, encoding?: unknown, done: unknown = encoding): boolean {
    if (this.#state !== "open") throw gap("writing to a stream that has ended");
    const chunk = chunkOf(
      data,
      typeof encoding === "string" ? encoding : (this.#options.encoding ?? "utf8"),
    ) as Uint8Array;
    this.#waiting.push([chunk, done]);
    this.#size += chunk.length;
    this.#schedule();
    return !this.#isFull();
  }

  end(...values: unknown[]): this {
    if (typeof values.at(-1) === "function") this.once("finish", values.pop() as Done);
    if (values[0] !== undefined && values[0] !== null) this.write(values[0], values[1]);
    if (this.#state === "open") this.#state = "ending";
    this.#schedule();
    return this;
  }

  close(done?: Done): void {
    if (done) this.once("close", done);
    this.end();
  }
}

markMissing(WriteStream.prototype, "Writable", "stream.Writable");

export const createWriteStream = (path: unknown, given?: Options | string): object =>
  new WriteStream(path, optionsOf(given));
