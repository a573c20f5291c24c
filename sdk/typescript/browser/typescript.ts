/** The page's side of the TypeScript compiler: one source at a time, each bounded in time. */

import type { RunError } from "../src/envelope";
import type { Assets } from "./assets";
import { type Field, writeFields } from "./frames";
import { Answer } from "./host";
import { type Answered, type Compiled, sourceKey } from "./messages";
import { after } from "./sandbox";

const MOST_KEPT = 64;
const LARGEST_KEPT = 256 << 10;

function failure(answer: Answer, ...fields: Field[]): Compiled {
  const answered: Answered = [answer, writeFields(...fields)];
  return { code: answered, map: answered };
}

export class TypeScript {
  #worker: Promise<Worker> | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  /** A run asks again for its source map, and a page often runs the same code again. */
  readonly #kept = new Map<string, Compiled>();

  constructor(
    readonly assets: Assets,
    readonly closed: AbortSignal,
  ) {
    closed.addEventListener("abort", () => this.#stop());
  }

  prepare(): Promise<Worker> {
    return (this.#worker ??= this.assets
      .module("esbuild")
      .then((module) => this.assets.start("compiler.js", module, this.closed))
      .catch((error: unknown) => {
        this.#worker = undefined;
        throw error;
      }));
  }

  #stop(): void {
    this.#worker?.then((worker) => worker.terminate()).catch(() => {});
    this.#worker = undefined;
  }

  async #ask(name: string, text: string, milliseconds: number, ended: AbortSignal): Promise<Compiled> {
    const worker = ended.aborted ? undefined : await this.prepare();
    if (!worker || ended.aborted) return failure(Answer.Abandoned);
    const { promise, resolve } = Promise.withResolvers<Compiled | Answer>();
    const abandon = (): void => resolve(Answer.Abandoned);
    const timer = after(milliseconds, () => resolve(Answer.Late));
    ended.addEventListener("abort", abandon);
    worker.onmessage = ({ data }: MessageEvent<Compiled | { fault: string }>) =>
      resolve("fault" in data ? Answer.Failed : data);
    worker.onerror = (event) => {
      event.preventDefault();
      resolve(Answer.Failed);
    };
    worker.postMessage([name, text]);

    const compiled = await promise;
    clearTimeout(timer);
    ended.removeEventListener("abort", abandon);
    if (typeof compiled === "number") {
      this.#stop();
      return failure(compiled);
    }
    if (text.length <= LARGEST_KEPT) this.#kept.set(sourceKey(name, text), compiled);
    if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value!);
    return compiled;
  }

  /** It never rejects. */
  async compile(name: string, text: string, milliseconds: number, ended: AbortSignal): Promise<Compiled> {
    const kept = this.#kept.get(sourceKey(name, text));
    if (kept) return kept;
    return (this.#queue = this.#queue
      .then(() => this.#ask(name, text, milliseconds, ended))
      .catch(({ envelope: { error } }: RunError) => failure(Answer.Missing, error.message, error.hint ?? "")));
  }
}
