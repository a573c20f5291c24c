/** One call, to the library or a supervisor: its output, its cancelling and its answer. */
import { inspect, types } from "node:util";

import type { Handle, Operand, Operation } from "./binding";
import { Callbacks } from "./callbacks";
import { type Envelope, refusal, RunError } from "./envelope";
import type { RunOptions } from "./options";
import { unwatch, watch } from "./waiting";

export interface Answer {
  envelope: Envelope;
  /** A sandbox, a snapshot, an open file, a watch, or the bytes that were read. */
  made?: Handle | undefined;
  sandboxId?: string | undefined;
}

/** What a call asks for. Each operation takes what its function in cloche.h does. */
export interface Order {
  operation: Operation;
  /** A request or a path. */
  text?: string;
  /** A sandbox, an open file or a watch. */
  subject?: Handle | undefined;
  operand?: Operand;
  process?: number;
  numbers?: number[];
}

/** Says how much more of a call's output has been heard, or cancels it. */
export type Nudge = (heard: number, cancel: boolean) => void;

/** Where calls go. What they make are handles that only it can read. */
export interface Transport {
  /** Whether it calls the caller's functions, other than listeners. */
  readonly callsBack: boolean;
  /** Whether a paused sandbox is frozen in this process. */
  readonly freezes?: boolean;
  /** It ends the call later, or throws. */
  start(call: Call, order: Order): Nudge;
  /** Frees a snapshot, an open file or a watch. */
  release(handle: Handle): void | Promise<void>;
}

/** The code is told a name and a message, and never the stack. */
export function explain(error: unknown): string {
  try {
    const isError = types.isNativeError(error) || error instanceof Error;
    return (isError || typeof error === "string" ? String(error) : inspect(error, { depth: 0 })).replaceAll(
      "\0",
      "\ufffd",
    );
  } catch {
    return "Error";
  }
}

export class Call {
  /** It rejects only after abandon(), as when a listener throws. */
  readonly answer: Promise<Answer>;
  #resolve!: (answer: Answer) => void;
  #reject!: (error: unknown) => void;

  readonly #options: Pick<RunOptions, "id" | "signal" | "onStdout" | "onStderr">;
  readonly #callbacks: Callbacks | undefined;
  #nudge: Nudge | undefined;
  #state: "new" | "started" | "over" = "new";
  #isCancelled = false;
  /** Settles when the listeners have had all the output so far. */
  #heard: Promise<void> | undefined;
  #stopHearing: (() => void) | undefined;
  #thrown: { error: unknown } | undefined;

  constructor({ id, signal, onStdout, onStderr }: RunOptions, callsBack: boolean, sandbox?: object) {
    this.answer = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject]));
    this.#options = { id, signal, onStdout, onStderr };
    if (callsBack || this.streams) this.#callbacks = new Callbacks(sandbox);
    if (signal?.aborted) this.cancel();
    else if (signal) watch(signal, this);
  }

  get streams(): boolean {
    return !!(this.#options.onStdout ?? this.#options.onStderr);
  }

  /** Does nothing if the call was cancelled while it waited. */
  start(begin: () => Nudge): void {
    if (this.#state !== "new") return;
    try {
      this.#nudge = begin();
      this.#state = "started";
    } catch (error) {
      const cause =
        error instanceof RunError
          ? error
          : refusal("unavailable", `cannot start the call: ${(error as Error).message}`);
      this.refuse(cause);
    }
  }

  cancel(): void {
    this.#isCancelled = true;
    if (this.#state === "new") this.refuse(refusal("cancelled", "the call was cancelled before it began"));
    else if (this.#state === "started") this.#nudge?.(0, true);
    this.#stopHearing?.();
  }

  /** Cancels it, and has its answer reject. */
  abandon(error: unknown): void {
    this.#thrown = { error };
    this.cancel();
  }

  /** Runs one of the caller's functions, in the caller's context. */
  invoke(callback: () => unknown): Promise<unknown> | undefined {
    return this.#callbacks?.invoke(callback);
  }

  /** Answers, once the listeners have had the output. */
  end(answer: Answer): void {
    if (!this.#heard || this.#isCancelled) return this.#finish(answer);
    this.#stopHearing = () => this.#finish(answer);
    void this.#heard.then(this.#stopHearing);
  }

  refuse({ envelope }: RunError): void {
    envelope.id = this.#options.id ?? null;
    this.end({ envelope });
  }

  #finish(answer: Answer): void {
    this.#state = "over";
    this.#callbacks?.end();
    if (this.#options.signal) unwatch(this.#options.signal, this);
    if (this.#thrown) this.#reject(this.#thrown.error);
    else this.#resolve(answer);
  }

  hear(text: string, stream: 1 | 2, size: number): void {
    const listener = stream === 1 ? this.#options.onStdout : this.#options.onStderr;
    const tell = async (): Promise<void> => {
      try {
        if (listener && !this.#thrown) await this.invoke(() => listener(text));
      } catch (error) {
        this.abandon(error);
      }
      this.#nudge?.(size, false);
    };
    this.#heard = this.#heard?.then(tell) ?? tell();
  }
}
