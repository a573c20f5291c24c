/** The runner's files, each fetched and compiled once. */

import { refusal, RunError } from "../src/envelope";
import { type Bytes, Fields } from "./frames";
import type { Snapshot } from "./messages";

/** Each is spelt out, which is how a bundler such as Vite finds and copies it. */
const BESIDE = {
  "worker.js": () => new URL("./worker.js", import.meta.url),
  "compiler.js": () => new URL("./compiler.js", import.meta.url),
  "host.bin": () => new URL("./host.bin", import.meta.url),
  "esbuild.bin": () => new URL("./esbuild.bin", import.meta.url),
  "javascript.bin": () => new URL("./javascript.bin", import.meta.url),
  "python.bin": () => new URL("./python.bin", import.meta.url),
};
type Name = keyof typeof BESIDE;

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

function cannotLoad(what: string | URL, cause: unknown): RunError {
  const hint =
    "serve the files of cloche/browser on the page's own origin, name their folder in assets, and allow 'wasm-unsafe-eval'";
  return cause instanceof RunError ? cause : refusal("unavailable", `cannot load ${what}: ${messageOf(cause)}`, hint);
}

export class Assets {
  readonly #folder: string | URL | undefined;
  readonly #loaded = new Map<Name, Promise<unknown>>();

  constructor(folder: string | URL | undefined) {
    this.#folder = folder;
  }

  url(name: Name): URL {
    if (this.#folder === undefined) return BESIDE[name]();
    return new URL(
      `${String(this.#folder).replace(/[^/]$/, "$&/")}${name}`,
      globalThis.document?.baseURI ?? location.href,
    );
  }

  /** They are compressed in themselves, so that a plain folder serves them small. */
  async #fetch(url: URL): Promise<Bytes> {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const unpacked = new Response(response.body!.pipeThrough(new DecompressionStream("gzip")));
    const buffer = await unpacked.arrayBuffer().catch(() => {
      throw new Error("it is cut short, or is another file");
    });
    return new Uint8Array(buffer);
  }

  /** A failure is not kept. */
  #load<Loaded>(name: Name, read: (bytes: Bytes) => Promise<Loaded>): Promise<Loaded> {
    const load = async (): Promise<Loaded> => {
      const url = this.url(name);
      return this.#fetch(url)
        .then(read)
        .catch((error: unknown) => {
          this.#loaded.delete(name);
          throw cannotLoad(url, error);
        });
    };
    if (!this.#loaded.has(name)) this.#loaded.set(name, load());
    return this.#loaded.get(name) as Promise<Loaded>;
  }

  module(name: "host" | "esbuild"): Promise<WebAssembly.Module> {
    return this.#load(`${name}.bin`, (bytes) => WebAssembly.compile(bytes));
  }

  snapshot(language: Snapshot["language"]): Promise<Snapshot> {
    return this.#load(`${language}.bin`, async (bytes) => {
      const parts = new Fields(bytes);
      const module = await WebAssembly.compile(parts.bytes());
      return { language, module, image: new Blob([parts.bytes()]), pack: new Blob([parts.bytes()]) };
    });
  }

  /** Resolves once the Worker has taken `setup` and said "ready". */
  start(name: "worker.js" | "compiler.js", setup: unknown, closed: AbortSignal): Promise<Worker> {
    return new Promise<Worker>((resolve, reject) => {
      closed.throwIfAborted();
      const worker = new Worker(this.url(name));
      const settle = (fault?: string): void => {
        closed.removeEventListener("abort", abort);
        if (fault === undefined) return resolve(worker);
        worker.terminate();
        reject(new Error(fault));
      };
      const abort = (): void => settle("the runner was closed");
      closed.addEventListener("abort", abort);
      worker.onmessage = ({ data }: MessageEvent<"ready" | { fault: string }>) =>
        settle(data === "ready" ? undefined : data.fault);
      worker.onerror = (event) => {
        event.preventDefault();
        settle(event.message || "it did not start");
      };
      worker.postMessage(setup);
    }).catch((error: unknown) => {
      throw cannotLoad(this.url(name), error);
    });
  }

  forget(): void {
    this.#loaded.clear();
  }
}
