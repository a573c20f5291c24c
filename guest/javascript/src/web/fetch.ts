/** `fetch`, `Request` and `Response`. The host makes the request, and gives the whole response at once. */
import { call, Denied, members } from "../calls";
import { toBytes } from "../channel";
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

function unlessAborted<Value>(work: Promise<Value> & { abandon(): void }, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => {
      work.abandon();
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors
      reject(signal.reason);
    });
    work.then(resolve, reject);
  });
}

export async function fetch(input: unknown, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const { method, signal, redirect } = request;
  signal?.throwIfAborted();
  const head = members({
    kind: "http",
    method,
    url: request.url,
    headers: [...request.headers],
    follow: redirect === "follow",
  });
  const work = call(head, contents.get(request) ?? "");
  const reply = await (signal ? unlessAborted(work, signal) : work).catch((cause: Error) => {
    if (cause instanceof Denied || cause === signal?.reason) throw cause;
    const error = new TypeError(`fetch failed: ${cause.message}`, { cause });
    throw Object.assign(error, { stack: cause.stack?.replace(/^.*/, () => String(error)) });
  });
  const answer = reply as unknown as {
    status: number;
    reason: string;
    headers: [string, string][];
    url: string;
    redirected: boolean;
  };
  const headers = answer.headers.filter(([name]) => /^[\w!#$%&'*+.^`|~-]+$/.test(name));
  const response = new Response(reply.body, { status: answer.status, statusText: answer.reason, headers });
  if (redirect === "error" && response.headers.has("location") && answer.status >= 300)
    throw new TypeError("fetch failed: unexpected redirect");
  return Object.assign(response, { url: answer.url.replace(/#.*/, ""), redirected: answer.redirected });
}
