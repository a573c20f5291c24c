/** One call of the library: its output, its tools, its cancelling and its answer. */
import { inspect, types } from "node:util";

import { type Binding, type Event, EventKind, type Handle, load, type Operand, type Operation } from "./binding";
import { Callbacks } from "./callbacks";
import { type Envelope, readEnvelope, refusal } from "./envelope";
import type { RunOptions } from "./options";
import { readPath } from "./request";
import { readTools, type Tool, writeSettings } from "./tools";
import { decode, encode } from "./values";

export interface Answer {
  envelope: Envelope;
  /** A sandbox, a snapshot or a file's bytes. */
  made?: Handle | undefined;
  sandboxId?: string | undefined;
}

export interface Policy {
  tools: Tool[];
  operand: string[] | undefined;
}

export function readPolicy({ policy, tools }: RunOptions): Policy {
  if (policy == null && tools == null) return { tools: [], operand: undefined };
  const entries = readTools(tools ?? {});
  const settings = entries.flatMap(([name, tool]) => [name, writeSettings(name, tool)]);
  return {
    tools: entries.map(([, tool]) => tool),
    operand: [policy == null ? "" : readPath(policy, "policy"), ...settings],
  };
}

let binding: Binding;
let lastId = 0;
const started = new Map<number, Call>();

export const release = (handle: Handle): void => binding.release(handle);

function dispatch(...event: Event): void {
  const call = started.get(event[1]);
  if (call) call.receive(event);
  else if (event[0] === EventKind.Tool) binding.answer(event[4], false, "its run has ended");
}

/** The code is told a name and a message, and never the stack. */
function explain(error: unknown): string {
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

/** One listener for a signal, however many calls share it: past ten, Node warns of a leak. */
const watchers = new WeakMap<AbortSignal, Set<Call>>();

function watch(signal: AbortSignal, call: Call): void {
  const calls = watchers.get(signal) ?? new Set();
  if (calls.size === 0) signal.addEventListener("abort", onAbort);
  watchers.set(signal, calls.add(call));
}

function unwatch(signal: AbortSignal, call: Call): void {
  const calls = watchers.get(signal);
  if (calls?.delete(call) && calls.size === 0) signal.removeEventListener("abort", onAbort);
}

function onAbort(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call.cancel();
}

export class Call {
  /** It rejects only after abandon(), as when a listener throws. */
  readonly answer: Promise<Answer>;
  #resolve!: (answer: Answer) => void;
  #reject!: (error: unknown) => void;

  readonly #id = ++lastId;
  readonly #options: Pick<RunOptions, "id" | "signal" | "onStdout" | "onStderr">;
  readonly #tools: Tool[];
  readonly #callbacks: Callbacks | undefined;
  /** Calls are kept while the run lasts, so that the collector never answers one before its timeout does. */
  readonly #unanswered = new Set<Handle>();
  #state: "new" | "started" | "over" = "new";
  #isCancelled = false;
  /** Settles when the listeners have had all the output so far. */
  #heard: Promise<void> | undefined;
  #stopHearing: (() => void) | undefined;
  #thrown: { error: unknown } | undefined;

  constructor({ id, signal, onStdout, onStderr }: RunOptions, tools: Tool[], sandbox?: object) {
    this.answer = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject]));
    this.#options = { id, signal, onStdout, onStderr };
    this.#tools = tools;
    if (tools.length || onStdout || onStderr) this.#callbacks = new Callbacks(sandbox);
    if (signal?.aborted) this.cancel();
    else if (signal) watch(signal, this);
  }

  /** Does nothing if the call was cancelled while it waited. */
  start(operation: Operation, text: string, sandbox?: Handle, operand?: Operand): void {
    if (this.#state !== "new") return;
    try {
      binding ??= load(dispatch);
      binding.start(this.#id, operation, text, sandbox, operand, !!(this.#options.onStdout ?? this.#options.onStderr));
    } catch (error) {
      const envelope = (error as { envelope?: Envelope }).envelope;
      return this.#refuse(
        envelope ?? refusal("unavailable", `cannot start the call: ${(error as Error).message}`).envelope,
      );
    }
    this.#state = "started";
    started.set(this.#id, this);
  }

  cancel(): void {
    this.#isCancelled = true;
    if (this.#state === "new") this.#refuse(refusal("cancelled", "the call was cancelled before it began").envelope);
    else if (this.#state === "started") binding.nudge(this.#id, 0, true);
    this.#stopHearing?.();
  }

  /** Cancels it, and has its answer reject. */
  abandon(error: unknown): void {
    this.#thrown = { error };
    this.cancel();
  }

  receive(event: Event): void {
    if (event[0] === EventKind.Output) return this.#hear(event[2], event[3], event[4]);
    if (event[0] === EventKind.Tool) return void this.#serve(this.#tools[event[3]], event[2], event[4]);
    started.delete(this.#id);
    if (event[2] === undefined) return this.#refuse(withoutEnvelope(event[3]));
    let answer: Answer;
    try {
      answer = { envelope: readEnvelope(event[2]), made: event[3], sandboxId: event[4] };
    } catch (error) {
      return this.#refuse(refusal("internal", `cannot read the envelope: ${explain(error)}`).envelope);
    }
    if (!this.#heard || this.#isCancelled) return this.#finish(answer);
    this.#stopHearing = () => this.#finish(answer);
    void this.#heard.then(this.#stopHearing);
  }

  #refuse(envelope: Envelope): void {
    envelope.id = this.#options.id ?? null;
    this.#finish({ envelope });
  }

  #finish(answer: Answer): void {
    this.#state = "over";
    this.#callbacks?.end();
    if (this.#options.signal) unwatch(this.#options.signal, this);
    if (this.#thrown) this.#reject(this.#thrown.error);
    else this.#resolve(answer);
  }

  #hear(text: string, stream: 1 | 2, size: number): void {
    const listener = stream === 1 ? this.#options.onStdout : this.#options.onStderr;
    const tell = async (): Promise<void> => {
      try {
        if (listener && !this.#thrown) await this.#callbacks?.invoke(() => listener(text));
      } catch (error) {
        this.abandon(error);
      }
      binding.nudge(this.#id, size, false);
    };
    this.#heard = this.#heard?.then(tell) ?? tell();
  }

  async #serve(tool: Tool, args: string, call: Handle): Promise<void> {
    this.#unanswered.add(call);
    try {
      binding.answer(call, true, encode(await this.#callbacks?.invoke(() => tool.run(decode(args)))));
    } catch (error) {
      binding.answer(call, false, explain(error));
    }
    this.#unanswered.delete(call);
  }
}

function withoutEnvelope(policyError: string | undefined): Envelope {
  if (policyError === undefined) return refusal("unavailable", "memory or descriptors have run out").envelope;
  const [message, hint] = policyError.split("\nhint: ");
  return refusal("invalid_request", message, hint).envelope;
}
