/** `fs` and `fs/promises`. Files are in memory, so the work is always done at once and only the answer waits. */
import { markAbsent } from "../gaps";
import { afterWork } from "../loop";
import { wrongType } from "./arguments";
import { Dirent, Stats } from "./fs_status";
import { createReadStream, createWriteStream } from "./fs_streams";
import { constants, existsSync, sync } from "./fs_sync";

type Call = (...values: unknown[]) => unknown;

function withCallback(call: Call): Call {
  return (...values) => {
    const callback = values.pop() as Call;
    if (typeof callback !== "function") throw wrongType("cb", "of type function", callback);
    let answer: unknown[];
    try {
      const result = call(...values);
      answer =
        result === undefined
          ? [null]
          : call === calls.read || call === calls.write
            ? [null, result, values[1]]
            : [null, result];
    } catch (error) {
      answer = [error];
    }
    afterWork(() => callback(...answer));
  };
}

function withPromise(call: Call): Call {
  const start = withCallback(call);
  return (...values) =>
    new Promise((resolve, reject) =>
      start(...values, (error: Error | null, result: unknown) => (error ? reject(error) : resolve(result))),
    );
}

const handlePrototype = {};
for (const name of "chmod chown createReadStream createWriteStream readableWebStream readLines readv utimes writev".split(
  " ",
))
  markAbsent(handlePrototype, name, `FileHandle.${name}`);

function openHandle(...values: unknown[]): object {
  const fd = calls.open(...values);
  const bound = (call: unknown): Call => withPromise((call as Call).bind(undefined, fd));
  const counted = (call: unknown, key: string): Call =>
    withPromise((buffer, ...rest) => ({ [key]: (call as Call)(fd, buffer, ...rest), buffer }));
  const { close, fstat, fsync, ftruncate, readFile, writeFile, read, write } = calls;
  return {
    __proto__: handlePrototype,
    fd,
    sync: bound(fsync),
    datasync: bound(fsync),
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

export const promises = { ...each("", withPromise), open: withPromise(openHandle), constants };

export const fs = {
  ...each("Sync", (call) => call),
  ...each("", withCallback),
  constants,
  createReadStream,
  createWriteStream,
  Dirent,
  existsSync,
  promises,
  Stats,
};
