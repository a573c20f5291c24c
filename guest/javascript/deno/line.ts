/** The line to the supervisor. While a task's sandbox reruns the top level, a record stands in for it. */
import { hasCallsPending, takeReply } from "../src/calls";
import { Frame } from "../src/channel";
import { joinFields, readFrame, splitFields, writeFrame } from "./frames";
import { recordCall, recordReply, sendRecord } from "./record";
import { hasFrame, stopWaiting, waitForFrame } from "./system";

export interface Line {
  send(type: Frame, payload: Uint8Array): void;
  call(head: Uint8Array, body: Uint8Array): void;
  receive(): Uint8Array[];
  exportState(): void;
}

let listener: object | undefined;
let isWaiting = false;
/** Set between the calls of a sandbox that has `background`, whose next job comes among the replies. */
let onJob: ((payload: Uint8Array) => void) | undefined;
let reply: Uint8Array | undefined;

const isExpecting = (): boolean => hasCallsPending() || onJob !== undefined;

function readOne(): void {
  const { type, payload } = readFrame();
  const take = type === Number(Frame.Run) ? onJob : undefined;
  if (!take) reply = payload;
  else {
    onJob = undefined;
    // Code may be waiting here for a reply.
    setImmediate(take, payload);
  }
}

/** Hands over replies as they come. Only while a frame is expected does this keep the event loop going. */
async function listen(): Promise<void> {
  const self = (listener = {});
  try {
    // The caller may be about to wait for the reply itself.
    await Promise.resolve();
    while (listener === self && isExpecting()) {
      isWaiting = true;
      await waitForFrame();
      if (listener !== self) return;
      isWaiting = false;
      while (isExpecting() && hasFrame()) {
        readOne();
        if (reply) takeReply();
      }
    }
  } finally {
    if (listener === self) listener = undefined;
  }
}

/** For after a call has ended otherwise than by `listen`. */
export function checkCalls(): void {
  if (isWaiting && !isExpecting()) stopWaiting();
}

/** For when code has been halted, which may have taken the listener with it. The next call starts another. */
export function stopListening(): void {
  if (isWaiting) stopWaiting();
  listener = undefined;
  isWaiting = false;
}

/** Lets the event loop run until the next job comes. */
export function awaitJob(take: (payload: Uint8Array) => void): void {
  onJob = take;
  if (!listener) void listen();
}

/** For when code has been halted between calls. */
export function listenAgain(): void {
  stopListening();
  void listen();
}

export const liveLine: Line = {
  send: writeFrame,
  call(head, body) {
    recordCall(head, body);
    writeFrame(Frame.Call, joinFields([head, body]));
    if (!listener) void listen();
  },
  receive() {
    while (!reply) readOne();
    const payload = reply;
    reply = undefined;
    recordReply(payload);
    if (isWaiting) queueMicrotask(checkCalls);
    return splitFields(payload);
  },
  exportState: sendRecord,
};

export const line = { current: liveLine };
