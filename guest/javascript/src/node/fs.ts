/** `fs` and `fs/promises`. Files are in memory, so the work is always done at once and only the answer waits. */
import { timers } from "../loop";
import { existsSync, sync } from "./fs_sync";

type Call = (...values: unknown[]) => unknown;

function withCallback(call: Call): Call {
  return (...values) => {
    const callback = values.pop() as Call;
    if (typeof callback !== "function") throw new TypeError('The "cb" argument must be a function');
    let answer: unknown[];
    try {
      answer = [null, call(...values)];
    } catch (error) {
      answer = [error];
    }
    timers.setImmediate(callback, ...answer);
  };
}

function withPromise(call: Call): Call {
  return (...values) => new Promise((resolve) => resolve(call(...values)));
}

function openHandle(file: unknown, flags?: unknown): object {
  const fd = sync.open(file, flags as string | undefined);
  const bound = (call: unknown): Call => withPromise((call as Call).bind(undefined, fd));
  const counted = (call: unknown, key: string): Call =>
    withPromise((buffer, ...rest) => ({ [key]: (call as Call)(fd, buffer, ...rest), buffer }));
  const { close, fstat, ftruncate, readFile, writeFile, read, write } = calls;
  return {
    fd,
    close: bound(close),
    stat: bound(fstat),
    truncate: bound(ftruncate),
    readFile: bound(readFile),
    writeFile: bound(writeFile),
    appendFile: bound(writeFile),
    read: counted(read, "bytesRead"),
    write: counted(write, "bytesWritten"),
  };
}

const calls = sync as unknown as Record<string, Call>;
const each = (suffix: string, wrap: (call: Call) => Call): Record<string, Call> =>
  Object.fromEntries(Object.entries(calls).map(([name, call]) => [name + suffix, wrap(call)]));

const constants = { F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4 };

export const promises = { ...each("", withPromise), open: withPromise(openHandle), constants };

export const fs = { ...each("Sync", (call) => call), ...each("", withCallback), existsSync, constants, promises };
