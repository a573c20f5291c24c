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

let isListening = false;
let isWaiting = false;

/** Hands over replies as they come. Only while a call is open does this keep the event loop going. */
async function listen(): Promise<void> {
  isListening = true;
  try {
    // The caller may be about to wait for the reply itself.
    await Promise.resolve();
    while (hasCallsPending()) {
      isWaiting = true;
      await waitForFrame();
      isWaiting = false;
      while (hasCallsPending() && hasFrame()) takeReply();
    }
  } finally {
    isListening = false;
  }
}

/** For after a call has ended otherwise than by `listen`. */
export function checkCalls(): void {
  if (isWaiting && !hasCallsPending()) stopWaiting();
}

export const liveLine: Line = {
  send: writeFrame,
  call(head, body) {
    recordCall(head, body);
    writeFrame(Frame.Call, joinFields([head, body]));
    if (!isListening) void listen();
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
