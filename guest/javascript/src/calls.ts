/** Calls to the host. The host alone decides what is allowed. Replies may come in any order. */
import { host } from "#host";

import { Frame } from "./channel";
import type { Caller } from "./engine";
import { mapFrame } from "./stack";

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
  stderr?: string;
  line?: number;
  body: Uint8Array;
}

const waiting = new Map<number, (reply: Reply) => void>();
let lastId = 0;

export function hasCallsPending(): boolean {
  return waiting.size > 0;
}

/** For a task's sandbox, or a live call that has failed. A reply that still comes is skipped. */
export function forgetCalls(): void {
  waiting.clear();
}

/** Waits for the next reply, and hands it to its call. */
export function takeReply(): void {
  const fields = host.receive(1);
  const reply = JSON.parse(fields[0] as string) as Reply;
  reply.body = fields[1] as Uint8Array;
  const deliver = waiting.get(reply.id);
  waiting.delete(reply.id);
  deliver?.(reply);
}

/** The members of a call's head, as JSON without its braces. */
export function members(details: { kind: string } & Record<string, unknown>): string {
  return JSON.stringify(details, (_, value: unknown) =>
    typeof value === "string" ? value.toWellFormed() : value,
  ).slice(1, -1);
}

export function send(head: string, body: string | Uint8Array, deliver: (reply: Reply) => void): number {
  waiting.set(++lastId, deliver);
  host.sendPair(Frame.Call, `{"id":${lastId},${head}}`, body);
  return lastId;
}

export function errorOf(reply: Reply, origin?: Caller): Error {
  const error = reply.error === "denied" ? new Denied(reply.message) : new ToolError(reply.message);
  if (reply.hint) Object.defineProperty(error, "hint", { value: reply.hint });
  if (reply.stderr) Object.assign(error, { stderr: reply.stderr });
  const place = origin && host.place(...origin);
  if (place) error.stack = `${String(error)}\n${mapFrame(`    at ${place.join(":")}`)}`;
  return error;
}

/** A call that is abandoned no longer keeps the run going. */
export function call(head: string, body: string | Uint8Array, origin: Caller): Promise<Reply> & { abandon(): void } {
  const { promise, resolve, reject } = Promise.withResolvers<Reply>();
  const id = send(head, body, (reply) => (reply.error ? reject(errorOf(reply, origin)) : resolve(reply)));
  return Object.assign(promise, { abandon: () => void waiting.delete(id) });
}

/** Returns the reply whether or not it is an error. */
export function callAndWait(details: { kind: string } & Record<string, unknown>, body = ""): Reply {
  let answer: Reply | undefined;
  send(members(details), body.toWellFormed(), (reply) => (answer = reply));
  while (!answer) takeReply();
  return answer;
}
