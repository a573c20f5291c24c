/** One request to a supervisor, and its answer or refusal. */
import type { ClientRequest, IncomingMessage, OutgoingHttpHeaders } from "node:http";
import type { Socket } from "node:net";

import { type Answer, Call, type Nudge } from "./call";
import type { Endpoint } from "./endpoint";
import { blank, type ErrorType, type Failure, refusal, type RunError } from "./envelope";
import { inOptions } from "./hints";
import type { RunOptions } from "./options";

export interface Route {
  method: "GET" | "POST" | "PUT" | "DELETE";
  path: string;
  /** JSON; bytes; or a function that writes bytes and ends the request, once there is a connection. */
  body?: string | Uint8Array | ((request: ClientRequest) => void);
  /** Takes over the response of a success, in place of read(). */
  follow?(response: IncomingMessage): Answer;
  /** Takes the data of each `tool` event. */
  onTool?: ((data: string) => void) | undefined;
  /** The connection is to become a tunnel, which is what the call makes. */
  upgrades?: boolean;
  /** For the body of a success. */
  read(body: Buffer): Answer;
  /** Puts a refusal as the library would. */
  translate?(error: Failure): void;
}

const CONNECT_TIMEOUT = 10_000;
/** Past this much, the stream waits for its listeners. */
const MAX_UNHEARD = 256 * 1024;
/** For a refusal that is a proxy's, and so has none of our JSON. */
const ERROR_TYPES: Record<number, ErrorType> = {
  401: "unauthorized",
  403: "denied",
  413: "invalid_request",
  429: "busy",
};

/** Gives a function that takes a stream's text, in pieces of any size. */
export function eventReader(onEvent: (name: string, data: string) => void): (text: string) => void {
  let [unfinished, name, data] = ["", "", ""];
  return (text) => {
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() as string;
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice(6).trim();
      else if (line.startsWith("data:")) data += `${line.slice(5)}\n`;
      else if (line === "" || line === "\r") {
        onEvent(name, data);
        name = data = "";
      }
    }
  };
}

export function readRefusal(body: Buffer | string): RunError {
  const { error } = JSON.parse(body.toString()) as { error: Omit<Failure, "errorType"> & { error_type: ErrorType } };
  if (typeof error.error_type !== "string" || typeof error.message !== "string") throw new TypeError("not a refusal");
  const refused = refusal(error.error_type, error.message, error.hint && inOptions(error.hint));
  refused.envelope.error.exception = error.exception ?? null;
  return refused;
}

class Exchange {
  #request!: ClientRequest;
  #response: IncomingMessage | undefined;
  #isSent = false;
  #isOver = false;
  #unheard = 0;

  constructor(
    readonly endpoint: Endpoint,
    readonly call: Call,
    readonly route: Route,
  ) {}

