/** Uploads, downloads and watches on a supervisor. Each is one request, which lasts through several calls. */
import type { ClientRequest, IncomingMessage } from "node:http";

import { translate } from "./answers";
import { Operation } from "./binding";
import type { Answer, Order } from "./call";
import type { Endpoint } from "./endpoint";
import { blank, type Envelope, refusal } from "./envelope";
import { ask, eventReader, readRefusal, type Route } from "./exchange";
import { within } from "./waiting";

const MAX_EVENTS = 4096;

export interface Transfer {
  /** One call. It may throw a RunError in place of answering with it. */
  step(order: Order, signal: AbortSignal): Promise<Answer>;
  /** Hangs up, unless it is over. */
  close(): void;
}

export class Upload implements Transfer {
  readonly #control = new AbortController();
  #request: ClientRequest | undefined;
  #answer: Answer | undefined;
  #wake = (): void => {};

  static async begin(endpoint: Endpoint, route: Route, signal: AbortSignal): Promise<Upload> {
    const upload = new Upload(endpoint, route);
    try {
      await upload.#until(() => {}, signal);
    } catch (error) {
      upload.close();
      throw error;
    }
    return upload;
  }

  private constructor(endpoint: Endpoint, route: Route) {
    const body = (request: ClientRequest): void => {
      this.#request = request;
      this.#wake();
    };
    void ask(endpoint, { ...route, body }, { signal: this.#control.signal }).then((answer) => {
      this.#answer = answer;
      this.#wake();
    });
  }

  /** Waits to be woken, and throws if that was by a refusal. */
  async #until(begin: (wake: () => void) => void, signal: AbortSignal): Promise<void> {
    if (!this.#answer) await within(new Promise<void>((resolve) => begin((this.#wake = resolve))), Infinity, signal);
    this.#answer?.envelope.check();
  }

  async step({ operation, operand }: Order, signal: AbortSignal): Promise<Answer> {
    const request = this.#request as ClientRequest;
    // A write that fails is followed by the answer, which says why.
    if (operation === Operation.FileWrite)
      await this.#until((wake) => request.write(operand, (error) => error || wake()), signal);
    else await this.#until(() => request.end(), signal);
    return { envelope: blank() };
  }

  close(): void {
    this.#control.abort();
  }
}

/** A response that keeps Node running only while a call is waiting for it. */
abstract class Incoming {
  constructor(
    readonly response: IncomingMessage,
    readonly url: string,
  ) {
    response.on("error", () => {}); // the reader finds it
    this.#keepAlive(false);
  }

  #keepAlive(isWanted: boolean): void {
    // After the end, the connection may be another request's.
    if (!this.response.readableEnded) this.response.socket[isWanted ? "ref" : "unref"]();
  }

  protected async waitFor(promise: Promise<unknown>, timeout: number, signal: AbortSignal): Promise<void> {
    this.#keepAlive(true);
    try {
      await within(promise, timeout, signal);
    } finally {
      this.#keepAlive(false);
    }
  }

  protected lost(hint: string): Envelope {
    return refusal("unavailable", `lost the connection to the supervisor at ${this.url}`, hint).envelope;
  }

  close(): void {
    this.response.destroy();
  }
}

export class Download extends Incoming implements Transfer {
  readonly #pieces: AsyncIterator<Buffer, undefined> = this.response[Symbol.asyncIterator]();

  async step(_: Order, signal: AbortSignal): Promise<Answer> {
    const next = this.#pieces.next().then(
      ({ value = Buffer.alloc(0) }) => ({ envelope: blank(), made: value }),
      () => ({ envelope: this.lost("the file was cut short: it may have shrunk, or the sandbox may have ended") }),
    );
    await this.waitFor(next, Infinity, signal);
    return next;
  }
}

export class Changes extends Incoming implements Transfer {
  #events: unknown[] = [];
  #end: Envelope | undefined;
  #wake = (): void => {};

  constructor(response: IncomingMessage, url: string) {
    super(response, url);
    const take = eventReader((name, data) => this.#take(name, data));
    response.setEncoding("utf8").on("data", (text: string) => {
      try {
        take(text);
      } catch {
        this.close();
      }
    });
    response.on("close", () => {
      this.#end ??= this.lost("watch again");
      this.#wake();
    });
  }

  #take(name: string, data: string): void {
    if (name === "changes") {
      this.#events = this.#events.concat(JSON.parse(data));
      if (this.#events.length >= MAX_EVENTS) this.response.pause();
    } else if (name === "end") {
      this.#end = (JSON.parse(data) as { error: unknown }).error ? readRefusal(data).envelope : blank();
      if (this.#end.error) translate(this.#end.error);
    } else {
      return;
    }
    this.#wake();
  }

  async step({ numbers = [] }: Order, signal: AbortSignal): Promise<Answer> {
    if (this.#events.length === 0 && !this.#end) {
      await this.waitFor(new Promise<void>((resolve) => (this.#wake = resolve)), numbers[0], signal);
    }
    if (this.#events.length === 0 && this.#end) return { envelope: this.#end };
    this.response.resume();
    return { envelope: blank(this.#events.splice(0)) };
  }
}
