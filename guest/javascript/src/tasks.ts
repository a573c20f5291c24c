/** Tasks. A declaration only asks: the host decides what each gets. */
import { host } from "#host";

import { Denied, errorOf, type Reply, send, takeReply } from "./calls";
import { Frame } from "./channel";
import { decode, encode } from "./values";

type Body = (...values: unknown[]) => unknown;
type Options = { name?: string } & Record<string, unknown>;

const ENVELOPE_FIELDS = ["success", "result", "error", "stdout", "stderr", "files", "outputs", "execution"];

export const bodies = new Map<string, Body>();
export const taskNames = new Map<unknown, string>();
export const calledAtTopLevel = new Set<string>();
const asks: Record<string, object> = Object.create(null) as Record<string, object>;
let isCapsule = false;
let isFixed = false;
let isForbidden = false;

export function forbidTasks(): void {
  isForbidden = true;
}

export function fixTable(): void {
  isFixed = true;
}

/** Gives the host the tasks so far, and the state that they start from. */
export function declareToHost(isFinal: boolean): void {
  if (isFixed) return;
  if (host.exportState()) throw new Error("the state of the top level cannot be copied");
  host.send(Frame.Tasks, encode({ tasks: asks, capsule: isCapsule, final: isFinal }));
  isFixed = isFinal;
}

function call(name: string, values: unknown[], isAsync: boolean): unknown {
  if (!isFixed) calledAtTopLevel.add(name);
  declareToHost(false);
  let envelope: Record<string, unknown> | undefined;
  let resolve: ((envelope: unknown) => void) | undefined;
  send(
    `"kind":"task","name":${encode(name)}${isAsync ? "" : ',"wait":true'}`,
    `[${encode(values)}]`,
    (reply: Reply) => {
      if (reply.error) throw errorOf(reply);
      envelope = decode(host.decodeUtf8(reply.body)) as Record<string, unknown>;
      resolve?.(envelope);
    },
  );
  function wait(): Record<string, unknown> {
    while (!envelope) takeReply();
    return envelope;
  }
  if (!isAsync) return wait();
  // Capsule's tasks answer at once even when they are async, so reading a field of the promise waits for it.
  const promise = new Promise((done) => (resolve = done));
  if (isCapsule)
    for (const field of ENVELOPE_FIELDS) void Object.defineProperty(promise, field, { get: () => wait()[field] });
  return promise;
}

function writableUnlessSaid(entry: unknown): unknown {
  if (typeof entry === "string") return /:r[ow]$/.test(entry) ? entry : `${entry}:rw`;
  return { ...(entry as object), mode: (entry as { mode?: string }).mode ?? "rw" };
}

function declare(options: Options | Body, body: Body | undefined, forCapsule: boolean): Body {
  if (typeof options === "function") return declare({}, options, forCapsule);
  if (typeof body !== "function") throw new TypeError("task() takes options and a function");
  const { name = body.name, ...rest } = options;
  if (isForbidden) {
    const hint = "call the function itself, or run the code outside a live sandbox";
    throw Object.defineProperty(new Denied("a task cannot be declared in a live sandbox"), "hint", { value: hint });
  }
  if (isFixed) throw new Denied(`the task ${name} is declared too late: declare every task at the top level`);
  if (!name || bodies.has(name)) throw new TypeError(name ? `two tasks are named ${name}` : "a task needs a name");
  if (typeof rest.timeout === "number") rest.timeout = `${rest.timeout}ms`;
  if (forCapsule && Array.isArray(rest.allowedFiles)) rest.allowedFiles = rest.allowedFiles.map(writableUnlessSaid);
  const given = Object.entries(rest).filter(([, value]) => value !== undefined && value !== null);
  asks[name] = Object.fromEntries(given.map(([key, value]) => [key.replace(/[A-Z]/g, "_$&").toLowerCase(), value]));
  bodies.set(name, body);
  isCapsule ||= forCapsule;

  const isAsync = body.constructor.name === "AsyncFunction";
  const caller: Body = (...values) => call(name, values, isAsync);
  taskNames.set(caller, name);
  return caller;
}

/** Declares a function that runs in a sandbox of its own. Calling it gives its envelope; if it is async, as a promise. */
export const task = (options: Options | Body, body?: Body): Body => declare(options, body, false);
export const capsuleTask = (options: Options, body: Body): Body => declare(options, body, true);
