/** One run: the page does what the supervisor's notices ask, and tells it what comes of that. */

import { type Call, explain } from "../src/call";
import { type ErrorType, RunError } from "../src/envelope";
import type { Tool } from "../src/tools";
import { decode, encode } from "../src/values";
import { messageOf } from "./assets";
import { type Bytes, type Fields, textOf, writeFields } from "./frames";
import { Answer, Ending, type Host, Notice } from "./host";
import { type Answered, type Compiled, type Kind, type Launch, sourceKey } from "./messages";
import { type CompileRust, compileRust } from "./rust";
import { after, canWait, Sandbox, type Timer, type Watcher } from "./sandbox";
import type { TypeScript } from "./typescript";

/** A short timeout is meant for the code, not for its compiler. */
const LEAST_COMPILE_TIME = 30_000;

/** What the runs of one Runner share. */
export interface Services {
  typescript: TypeScript;
  rust: CompileRust | undefined;
  /** A Worker that has run nothing. */
  takeWorker(kind: Kind): Promise<Worker>;
  /** Says why the arguments do not fit, or nothing. */
  checkSchema(name: string, schema: string, args: string, ended: AbortSignal): Promise<string | undefined>;
  /** Lets another run start while this one is in a tool, which may be waiting for it. */
  lendTurn(isLent: boolean): void;
}

export class Run implements Watcher {
  readonly #envelope = Promise.withResolvers<string>();
  /** Aborted as each attempt, or the run, ends. */
  #attempt = new AbortController();
  #sandbox: Sandbox | undefined;
  #compileTime = LEAST_COMPILE_TIME;
  #sources: [name: string, text: string][] = [];
  /** One for each tool that is running. */
  readonly #timers = new Set<Timer>();
  #isActing = false;
  #isOver = false;

  constructor(
    readonly services: Services,
    readonly supervisor: Host,
    readonly notices: [Notice, Fields][],
    readonly call: Call,
    readonly tools: ReadonlyMap<string, Tool>,
    readonly opening: Bytes,
  ) {}

