/** Calls to a supervisor about one spawned process. */
import { readBody, readResult, readRun, translate } from "./answers";
import { Operation } from "./binding";
import type { Answer, Order } from "./call";
import type { Endpoint } from "./endpoint";
import { blank, refusal } from "./envelope";
import { ask, type Route } from "./exchange";

// A proxy ends a request that stays quiet for long, and a supervisor bounds a body.
const LONGEST_POLL = 20_000;
const LARGEST_WRITE = 512 * 1024;

/** `path` goes on from the process's own. */
type Send = (method: Route["method"], path: string, read: Route["read"], body?: Route["body"]) => Promise<Answer>;

function readOutput(body: Buffer): Answer {
  const { stream, data, offset, dropped } = JSON.parse(body.toString()) as Record<string, unknown>;
  const result = { stream: [null, "stdout", "stderr"].indexOf(stream as string), offset, dropped };
  return { envelope: blank(result), made: Buffer.from(data as string, "base64") };
}

/** Asks until the answer has a body. A timeout below 0 is none. */
async function poll(send: Send, path: string, read: Route["read"], timeout: number, late: string): Promise<Answer> {
  const nothing = { envelope: refusal("timeout", late).envelope };
  const deadline = timeout < 0 ? Infinity : performance.now() + timeout;
  for (;;) {
    const left = Math.ceil(Math.max(deadline - performance.now(), 0));
    const query = `timeout=${Math.min(left, LONGEST_POLL)}ms`;
    const answer = await send("GET", path + query, (body) => (body.length ? read(body) : nothing));
    if (answer !== nothing || left <= LONGEST_POLL) return answer;
  }
}

async function write(send: Send, data: Uint8Array): Promise<Answer> {
  for (let at = 0; ; at += LARGEST_WRITE) {
    const answer = await send("POST", "/stdin", readBody, data.subarray(at, at + LARGEST_WRITE));
    if (!answer.envelope.success || at + LARGEST_WRITE >= data.length) return answer;
  }
}

export function askProcess(endpoint: Endpoint, sandbox: string, order: Order, signal: AbortSignal): Promise<Answer> {
  const send: Send = (method, path, read, body) =>
    ask(endpoint, { method, path: `${sandbox}/processes/${order.process}${path}`, read, body, translate }, { signal });
  const [first, second] = order.numbers ?? [];
  switch (order.operation) {
    case Operation.ProcessWrite:
      return write(send, order.operand as Uint8Array);
    case Operation.ProcessCloseStdin:
      return send("DELETE", "/stdin", readBody);
    case Operation.ProcessRead:
      return poll(send, `/output?offset=${first}&`, readOutput, second, "the process has written nothing more");
    case Operation.ProcessResize:
      return send("POST", "/resize", readBody, JSON.stringify({ columns: first, rows: second }));
    case Operation.ProcessKill:
      return send("POST", "/kill", readBody, JSON.stringify({ signal: first }));
    case Operation.ProcessWait:
      return poll(send, "/wait?", readRun, first, "the process is still running");
    default:
      return send("GET", "", readResult);
  }
}
