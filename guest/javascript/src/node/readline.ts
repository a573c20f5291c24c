/** `readline`, for reading a stream by lines. There is never a terminal. */
import { gap, markMissing, refuseOptions } from "../gaps";
import { TextDecoder } from "../web/encoding";
import { type Input, type Output, Stream } from "./stdio";

interface Options {
  input: Input;
  output?: Output;
  prompt?: string;
}

type Answer = (answer: string) => void;

class Interface extends Stream {
  readonly input: Input;
  readonly output: Output | undefined;
  readonly terminal = false;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #prompt: string;
  #answer: Answer | undefined;
  #unfinished = "";
  #followsReturn = false;
  #isClosed = false;

  constructor(options: Options) {
    super();
    refuseOptions(options, "readline", ["terminal", "signal"]);
    ({ input: this.input, output: this.output, prompt: this.#prompt = "> " } = options);
    this.input.on("data", (chunk: Uint8Array | string) => this.#take(chunk));
    this.input.on("error", (error) => this.emit("error", error));
    this.input.on("end", () => {
      if (this.#unfinished && !this.#isClosed) this.emit("line", this.#unfinished);
      this.close();
    });
    this.input.resume();
  }

  /** As in Node, all the lines of a chunk come at once, whether or not a question waits for each. */
  #take(chunk: Uint8Array | string): void {
    if (this.#isClosed) return;
    const text = typeof chunk === "string" ? chunk : this.#decoder.decode(chunk, { stream: true });
    const rest = this.#followsReturn && text[0] === "\n" ? text.slice(1) : text;
    const lines = rest.includes("\r") ? rest.split(/\r\n?|\n/) : rest.split("\n");
    this.#followsReturn = text.endsWith("\r");
    lines[0] = this.#unfinished + lines[0];
    this.#unfinished = lines.pop() as string;
    for (const line of lines) {
      const answer = this.#answer;
      this.#answer = undefined;
      if (answer) answer(line);
      else this.emit("line", line);
    }
  }

  setPrompt(prompt: string): void {
    this.#prompt = prompt;
  }

  getPrompt(): string {
    return this.#prompt;
  }

  prompt(): void {
    this.resume().output?.write(this.#prompt);
  }

  question(prompt: string, answer: Answer): unknown {
    if (typeof answer !== "function") throw gap("question in readline but with a callback and no options");
    if (this.#isClosed) throw Object.assign(new Error("readline was closed"), { code: "ERR_USE_AFTER_CLOSE" });
    this.resume().output?.write(prompt);
    return void (this.#answer ??= answer);
  }

  pause(): this {
    this.input.pause();
    return this;
  }

  resume(): this {
    this.input.resume();
    return this;
  }

  close(): void {
    if (this.#isClosed) return;
    this.pause().#isClosed = true;
    this.emit("close");
  }

  [Symbol.asyncIterator](): AsyncGenerator<string> {
    let lines: string[] = [];
    let failure: Error | undefined;
    let wake = (): void => undefined;
    this.on("line", (line: string) => (lines.push(line), wake()));
    this.on("error", (error: Error) => ((failure = error), wake()));
    this.on("close", () => wake());
    async function* read(source: Interface): AsyncGenerator<string> {
      while (lines.length || !source.#isClosed) {
        if (!lines.length && !failure) await new Promise<void>((resolve) => (wake = resolve));
        if (failure) throw failure;
        const ready = lines;
        lines = [];
        for (const line of ready) yield line;
      }
    }
    return read(this);
  }
}

class PromisingInterface extends Interface {
  override question(prompt: string, options?: unknown): Promise<string> {
    refuseOptions(options, "a question", ["signal"]);
    return new Promise((resolve) => super.question(prompt, resolve));
  }
}

markMissing(Interface.prototype, "Interface", "readline.Interface");

function moduleOf(Type: typeof Interface): object {
  const createInterface = (first: Options | Input, output?: Output): Interface =>
    new Type("input" in first ? first : { input: first, output });
  return { Interface: Type, createInterface };
}

export const readlinePromises = moduleOf(PromisingInterface);
export const readline = { ...moduleOf(Interface), promises: readlinePromises };