  /** Resolves to the envelope's JSON. It rejects only if the supervisor itself fails. */
  start(): Promise<string> {
    this.#tell(this.opening, (supervisor) => {
      this.#compileTime = Math.max(supervisor.run_open(canWait()), LEAST_COMPILE_TIME);
      supervisor.run_list_sources();
    });
    return this.#envelope.promise;
  }

  hear(frames: Bytes): void {
    this.#tell(frames, (supervisor) => supervisor.run_hear());
  }

  timeUp(): void {
    this.#tell(writeFields(), (supervisor) => supervisor.run_stop(Ending.Timeout));
  }

  fail(type: ErrorType, message: string, hint = ""): void {
    this.#tell(writeFields(type, message, hint), (supervisor) => supervisor.run_stop(Ending.None));
  }

  cancel(): void {
    this.#sandbox?.salvage();
    this.fail("cancelled", "the run was cancelled");
  }

  #tell(bytes: Bytes, what: (supervisor: Host["exports"]) => void): void {
    if (this.#isOver) return;
    try {
      what(this.supervisor.given(bytes));
      if (!this.#isActing) this.#act();
    } catch (error) {
      this.#isOver = true;
      this.#endAttempt();
      this.#envelope.reject(error);
    }
  }

  /** A tool or a listener may cancel the run from inside this, which adds notices. */
  #act(): void {
    this.#isActing = true;
    let printed = "";
    let stream = 0;
    const show = (): void => {
      if (printed) this.call.hear(printed, stream === 1 ? 1 : 2, 0);
      printed = "";
    };
    for (const [index, [notice, fields]] of this.notices.entries()) {
      if (notice !== Notice.Output) {
        show();
        this.#obey(notice, fields);
      } else if (this.call.streams) {
        const to = fields.number();
        if (to !== stream) show();
        stream = to;
        printed += fields.text();
      }
      if (index === this.notices.length - 1) show();
    }
    this.notices.length = 0;
    this.#isActing = false;
  }

  #obey(notice: Notice, fields: Fields): void {
    switch (notice) {
      case Notice.Source:
        return void this.#sources.push([fields.text(), fields.text()]);
      case Notice.Compile:
        return this.#answer(fields.number(), (ended) => this.#compile(fields, ended));
      case Notice.Rust:
        return this.#answer(0, (ended) => compileRust(this.services.rust, textOf(fields.rest), ended));
      case Notice.Tool:
        return this.#answer(fields.number(), (ended) => this.#serveTool(fields, ended));
      case Notice.Launch:
        return this.#inBackground((ended) => this.#launch(fields, ended));
      case Notice.Reply:
        return this.#sandbox?.send(fields.rest);
      case Notice.Over:
        return this.#endAttempt();
      case Notice.Envelope:
        this.#isOver = true;
        this.#endAttempt();
        return this.#envelope.resolve(textOf(fields.rest));
    }
  }

  #forget(timer: Timer): void {
    clearTimeout(timer);
    if (this.#timers.delete(timer) && this.#timers.size === 0) this.services.lendTurn(false);
  }

  #endAttempt(): void {
    this.#sandbox?.destroy();
    this.#sandbox = undefined;
    for (const timer of this.#timers) this.#forget(timer);
    this.#attempt.abort();
    this.#attempt = new AbortController();
  }

  /** It starts once the notices in hand have been obeyed, and not at all if they ended the attempt. */
  #inBackground(work: (ended: AbortSignal) => Promise<void>): void {
    const ended = this.#attempt.signal;
    Promise.resolve()
      .then(() => (ended.aborted ? undefined : work(ended)))
      .catch((error: unknown) => {
        if (ended.aborted) return;
        if (!(error instanceof RunError)) return this.fail("internal", messageOf(error));
        const { errorType, message, hint } = error.envelope.error;
        this.fail(errorType, message, hint ?? "");
      });
  }

  #answer(call: number, work: (ended: AbortSignal) => Promise<Answered>): void {
    this.#inBackground(async (ended) => {
      const [answer, fields] = await work(ended);
      if (!ended.aborted) this.#tell(fields, (supervisor) => supervisor.run_answer(call, answer));
    });
  }

  async #compile(fields: Fields, ended: AbortSignal): Promise<Answered> {
    const compiled = await this.services.typescript.compile(fields.text(), fields.text(), this.#compileTime, ended);
    return fields.number() ? compiled.map : compiled.code;
  }

  async #serveTool(fields: Fields, ended: AbortSignal): Promise<Answered> {
    const [timeout, name, args, schema] = [fields.number(), fields.text(), fields.text(), fields.text()];
    const serve = async (): Promise<Answered> => {
      const unfit = schema && (await this.services.checkSchema(name, schema, args, ended));
      if (unfit || ended.aborted) return [Answer.Rejected, writeFields(unfit ?? "")];
      try {
        return [Answer.Done, writeFields(encode(await this.tools.get(name)!.run(decode(args))))];
      } catch (error) {
        return [Answer.Failed, writeFields(explain(error))];
      }
    };
    const { promise, resolve } = Promise.withResolvers<Answered>();
    const timer = after(timeout, () => resolve([Answer.Late, writeFields()]));
    if (this.#timers.add(timer).size === 1) this.services.lendTurn(true);
    const answered = await Promise.race([serve(), promise]);
    this.#forget(timer);
    return answered;
  }

  /** Loading the compiler must not fall in the run's time. A guest that cannot wait takes its sources compiled. */
  async #provide(ended: AbortSignal): Promise<Map<string, Compiled>> {
    const { typescript } = this.services;
    const compiled = new Map<string, Compiled>();
    if (this.#sources.length) await typescript.prepare();
    const deadline = performance.now() + this.#compileTime;
    for (const [name, text] of canWait() ? [] : this.#sources) {
      compiled.set(sourceKey(name, text), await typescript.compile(name, text, deadline - performance.now(), ended));
    }
    return compiled;
  }

  async #launch(fields: Fields, ended: AbortSignal): Promise<void> {
    const [timeout, ram, kind] = [fields.number(), fields.number(), fields.text() as Kind];
    const [module, entry] = [fields.bytes(), fields.text()];
    const launch: Launch = { ram, module, entry, arguments: fields.bytes(), frames: fields.bytes() };
    const compiled = await this.#provide(ended);
    const worker = await this.services.takeWorker(kind);
    if (ended.aborted) return worker.terminate();
    this.#sandbox = new Sandbox(worker, this, timeout);
    this.#sandbox.start(launch, canWait() ? undefined : { opening: this.opening, compiled });
  }
}
