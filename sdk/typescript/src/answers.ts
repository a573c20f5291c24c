/** A supervisor's answers, in the form that the library gives. */
import type { Answer } from "./call";
import { blank, type Failure, readEnvelope, refusal } from "./envelope";

/** A sandbox or a snapshot. */
export interface Resource {
  id: string;
  path: string;
}

/** An id as part of a path. One that is refused is not shown, since it may be a token. */
export function segment(id: unknown): string {
  if (typeof id === "string" && /^[0-9a-f-]{1,64}$/i.test(id)) return id;
  throw refusal("invalid_request", "the id is not one that a supervisor gives", "an id is hexadecimal");
}

export function member(body: Buffer, name: string): unknown {
  const value = (JSON.parse(body.toString()) as Record<string, unknown>)[name];
  if (value === undefined) throw new TypeError(`the answer has no ${name}`);
  return value;
}

export function readRun(body: Buffer): Answer {
  const envelope = readEnvelope(body.toString());
  if (typeof envelope.success !== "boolean") throw new TypeError("not an envelope");
  return { envelope };
}

export function readSandbox(body: Buffer): Answer {
  const id = segment(member(body, "sandbox_id"));
  const { persistent, resumed } = JSON.parse(body.toString()) as { persistent?: boolean; resumed?: string | null };
  const envelope = blank(persistent ? { resumed } : null);
  envelope.execution.engine = member(body, "engine") as string;
  return { envelope, made: { id, path: `sandboxes/${id}` }, sandboxId: id };
}

export const readBody = (body: Buffer): Answer => ({ envelope: blank(), made: body });
export const readResult = (body: Buffer): Answer => ({ envelope: blank(JSON.parse(body.toString())) });
export const readMember =
  (name: string) =>
  (body: Buffer): Answer => ({ envelope: blank(member(body, name)) });

/** For a refusal of something that was asked of a sandbox. */
export function translate(error: Failure): void {
  if (error.exception) error.errorType = "task_error";
  else if (error.errorType === "not_found" && !/has no process|^there is no change/.test(error.message))
    error.errorType = "sandbox_gone";
}
