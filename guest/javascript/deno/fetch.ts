/** `fetch` through the host, with Deno's own Request and Response around it. */
import { type Answer, exchange } from "../src/http";
import { host } from "./host";
import { checkCalls } from "./line";

const WITHOUT_BODY = [204, 205, 304];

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

export async function fetch(input: string | URL | Request, init?: RequestInit): Promise<Response> {
  const origin = host.caller();
  const request = new (realRequest())(input, init);
  if (/^(data|blob):/.test(request.url)) return realFetch()(request);
  const body = request.body ? new Uint8Array(await request.arrayBuffer()) : "";
  const answer = await exchange(request, body, origin).finally(checkCalls);
  const hasBody = !WITHOUT_BODY.includes(answer.status) && request.method !== "HEAD";
  const headers = answer.headers.map(([name, value]): [string, string] => [name, asByteString(value)]);
  const status = answer.status >= 200 && answer.status < 600 ? answer.status : 500;
  return label(new (realResponse())(hasBody ? answer.body : null, { status, headers }), answer);
}
