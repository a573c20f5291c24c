/** `readline`, for reading standard input by lines. */
import EventEmitter from "events";

import { timers } from "../loop";
import { process } from "./process";
import type { Input, Output } from "./stdio";

class Interface extends EventEmitter {
  readonly #lines: string[];
  readonly #output: Output | undefined;
  readonly #questions: ((answer: string) => void)[] = [];
  #next = 0;
  #isClosed = false;
  #isIterated = false;

  constructor(input: Input, output?: Output) {
    super();
    this.#lines = String(input.read() ?? "").split(/\r?\n/);
    if (this.#lines.at(-1) === "") this.#lines.pop();
    this.#output = output;
    timers.setImmediate(() => this.#deliver());
  }

  #deliver(): void {
    while (!this.#isClosed && !this.#isIterated && this.#next < this.#lines.length) {
      const line = this.#lines[this.#next++];
      const answer = this.#questions.shift();
      if (answer) {
        answer(line);
        // Code that awaits the answer asks its next question only once this turn is over.
        timers.setImmediate(() => this.#deliver());
        return;
      }
      this.emit("line", line);
    }
    if (!this.#isIterated) this.close();
  }

  /** Without a callback, it returns a promise. */
  question(prompt: string, callback?: (answer: string) => void): Promise<string> | undefined {
    this.#output?.write(prompt);
    if (!callback) return new Promise((resolve) => this.#questions.push(resolve));
    this.#questions.push(callback);
    return undefined;
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.emit("close");
  }

  // eslint-disable-next-line @typescript-eslint/require-await
  async *[Symbol.asyncIterator](): AsyncGenerator<string> {
    this.#isIterated = true;
    while (!this.#isClosed && this.#next < this.#lines.length) yield this.#lines[this.#next++];
    this.close();
  }

  /** A script that ends by adding a listener has no result. */
  toJSON(): null {
    return null;
  }
}

export const readline = {
  createInterface: (options: { input?: Input; output?: Output }): Interface =>
    new Interface(options.input ?? process.stdin, options.output),
};
