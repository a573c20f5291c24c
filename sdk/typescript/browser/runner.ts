/** Runs code in the page, each run in a Worker of its own. */

import { Call } from "../src/call";
import { blank, type Envelope, readEnvelope, refusal, RunError } from "../src/envelope";
import type { Content, RunOptions } from "../src/options";
import {
  ATTEMPT,
  envelopeOf,
  type Form,
  RUN,
  splitArguments,
  unknownOption,
  writeRequest,
  wrong,
} from "../src/request";
import { readTools, writeSettings } from "../src/tools";
import { Assets, messageOf } from "./assets";
import { type Fields, writeFields } from "./frames";
import { type Notice, openSupervisor } from "./host";
import type { Kind, Setup } from "./messages";
import { Run, type Services } from "./run";
import { askSupervisor } from "./rust";
import { TypeScript } from "./typescript";

export interface RunnerOptions {
  /** The URL of the folder that holds the runner's files, on the page's own origin. By default, they are beside it. */
  assets?: string | URL | undefined;
  /** Compiles Rust. Its URL must be on the page's own origin. */
  supervisor?: { url: string | URL; token: string } | undefined;
  /** In place of `supervisor`: takes the body of `POST /v1/compile`, and gives its response. */
  compileRust?: ((body: string, signal: AbortSignal) => Promise<Response>) | undefined;
}

export type JsonOptions = Pick<RunOptions, "tools" | "signal" | "onStdout" | "onStderr">;

const OPTIONS = ["assets", "supervisor", "compileRust"];
const JSON_FORM: Form = new Map([...ATTEMPT, ["tools", RUN.get("tools")!]]);
const KINDS = new Map<string, Kind>([
  ["python", "python"],
  ["javascript", "javascript"],
  ["typescript", "javascript"],
  ["rust", "rust"],
  ["wasm", "wasm"],
]);
/** A browser has addresses for only so many WebAssembly memories, so more runs than this wait their turn. */
const AT_ONCE = 8;

const newId = (): string => Buffer.from(crypto.getRandomValues(new Uint8Array(16))).toString("hex");

/** For a refusal that no supervisor wrote. */
const inWireForm = (envelope: Envelope): string =>
  JSON.stringify(envelope).replace(/"[a-z]\w*":/g, (key) => key.replace(/[A-Z]/g, "_$&").toLowerCase());

export class Runner {
  readonly #closed = new AbortController();
  readonly #assets: Assets;
  readonly #services: Services;
  readonly #spares = new Map<Kind, Promise<Worker>>();
  readonly #calls = new Set<Call>();
  readonly #waiting = new Set<() => void>();
  #turns = AT_ONCE;

  /** Loads nothing yet. */
  constructor(options: RunnerOptions = {}) {
    for (const name in options) if (!OPTIONS.includes(name)) throw unknownOption(name, "Runner", OPTIONS);
    this.#assets = new Assets(options.assets);
    this.#services = {
      typescript: new TypeScript(this.#assets, this.#closed.signal),
      rust: options.compileRust ?? (options.supervisor && askSupervisor(options.supervisor)),
      takeWorker: (kind) => this.#takeWorker(kind),
      checkSchema: (...given) => this.#checkSchema(...given),
      lendTurn: (isLent) => this.#addTurns(isLent ? 1 : -1),
    };
  }

  /** Loads what a language needs and readies a Worker, so that its first run is quick. It rejects with a RunError. */
  async prepare(language: "python" | "javascript" | "typescript" | "rust" | "wasm"): Promise<void> {
    const kind = KINDS.get(language);
    if (!kind) throw wrong("language", "python, javascript, typescript, rust or wasm", language);
    await Promise.all([this.#spare(kind), language === "typescript" && this.#services.typescript.prepare()]);
  }

  /** Runs code in a fresh sandbox. A failed run is returned, not thrown. */
  run<Result = unknown>(code: Content | null | undefined, options?: RunOptions): Promise<Envelope<Result>>;
  run<Result = unknown>(options: RunOptions): Promise<Envelope<Result>>;
  async run(first: unknown, second?: RunOptions): Promise<Envelope> {
    const [code, options] = splitArguments(first, second);
    const answer = await this.#submit(options, () => {
      const request = writeRequest("run()", RUN, options, ["code", code]);
      const grant = (["policy", "onApproval"] as const).find((name) => options[name] != null);
      if (grant) throw refusal("invalid_request", `a browser cannot honour ${grant}`, "run it on a supervisor");
      return request;
    });
    return typeof answer === "string" ? readEnvelope(answer) : answer;
  }

