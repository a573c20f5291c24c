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

/** Hands over replies as they come. Only while a call is open does this keep the event loop going. */
async function listen(): Promise<void> {
  const self = (listener = {});
  try {
    // The caller may be about to wait for the reply itself.
    await Promise.resolve();
    while (listener === self && hasCallsPending()) {
      isWaiting = true;
      await waitForFrame();
      if (listener !== self) return;
      isWaiting = false;
      while (hasCallsPending() && hasFrame()) takeReply();
    }
  } finally {
    if (listener === self) listener = undefined;
  }
}

/** For after a call has ended otherwise than by `listen`. */
export function checkCalls(): void {
  if (isWaiting && !hasCallsPending()) stopWaiting();
}

/** For when code has been halted, which may have taken the listener with it. The next call starts another. */
export function stopListening(): void {
  if (isWaiting) stopWaiting();
  listener = undefined;
  isWaiting = false;
}

export const liveLine: Line = {
  send: writeFrame,
  call(head, body) {
    recordCall(head, body);
    writeFrame(Frame.Call, joinFields([head, body]));
    if (!listener) void listen();
  },
  receive() {
    const { payload } = readFrame();
    recordReply(payload);
    if (isWaiting) queueMicrotask(checkCalls);
    return splitFields(payload);
  },
  exportState: sendRecord,
};

export const line = { current: liveLine };
