/** Files that go in and out of a live sandbox in pieces, in constant memory. */
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";

import { type Handle, Operation } from "./binding";
import type { CancelOptions } from "./options";
import { readBytes, wrong } from "./request";
import type { Session } from "./session";
import { bytesOf } from "./values";
import { cancelled, within } from "./waiting";

const PIECE = 2 ** 20;
/** A supervisor gives up on an upload that pauses, so a slow source's bytes are not kept until they fill a piece. */
const MAX_HOLD = 1000;

type Source = AsyncIterable<unknown> | Iterable<unknown>;

export async function* readChunks(session: Session, text: string, options: CancelOptions): AsyncGenerator<Buffer> {
  const subject = (await session.perform({ operation: Operation.OpenFile, text }, options)).made as Handle;
  try {
    for (;;) {
      const piece = (await session.perform({ operation: Operation.FileRead, subject }, options)).made as Buffer;
      if (piece.length === 0) return;
      yield piece;
    }
  } finally {
    await session.transport.release(subject);
  }
}

/** Gathers chunks of any size. Each piece is written over by the next, and a source may reuse its own buffer too. */
async function* inPieces(source: Source, { signal }: CancelOptions): AsyncGenerator<Buffer> {
  const piece = Buffer.allocUnsafe(PIECE);
  let [length, since] = [0, performance.now()];
  for await (const chunk of source) {
    if (signal?.aborted) throw cancelled();
    for (let rest = readBytes(chunk, "each chunk of a file"); rest.length;) {
      const part = rest.subarray(0, PIECE - length);
      piece.set(part, length);
      rest = rest.subarray(part.length);
      if ((length += part.length) < PIECE && performance.now() - since < MAX_HOLD) continue;
      yield piece.subarray(0, length);
      [length, since] = [0, performance.now()];
    }
  }
  yield piece.subarray(0, length);
}

/** The source is read before anything is awaited, since a Readable's error is fatal while nothing listens for it. */
async function writeChunks(session: Session, text: string, source: Source, options: CancelOptions): Promise<void> {
  let subject: Handle | undefined;
  const copy = async (): Promise<void> => {
    for await (const operand of inPieces(source, options)) {
      subject ??= (await session.perform({ operation: Operation.CreateFile, text }, options)).made;
      if (operand.length) await session.perform({ operation: Operation.FileWrite, subject, operand }, options);
    }
  };
  const release = async (): Promise<void> => subject && (await session.transport.release(subject));
  const copying = copy();
  try {
    // A source that has stalled must not hold up the cancelling.
    await within(copying, Infinity, options.signal);
    await session.perform({ operation: Operation.FileCommit, subject }, options);
  } catch (error) {
    if (source instanceof Readable) source.destroy();
    copying.then(release, release).catch(() => {});
    throw error;
  } finally {
    await release();
  }
}

export async function writeFile(session: Session, text: string, given: unknown, options: CancelOptions): Promise<void> {
  const operand = typeof given === "string" ? Buffer.from(given) : bytesOf(given);
  if (operand) return void (await session.perform({ operation: Operation.WriteFile, text, operand }, options));
  const source: unknown = given instanceof Blob ? given.stream() : given;
  if (typeof source !== "object" || !source || !(Symbol.asyncIterator in source || Symbol.iterator in source)) {
    throw wrong("a file's content", "text or bytes, or a stream or an iterable of those", given);
  }
  await writeChunks(session, text, source as Source, options);
}

export function upload(session: Session, local: string, path: string, options: CancelOptions): Promise<void> {
  return writeChunks(session, path, createReadStream(local, { highWaterMark: PIECE }), options);
}

/** The local file takes its name only once it is whole. */
export async function download(session: Session, path: string, local: string, options: CancelOptions): Promise<void> {
  const chunks = readChunks(session, path, options);
  const old = await fs.stat(local).catch(() => undefined);
  // A device or a pipe must not be replaced.
  if (old && !old.isFile()) return await fs.writeFile(local, chunks);
  const target = old ? await fs.realpath(local) : local;
  const partial = join(dirname(target), `.cloche-${crypto.randomUUID()}`);
  try {
    await fs.writeFile(partial, chunks, { flag: "wx", mode: (old?.mode ?? 0o666) & 0o666 });
    await fs.rename(partial, target);
  } finally {
    await fs.rm(partial, { force: true });
  }
}