  /** The same from a request's JSON to its envelope's, as `POST /v1/runs` has them. */
  async runJson(request: string, options: JsonOptions = {}): Promise<string> {
    const answer = await this.#submit(options, () => {
      writeRequest("runJson()", JSON_FORM, options);
      if (typeof request !== "string") throw wrong("the request", "JSON text", request);
      return request;
    });
    return typeof answer === "string" ? answer : inWireForm(answer);
  }

  /** Cancels the runs under way, and ends every Worker. */
  close(): void {
    for (const call of this.#calls) call.cancel();
    for (const spare of this.#spares.values()) spare.then((worker) => worker.terminate()).catch(() => {});
    this.#spares.clear();
    this.#closed.abort();
    this.#assets.forget();
  }

  /** The envelope's JSON, or a refusal from before there was a supervisor. */
  async #submit(options: RunOptions, write: () => string): Promise<string | Envelope> {
    let tools, opening;
    try {
      const request = write();
      if (this.#closed.signal.aborted) throw refusal("unavailable", "the runner has been closed", "make another");
      tools = readTools(options.tools ?? {});
      opening = writeFields(newId(), request, ...tools.flatMap(([name, tool]) => [name, writeSettings(name, tool)]));
    } catch (error) {
      return envelopeOf(error, options);
    }

    const call = new Call(options, false);
    let text: string | undefined;
    const perform = async (): Promise<void> => {
      const notices: [Notice, Fields][] = [];
      const supervisor = await openSupervisor(await this.#assets.module("host"), notices);
      const run = new Run(this.#services, supervisor, notices, call, new Map(tools), opening);
      let answer: Promise<string> | undefined;
      call.start(() => {
        answer = run.start();
        return (_, cancel) => cancel && run.cancel();
      });
      if ((text = await answer)) call.end({ envelope: blank() });
    };
    const begin = (): void => {
      perform()
        .catch((error) => call.refuse(error instanceof RunError ? error : refusal("internal", messageOf(error))))
        .finally(() => this.#addTurns(1));
    };
    this.#calls.add(call);
    this.#waiting.add(begin);
    this.#addTurns(0);
    try {
      const { envelope } = await call.answer;
      return text ?? envelope;
    } finally {
      this.#calls.delete(call);
      this.#waiting.delete(begin);
    }
  }

  #addTurns(count: number): void {
    this.#turns += count;
    for (const begin of this.#waiting) {
      if (this.#turns <= 0) return;
      this.#turns--;
      this.#waiting.delete(begin);
      begin();
    }
  }

  #spare(kind: Kind): Promise<Worker> {
    const start = async (): Promise<Worker> => {
      const [host, snapshot] = await Promise.all([
        this.#assets.module("host"),
        kind === "wasm" || kind === "rust" ? undefined : this.#assets.snapshot(kind),
      ]);
      return this.#assets.start("worker.js", { kind, host, snapshot } satisfies Setup, this.#closed.signal);
    };
    if (!this.#spares.has(kind)) {
      const spare = start();
      this.#spares.set(kind, spare);
      spare.catch(() => this.#spares.get(kind) === spare && this.#spares.delete(kind));
    }
    return this.#spares.get(kind)!;
  }

  async #takeWorker(kind: Kind): Promise<Worker> {
    const spare = this.#spare(kind);
    this.#spares.delete(kind);
    const worker = await spare;
    if (!this.#closed.signal.aborted) void this.#spare(kind);
    return worker;
  }

  /** In a sandbox of its own, since a schema's patterns would run on the guest's text. */
  async #checkSchema(name: string, schema: string, args: string, signal: AbortSignal): Promise<string | undefined> {
    const options = { language: "javascript", input: [schema, args], timeout: 5000, signal };
    const { result, error } = await this.run("require('cloche:schema').check(...cloche.input)", options);
    if (error) return `the arguments of ${name} could not be checked: ${error.message}`;
    if (result !== true) return `the arguments do not fit the schema of ${name}: ${String(result).slice(0, 400)}`;
  }
}
