/** Calls to the host. The host alone decides what is allowed. Replies may come in any order. */
import { Frame, sendFields } from "./channel";
import { host } from "./host";

export class Denied extends Error {
  declare hint?: string;
}
export class ToolError extends Error {}
for (const type of [Denied, ToolError]) {
  Object.defineProperty(type.prototype, "name", { value: type.name, writable: true, configurable: true });
}

export interface Reply {
  id: number;
  error?: string;
  message: string;
  hint?: string;
  line?: number;
  body: Uint8Array;
}

type Details = { kind: string } & Record<string, unknown>;

const waiting = new Map<number, (reply: Reply) => void>();
let lastId = 0;

export function hasCallsPending(): boolean {
  return waiting.size > 0;
}

/** Waits for the next reply, and hands it to its call. */
export function takeReply(): void {
  const [head, body] = host.receive(1) as [string, Uint8Array];
  const reply: Reply = { ...(JSON.parse(head) as Reply), body };
  const deliver = waiting.get(reply.id);
  waiting.delete(reply.id);
  deliver?.(reply);
}

function send(details: Details, body: string | Uint8Array, deliver: (reply: Reply) => void): void {
  waiting.set(++lastId, deliver);
  const head = JSON.stringify({ id: lastId, ...details }, (_, value: unknown) =>
    typeof value === "string" ? value.toWellFormed() : value,
  );
  sendFields(Frame.Call, head, body);
}

/** `origin` was made where the call was, so its stack has the caller's line. */
export function errorOf(reply: Reply, origin?: Error): Error {
  const error = reply.error === "denied" ? new Denied(reply.message) : new ToolError(reply.message);
  if (reply.hint) Object.defineProperty(error, "hint", { value: reply.hint });
  if (origin) error.stack = `${String(error)}\n${(origin.stack ?? "").replace(/^.*\n?/, "")}`;
  return error;
}

export function call(details: Details, body: string | Uint8Array = ""): Promise<Reply> {
  const origin = new Error();
  return new Promise((resolve, reject) => {
    send(details, body, (reply) => (reply.error ? reject(errorOf(reply, origin)) : resolve(reply)));
  });
}

/** Returns the reply whether or not it is an error. */
export function callAndWait(details: Details, body: string | Uint8Array = ""): Reply {
  let answer: Reply | undefined;
  send(details, body, (reply) => (answer = reply));
  while (!answer) takeReply();
  return answer;
}
