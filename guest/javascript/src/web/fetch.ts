/** `fetch`, `Request` and `Response` for QuickJS. */
import { toBytes } from "../channel";
import { markMissing, refuseOptions } from "../gaps";
import { host } from "../host";
import { type BodySource, exchange } from "../http";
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

/** A fetched body's pieces, which the clones of its response share. One that has no clone keeps none. */
interface Cursor {
  source: BodySource;
  link: Link;
}

interface Link {
  next?: Promise<{ piece?: Uint8Array; link: Link }>;
}

const cursors = new WeakMap<Body, Cursor>();

async function readPiece(body: Body): Promise<Uint8Array | undefined> {
  const cursor = cursors.get(body);
  if (!cursor) {
    const whole = body.bodyUsed ? undefined : contents.get(body);
    body.bodyUsed = true;
    return whole;
  }
  body.bodyUsed = true;
  const { piece, link } = await (cursor.link.next ??= cursor.source.read().then((piece) => ({ piece, link: {} })));
  cursor.link = link;
  return piece;
}

function join(pieces: Uint8Array[]): Uint8Array {
  if (pieces.length === 1) return pieces[0];
  const whole = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((at, piece) => (whole.set(piece, at), at + piece.length), 0);
  return whole;
}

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

  async bytes(): Promise<Uint8Array> {
    if (this.bodyUsed) throw new TypeError("Body is unusable: Body has already been read");
    const pieces = [];
    for (let piece; (piece = await readPiece(this));) pieces.push(piece);
    return join(pieces);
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

  /** Enough of a stream to read it. */
  get body(): object {
    const read = async (): Promise<object> => {
      const value = await readPiece(this);
      return { done: !value, value };
    };
    const cancel = (): Promise<object> => (cursors.get(this)?.source.cancel(), Promise.resolve({ done: true }));
    return {
      __proto__: streamPrototype,
      getReader: () => ({ read, cancel, releaseLock: () => undefined }),
      cancel,
      [Symbol.asyncIterator]: () => ({ next: read, return: cancel }),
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
    const copy = new Response(contents.get(this), this);
    const cursor = cursors.get(this);
    if (cursor) cursors.set(copy, { ...cursor });
    return Object.assign(copy, { url: this.url, redirected: this.redirected });
  }

  static json(value: unknown, init: ResponseInit = {}): Response {
    return new Response(JSON.stringify(value), { headers: { "content-type": "application/json" }, ...init });
  }
}

export async function fetch(input: unknown, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const answer = await exchange(request, contents.get(request) ?? new Uint8Array(0), host.caller());
  const response = new Response(null, {
    status: answer.status,
    statusText: answer.reason,
    headers: answer.headers,
  });
  cursors.set(response, { source: answer.body, link: {} });
  return Object.assign(response, { url: answer.url, redirected: answer.redirected });
}
