/** Calls to a supervisor: the route of each operation, and its answer in the form that the library gives. */
import { type Handle, type Operand, Operation } from "./binding";
import { type Answer, Call, type Nudge, type Transport } from "./call";
import type { Endpoint } from "./endpoint";
import { blank, type Failure, readEnvelope, refusal } from "./envelope";
import { exchange, type Route } from "./exchange";
import type { RunOptions } from "./options";

/** A sandbox or a snapshot. */
interface Resource {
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
  return { envelope: blank(), made: { id, path: `sandboxes/${id}` }, sandboxId: id };
}

const readBytes = (body: Buffer): Answer => ({ envelope: blank(), made: body });
const readListing = (body: Buffer): Answer => ({ envelope: blank(member(body, "entries")) });

function translate(error: Failure): void {
  if (error.exception) error.errorType = "task_error";
  else if (error.errorType === "not_found") error.errorType = "sandbox_gone";
}

export class Remote implements Transport {
  readonly callsBack = false;
  readonly #dropped = new FinalizationRegistry<string>((path) => void this.#free(path));

  constructor(readonly endpoint: Endpoint) {}

  /** It rejects only if a listener throws. */
  ask(route: Route, options: RunOptions = {}): Promise<Answer> {
    const call = new Call(options, false);
    call.start(() => exchange(this.endpoint, call, route));
    return call.answer;
  }

  start(call: Call, operation: Operation, text: string, sandbox?: Handle, operand?: Operand): Nudge {
    if (sandbox)
      return exchange(this.endpoint, call, this.#route(operation, text, (sandbox as Resource).path, operand));
    const [path, read] = operation === Operation.Open ? ["sandboxes", readSandbox] : ["runs", readRun];
    return exchange(this.endpoint, call, { method: "POST", path, body: text, read });
  }

  release(snapshot: Handle): Promise<void> {
    this.#dropped.unregister(snapshot);
    return this.#free((snapshot as Resource).path);
  }

  /** A snapshot that cannot be freed goes with its sandboxes. */
  async #free(path: string): Promise<void> {
    await this.ask({ method: "DELETE", path, read: readBytes });
  }

  #readSnapshot(body: Buffer): Answer {
    const id = segment(member(body, "snapshot_id"));
    const made: Resource = { id, path: `snapshots/${id}` };
    this.#dropped.register(made, made.path, made);
    return { envelope: blank(), made };
  }

  #route(operation: Operation, text: string, sandbox: string, operand?: Operand): Route {
    const file = (): string => `${sandbox}/files/${encodeURIComponent(text.toWellFormed())}`;
    const to = (method: Route["method"], path: string, read: Route["read"], body?: Route["body"]): Route => {
      return { method, path, read, body, translate };
    };
    switch (operation) {
      case Operation.LiveRun:
        return to("POST", `${sandbox}/runs`, readRun, text);
      case Operation.Exec:
        return to("POST", `${sandbox}/exec`, readRun, text);
      case Operation.WriteFile:
        return to("PUT", file(), readBytes, operand as Uint8Array);
      case Operation.ReadFile:
        return to("GET", file(), readBytes);
      case Operation.ListFiles:
        return to("GET", `${file()}?list=true`, readListing);
      case Operation.Fork:
        return to("POST", `${sandbox}/fork`, readSandbox);
      case Operation.Snapshot:
        return to("POST", `${sandbox}/snapshot`, (body) => this.#readSnapshot(body));
      case Operation.Restore: {
        const body = JSON.stringify({ snapshot_id: (operand as Resource).id });
        return { method: "POST", path: `${sandbox}/restore`, read: readRun, body };
      }
      default:
        return to("DELETE", sandbox, readRun);
    }
  }
}
