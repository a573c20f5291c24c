/** Calls into the library, in this process, and the tool calls that come of them. */
import { AsyncResource } from "node:async_hooks";

import { askerOf } from "./approval";
import { type Binding, type Event, EventKind, type Handle, load, Operation } from "./binding";
import { type Call, explain, type Nudge, type Order, type Transport } from "./call";
import { readEnvelope, refusal, type RunError } from "./envelope";
import type { RunOptions } from "./options";
import { readPath } from "./request";
import { readTools, type Tool, writeSettings } from "./tools";
import { decode, encode } from "./values";

/** What answers tool calls: a job, or between its runs a sandbox. */
interface Server {
  call: Pick<Call, "invoke">;
  tools: Tool[];
  /** Tool calls are kept while the run lasts, so that the collector never answers one before its timeout does. */
  unanswered: Set<Handle>;
}

let binding: Binding;
let lastId = 0;
const started = new Map<number, Server & { call: Call }>();
/** By the job that opened the sandbox. Weak, since a tool often refers to its sandbox, which must still be collected. */
const betweenRuns = new Map<number, WeakRef<Server>>();
const collected = new FinalizationRegistry<number>((id) => betweenRuns.delete(id));

async function serve({ call, tools, unanswered }: Server, tool: number, args: string, handle: Handle): Promise<void> {
  unanswered.add(handle);
  try {
    binding.answer(handle, true, encode(await call.invoke(() => tools[tool].run(decode(args)))));
  } catch (error) {
    binding.answer(handle, false, explain(error));
  }
  unanswered.delete(handle);
}

function withoutEnvelope(policyError: string | undefined): RunError {
  if (policyError === undefined) return refusal("unavailable", "memory or descriptors have run out");
  const [message, hint] = policyError.split("\nhint: ");
  return refusal("invalid_request", message, hint);
}

function dispatch(...event: Event): void {
  const job = started.get(event[1]);
  if (event[0] === EventKind.Tool) {
    const server = job ?? betweenRuns.get(event[5])?.deref();
    if (server) return void serve(server, event[3], event[2], event[4]);
    return binding.answer(event[4], false, "its run has ended");
  }
  if (!job) return;
  if (event[0] === EventKind.Output) return job.call.hear(event[2], event[3], event[4]);
  started.delete(event[1]);
  if (event[2] === undefined) return job.call.refuse(withoutEnvelope(event[3]));
  try {
    job.call.end({ envelope: readEnvelope(event[2]), made: event[3], sandboxId: event[4] });
  } catch (error) {
    job.call.refuse(refusal("internal", `cannot read the envelope: ${explain(error)}`));
  }
}

/** The library, with a policy file and the caller's functions. */
export class Embedded implements Transport {
  readonly freezes = true;
  readonly #tools: Tool[] = [];
  readonly #policy: string[] | undefined;
  #betweenRuns: Server | undefined;

  constructor({ policy, tools, onApproval }: RunOptions) {
    if (policy == null && tools == null && onApproval == null) return;
    this.#policy = [policy == null ? "" : readPath(policy, "policy")];
    for (const [name, tool] of readTools(tools ?? {})) {
      this.#policy.push(name, writeSettings(name, tool));
      this.#tools.push(tool);
    }
    if (onApproval == null) return;
    this.#policy.push("", "");
    this.#tools.push(askerOf(onApproval));
  }

  get callsBack(): boolean {
    return this.#tools.length > 0;
  }

  start(call: Call, { operation, text = "", subject, operand, process, numbers = [] }: Order): Nudge {
    const id = ++lastId;
    binding ??= load(dispatch);
    if (operation <= Operation.Open) operand = this.#policy;
    binding.start(id, operation, text, subject, operand, call.streams, process, ...numbers);
    started.set(id, { call, tools: this.#tools, unanswered: new Set() });
    if ((operation === Operation.Open || operation === Operation.Attach) && this.callsBack) this.#serveBetweenRuns(id);
    return (heard, cancel) => binding.nudge(id, heard, cancel);
  }

  /** In the context of whoever opened the sandbox. */
  #serveBetweenRuns(id: number): void {
    const context = new AsyncResource("cloche");
    const invoke = async (callback: () => unknown): Promise<unknown> => await context.runInAsyncScope(callback);
    this.#betweenRuns = { call: { invoke }, tools: this.#tools, unanswered: new Set() };
    betweenRuns.set(id, new WeakRef(this.#betweenRuns));
    collected.register(this.#betweenRuns, id);
  }

  release(handle: Handle): void {
    binding.release(handle);
  }
}
