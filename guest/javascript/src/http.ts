/** One HTTP request, which the host makes. A large body goes in pieces, and a response is read as it arrives. */
import { call, Denied, members, type Reply } from "./calls";
import type { Caller } from "./engine";

const PIECE_SIZE = 8 * 1024 * 1024;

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
  body: BodySource;
}

export interface BodySource {
  /** The next piece, or nothing at the end. */
  read(): Promise<Uint8Array<ArrayBuffer> | undefined>;
  cancel(): void;
}

type Step = Reply & { stream?: number };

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

async function step(details: object, body: string | Uint8Array, signal: Signal | null, origin: Caller): Promise<Step> {
  signal?.throwIfAborted();
  const work = call(members({ kind: "http", ...details }), body, origin);
  return (signal ? unlessAborted(work, signal) : work).catch((cause: Error) => {
    if (cause instanceof Denied || cause === signal?.reason) throw cause;
    const error = new TypeError(`fetch failed: ${cause.message}`, { cause });
    throw Object.assign(error, { stack: cause.stack?.replace(/^.*/, () => String(error)) });
  });
}

function sourceOf(reply: Step, signal: Signal | null, origin: Caller): BodySource {
  let { stream, body } = reply;
  return {
    async read() {
      while (!body.length && stream) ({ stream, body } = await step({ step: "read", stream }, "", signal, origin));
      const piece = body as Uint8Array<ArrayBuffer>;
      body = new Uint8Array(0);
      return piece.length ? piece : undefined;
    },
    cancel() {
      if (stream) step({ step: "close", stream }, "", null, origin).catch(() => undefined);
      [stream, body] = [undefined, new Uint8Array(0)];
    },
  };
}

export async function exchange(request: Question, body: Uint8Array, origin: Caller): Promise<Answer> {
  const { signal, redirect, url } = request;
  const first = {
    method: request.method.toUpperCase(),
    url,
    headers: [...request.headers],
    follow: redirect === "follow",
    length: body.length,
  };
  let reply: Step | undefined;
  for (let at = 0; !reply || at < body.length; at += PIECE_SIZE) {
    const details = reply ? { step: "write", stream: reply.stream } : first;
    const more = at + PIECE_SIZE < body.length;
    reply = await step({ ...details, more }, body.subarray(at, at + PIECE_SIZE), signal, origin);
  }
  const answer = { ...(reply as unknown as Answer), body: sourceOf(reply, signal, origin) };
  const headers = answer.headers.filter(([name]) => /^[\w!#$%&'*+.^`|~-]+$/.test(name));
  if (redirect === "error" && answer.status >= 300 && headers.some(([name]) => name.toLowerCase() === "location"))
    throw new TypeError("fetch failed: unexpected redirect");
  return { ...answer, headers, url: answer.url.replace(/#.*/, "") };
}
