/** `fetch`, `Request` and `Response` for QuickJS. */
import { toBytes } from "../channel";
import { markMissing, refuseOptions } from "../gaps";
import { host } from "../host";
import { exchange } from "../http";
import { bytesOf, TextDecoder } from "./encoding";
import type { AbortSignal } from "./events";
import { Headers, type HeadersInit } from "./headers";
import { url } from "./url";

interface RequestInit {
  method?: string;
  headers?: HeadersInit;
  body?: unknown;
  redirect?: string;
  signal?: AbortSignal | null;
}

interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: HeadersInit;
}

const contents = new WeakMap<Body, Uint8Array>();

const streamPrototype = {};
markMissing(streamPrototype, "ReadableStream.prototype");

class Body {
  readonly headers: Headers;
  bodyUsed = false;

  constructor(body: unknown, headers?: HeadersInit) {
    this.headers = new Headers(headers);
    if (body === undefined || body === null) return;
    const isBinary = ArrayBuffer.isView(body) || body instanceof ArrayBuffer;
    const type = body instanceof url.URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
    if (!isBinary && !this.headers.has("content-type")) this.headers.set("content-type", `${type};charset=UTF-8`);
    // eslint-disable-next-line @typescript-eslint/no-base-to-string
    contents.set(this, isBinary ? bytesOf(body) : toBytes(String(body)));
  }

  bytes(): Promise<Uint8Array> {
    if (this.bodyUsed) return Promise.reject(new TypeError("Body is unusable: Body has already been read"));
    this.bodyUsed = true;
    return Promise.resolve(contents.get(this) ?? new Uint8Array(0));
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).slice().buffer;
  }

  async text(): Promise<string> {
    return new TextDecoder().decode(await this.bytes());
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  /** Enough of a stream to read it, in one piece. */
  get body(): object {
    const read = async (): Promise<object> =>
      this.bodyUsed ? { done: true } : { done: false, value: await this.bytes() };
    const cancel = (): Promise<void> => Promise.resolve();
    return {
      __proto__: streamPrototype,
      getReader: () => ({ read, cancel, releaseLock: cancel }),
      cancel,
      [Symbol.asyncIterator]: () => ({ next: read }),
    };
  }
}

export class Request extends Body {
  readonly url: string;
  readonly method: string;
  readonly redirect: string;
  readonly signal: AbortSignal | null;

  constructor(input: unknown, init: RequestInit = {}) {
    const base = input instanceof Request ? input : undefined;
    super(init.body ?? (base && contents.get(base)), init.headers ?? base?.headers);
    refuseOptions(init, "fetch", ["dispatcher", "integrity"]);
    this.url = base?.url ?? new url.URL(String(input)).href;
    this.method = (init.method ?? base?.method ?? "GET").toUpperCase();
    this.redirect = init.redirect ?? base?.redirect ?? "follow";
    this.signal = init.signal ?? base?.signal ?? null;
    if (contents.has(this) && /^(GET|HEAD)$/.test(this.method))
      throw new TypeError("Request with GET/HEAD method cannot have body.");
  }
}

export class Response extends Body {
  readonly status: number;
  readonly statusText: string;
  readonly ok: boolean;
  url = "";
  redirected = false;

  constructor(body?: unknown, init: ResponseInit = {}) {
    super(body, init.headers);
    this.status = init.status ?? 200;
    this.statusText = init.statusText ?? "";
    this.ok = this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return Object.assign(new Response(contents.get(this), this), { url: this.url, redirected: this.redirected });
  }

  static json(value: unknown, init: ResponseInit = {}): Response {
    return new Response(JSON.stringify(value), { headers: { "content-type": "application/json" }, ...init });
  }
}

export async function fetch(input: unknown, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const answer = await exchange(request, contents.get(request) ?? "", host.caller());
  const response = new Response(answer.body, {
    status: answer.status,
    statusText: answer.reason,
    headers: answer.headers,
  });
  return Object.assign(response, { url: answer.url, redirected: answer.redirected });
}
