/** One HTTP request, which the host makes. It gives the whole response at once. */
import { call, Denied, members } from "./calls";
import type { Caller } from "./engine";

interface Signal {
  reason: unknown;
  throwIfAborted(): void;
  addEventListener(name: "abort", listener: () => void): void;
}

interface Question {
  method: string;
  url: string;
  headers: Iterable<[string, string]>;
  redirect: string;
  signal: Signal | null;
}

export interface Answer {
  status: number;
  reason: string;
  headers: [string, string][];
  url: string;
  redirected: boolean;
  body: Uint8Array<ArrayBuffer>;
}

function unlessAborted<Value>(work: Promise<Value> & { abandon(): void }, signal: Signal): Promise<Value> {
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => {
      work.abandon();
      // eslint-disable-next-line @typescript-eslint/prefer-promise-reject-errors
      reject(signal.reason);
    });
    work.then(resolve, reject);
  });
}

export async function exchange(request: Question, body: string | Uint8Array, origin: Caller): Promise<Answer> {
  const { signal, redirect } = request;
  signal?.throwIfAborted();
  const head = members({
    kind: "http",
    method: request.method.toUpperCase(),
    url: request.url,
    headers: [...request.headers],
    follow: redirect === "follow",
  });
  const work = call(head, body, origin);
  const reply = await (signal ? unlessAborted(work, signal) : work).catch((cause: Error) => {
    if (cause instanceof Denied || cause === signal?.reason) throw cause;
    const error = new TypeError(`fetch failed: ${cause.message}`, { cause });
    throw Object.assign(error, { stack: cause.stack?.replace(/^.*/, () => String(error)) });
  });
  const answer = reply as unknown as Answer;
  const headers = answer.headers.filter(([name]) => /^[\w!#$%&'*+.^`|~-]+$/.test(name));
  if (redirect === "error" && answer.status >= 300 && headers.some(([name]) => name.toLowerCase() === "location"))
    throw new TypeError("fetch failed: unexpected redirect");
  return { ...answer, headers, url: answer.url.replace(/#.*/, "") };
}