  send(): void {
    const { method, path, body } = this.route;
    const headers: OutgoingHttpHeaders = this.call.streams || this.route.onTool ? { accept: "text/event-stream" } : {};
    if (body !== undefined)
      headers["content-type"] = typeof body === "string" ? "application/json" : "application/octet-stream";
    if (this.route.upgrades) Object.assign(headers, { connection: "Upgrade", upgrade: "tcp" });
    const request = (this.#request = this.endpoint.request(method, path, headers));
    this.#isSent = false;
    request.once("socket", (socket) => this.#whenReady(request, socket));
    request.once("response", (response) => this.#receive(response));
    if (this.route.upgrades) request.once("upgrade", (_, socket, head) => this.#upgrade(socket, head));
    request.on("error", (error) => request === this.#request && this.#lose(error));
  }

  nudge(heard: number, cancel: boolean): void {
    if (cancel) return this.#hangUp(refusal("cancelled", "the call was cancelled"));
    if ((this.#unheard -= heard) <= MAX_UNHEARD) this.#response?.resume();
  }

  #whenReady(request: ClientRequest, socket: Socket): void {
    const write = (): void => {
      if (request.destroyed || socket.destroyed) return;
      this.#isSent = true;
      if (typeof this.route.body === "function") this.route.body(request);
      else request.end(this.route.body);
    };
    // After a whole turn of the event loop, a kept connection that the other end has closed is known to be so.
    if (request.reusedSocket) return void setImmediate(() => setImmediate(write));
    const timer = setTimeout(() => request.destroy(new Error("timed out")), CONNECT_TIMEOUT);
    socket.once("close", () => clearTimeout(timer));
    socket.once("encrypted" in socket ? "secureConnect" : "connect", () => {
      clearTimeout(timer);
      write();
    });
  }

  #lose(error: NodeJS.ErrnoException): void {
    if (this.#isOver) return;
    // Only what was never sent, or changes nothing, is tried again.
    const isHarmless = !this.#isSent || (this.route.method === "GET" && !this.#response);
    if (this.#request.reusedSocket && isHarmless) return this.send();
    const where = `the supervisor at ${this.endpoint.url}: ${error.message.trim() || error.code}`;
    if (this.#isSent) {
      const hint = "the request may have been carried out, so it was not sent again";
      return this.#hangUp(refusal("unavailable", `lost the connection to ${where}`, hint));
    }
    const hint = /CERT|SIGNATURE/.test(error.code ?? "")
      ? "check the host's name, or name its certificate authority in NODE_EXTRA_CA_CERTS"
      : "check the address, and that `cloche serve` is running there";
    this.#hangUp(refusal("unavailable", `cannot reach ${where}`, hint));
  }

  /** This cancels the run. */
  #hangUp(error: RunError): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#request.destroy();
    this.call.refuse(error);
  }

  #upgrade(socket: Socket, head: Buffer): void {
    this.#isOver = true;
    if (head.length) socket.unshift(head);
    this.call.end({ envelope: blank(), made: socket });
  }

  #receive(response: IncomingMessage): void {
    this.#response = response;
    if (this.route.follow && response.statusCode === 200) {
      this.#isOver = true;
      return this.call.end(this.route.follow(response));
    }
    response.on("error", () => this.#lose(new Error("the answer was cut short")));
    if (response.headers["content-type"]?.startsWith("text/event-stream")) return this.#listen(response);
    const pieces: Buffer[] = [];
    response.on("data", (piece: Buffer) => pieces.push(piece));
    response.on("end", () => this.#conclude(response.statusCode as number, Buffer.concat(pieces)));
  }

  #listen(response: IncomingMessage): void {
    let result: string | undefined;
    const take = eventReader((name, data) => {
      if (name === "result") result = data;
      if (name === "tool" && !this.#isOver) this.route.onTool?.(data);
      if (this.#isOver || (name !== "stdout" && name !== "stderr")) return;
      const { text } = JSON.parse(data) as { text: string };
      if ((this.#unheard += data.length) > MAX_UNHEARD) response.pause();
      this.call.hear(text, name === "stdout" ? 1 : 2, data.length);
    });
    response.setEncoding("utf8").on("data", (text: string) => {
      try {
        take(text);
      } catch {
        this.#lose(new Error("the stream is not a supervisor's"));
      }
    });
    response.on("end", () => {
      if (result === undefined) this.#lose(new Error("the stream ended without a result"));
      else this.#conclude(response.statusCode as number, Buffer.from(result));
    });
  }

  #conclude(status: number, body: Buffer): void {
    if (this.#isOver) return;
    this.#isOver = true;
    // A refusal can come before the whole of a large body has gone.
    if (!this.#request.writableFinished) this.#request.destroy();
    try {
      if (status >= 200 && status < 300) return this.call.end(this.route.read(body));
      const refused = readRefusal(body);
      this.route.translate?.(refused.envelope.error);
      this.call.refuse(refused);
    } catch {
      const hint =
        status >= 300 && status < 400
          ? "redirects are not followed: give the supervisor's own address"
          : "check the address, and any proxy in front of the supervisor";
      const message = `${this.endpoint.url} answered with HTTP ${status}, and not as a supervisor does`;
      this.call.refuse(refusal(ERROR_TYPES[status] ?? "unavailable", message, hint));
    }
  }
}

export function exchange(endpoint: Endpoint, call: Call, route: Route): Nudge {
  const started = new Exchange(endpoint, call, route);
  started.send();
  return (heard, cancel) => started.nudge(heard, cancel);
}

/** It rejects only if a listener throws. */
export function ask(endpoint: Endpoint, route: Route, options: RunOptions = {}): Promise<Answer> {
  const call = new Call(options, false);
  call.start(() => exchange(endpoint, call, route));
  return call.answer;
}
