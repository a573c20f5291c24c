/** Deno's own `fetch`, which throws `Denied` for a refusal. Where requests must be recorded, they are calls to the host. */
import { Denied } from "../src/calls";
import { markAsOfNetwork } from "../src/errors";
import { type Answer, exchange } from "../src/http";
import { host } from "./host";
import { checkCalls } from "./line";
import { mayHaveTasks } from "./record";

const WITHOUT_BODY = [204, 205, 304];

/** Pure code is refused in the host's own words. */
export const fetching = { isPure: false };

/** Deno loads these on first use, and by then the code may have declared its own. */
function original<Name extends "Request" | "Response" | "fetch">(name: Name): () => (typeof globalThis)[Name] {
  const property = Object.getOwnPropertyDescriptor(globalThis, name);
  let value: unknown = property?.value;
  return () => (value ??= property?.get?.call(globalThis)) as (typeof globalThis)[Name];
}

const [realRequest, realResponse, realFetch] = [original("Request"), original("Response"), original("fetch")];

/** Gives a response what its constructor does not take. */
function label(response: Response, { status, reason, url, redirected }: Answer): Response {
  const clone = response.clone.bind(response);
  const members = {
    status,
    statusText: reason,
    ok: status >= 200 && status < 300,
    url,
    redirected,
    clone: () => label(clone(), { status, reason, url, redirected } as Answer),
  };
  for (const [name, value] of Object.entries(members))
    Object.defineProperty(response, name, { value, configurable: true });
  return response;
}

/** A header's value is a string of bytes. */
function asByteString(text: string): string {
  return /^[\0-\xff]*$/.test(text) ? text : Array.from(host.encodeUtf8(text), (b) => String.fromCharCode(b)).join("");
}

function streamOf(source: Answer["body"]): ReadableStream<Uint8Array> {
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    const piece = await source.read().finally(checkCalls);
    if (piece) controller.enqueue(piece);
    else controller.close();
  };
  return new ReadableStream({ pull, cancel: () => source.cancel() }, { highWaterMark: 0 });
}

async function fetchByCall(input: string | URL | Request, init?: RequestInit): Promise<Response> {
  const origin = host.caller();
  const request = new (realRequest())(input, init);
  if (/^(data|blob):/.test(request.url)) return realFetch()(request);
  const body = request.body ? new Uint8Array(await request.arrayBuffer()) : new Uint8Array(0);
  const answer = await exchange(request, body, origin).finally(checkCalls);
  const hasBody = !WITHOUT_BODY.includes(answer.status) && request.method !== "HEAD";
  const headers = answer.headers.map(([name, value]): [string, string] => [name, asByteString(value)]);
  const status = answer.status >= 200 && answer.status < 600 ? answer.status : 500;
  return label(new (realResponse())(hasBody ? streamOf(answer.body) : null, { status, headers }), answer);
}

function denied(message: string, hint: string, cause?: unknown): Denied {
  return Object.defineProperty(new Denied(message, cause ? { cause } : {}), "hint", { value: hint });
}

/** A name that is allowed always resolves, and a connection that is allowed is always accepted. */
function explain(error: unknown): unknown {
  if (!(error instanceof TypeError)) return error;
  const text = `${error.message} ${(error.cause as Error | undefined)?.message}`;
  const host = /for url \(https?:\/\/(?:[^/@]*@)?([^/)]+)/.exec(text)?.[1];
  if (!host || !/dns error|os error (13|111)\)/.test(text))
    return /^fetch failed|error sending request/.test(text) ? markAsOfNetwork(error) : error;
  const why = text.includes("os error 111") ? "nothing in the sandbox listens there, and " : "";
  const message = `the connection to ${host} was refused: ${why}it is not among the allowed hosts`;
  return denied(message, `allow it with --allow-host ${host}`, error);
}

export async function fetch(input: string | URL | Request, init?: RequestInit): Promise<Response> {
  if (fetching.isPure || mayHaveTasks()) return fetchByCall(input, init);
  let response: Response;
  try {
    response = await realFetch()(input, init);
  } catch (error) {
    throw explain(error);
  }
  const hint = response.status === 403 && response.headers.get("cloche-denied");
  if (!hint) return response;
  const said = /^cloche: (.*)/.exec(await response.text());
  throw denied(said?.[1] ?? "the request was refused", hint);
}
