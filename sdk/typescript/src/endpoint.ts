/** A supervisor's address and token, and the connections that are kept open to it. */
import type * as Http from "node:http";
import { resolve } from "node:path";

import { refusal } from "./envelope";

// Less than servers and proxies allow, so that a request does not cross their closing of the connection.
const IDLE = 4000;
const MAX_IDLE = 16;
// A run may be silent for hours, so only the kernel can tell that the other host has gone.
const PROBE_AFTER = 30_000;

function readUrl(url: unknown): URL {
  const text = url instanceof URL ? url.href : url;
  if (typeof text === "string" && /^https?:\/\/[^/@]+(\/|$)/i.test(text) && !/[^!-~]|[?#\\]/.test(text)) {
    if (URL.canParse(text)) return new URL(text);
  }
  // It is not shown, since it may hold a password or be the token.
  const wanted =
    'http:// or https:// with no user, query or fragment, or the path of a socket that starts with "/" or "./"';
  throw refusal("invalid_request", `the URL must be ${wanted}`);
}

/** It follows no redirect and takes no proxy, so the token goes to this address alone. */
export class Endpoint {
  readonly url: string;
  readonly #token: string;
  readonly #base: URL;
  readonly #http: typeof Http;
  readonly #options: Http.RequestOptions;

  constructor(url: unknown, token: string) {
    const socketPath = typeof url === "string" && /^\.{0,2}\//.test(url) ? resolve(url) : undefined;
    this.#base = readUrl(socketPath ? "http://localhost" : url);
    this.#token = token;
    this.url = socketPath ?? this.#base.href.replace(/\/+$/, "");
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- a program with no Client does not load these
    this.#http = (this.#base.protocol === "https:" ? require("node:https") : require("node:http")) as typeof Http;
    const pool = { keepAlive: true, timeout: IDLE, maxFreeSockets: MAX_IDLE, keepAliveInitialDelay: PROBE_AFTER };
    // NODE_TLS_REJECT_UNAUTHORIZED does not switch the check off.
    const settings = { ...pool, keepAliveMsecs: PROBE_AFTER, rejectUnauthorized: true };
    this.#options = { agent: new this.#http.Agent(settings), socketPath };
  }

  /** Nothing is sent until its end(). */
  request(method: string, route: string, headers: Http.OutgoingHttpHeaders): Http.ClientRequest {
    const path = `${this.#base.pathname.replace(/\/+$/, "")}/v1/${route}`;
    const authorization = `Bearer ${this.#token}`;
    return this.#http.request(this.#base, { ...this.#options, method, path, headers: { ...headers, authorization } });
  }
}
