/** What passes between the page and a sandbox's Worker. */

import type { Bytes } from "./frames";
import type { Answer } from "./host";

export type Kind = "python" | "javascript" | "rust" | "wasm";

/** A warm interpreter. Blobs, since they reach a Worker without the page's thread copying them. */
export interface Snapshot {
  language: "javascript" | "python";
  module: WebAssembly.Module;
  /** Fields: the memory's size, and then the address and bytes of each stretch that is not zeros. */
  image: Blob;
  pack: Blob;
}

/** The first message: all that can be done before the request is known. The Worker says "ready". */
export interface Setup {
  kind: Kind;
  host: WebAssembly.Module;
  snapshot: Snapshot | undefined;
}

export interface Launch {
  ram: number;
  module: Bytes;
  entry: string;
  /** Fields, with the program's name first. */
  arguments: Bytes;
  frames: Bytes;
}

/** An answer for the supervisor, with its fields. */
export type Answered = [Answer, Bytes];
export type Compiled = { code: Answered; map: Answered };

/** For a guest that cannot wait for the page: the run's opening fields, and its TypeScript by sourceKey(). */
export interface Provisions {
  opening: Bytes;
  compiled: Map<string, Compiled>;
}

/** The second message. Any later one is a piece of the frames for the init. */
export interface Order extends Launch {
  shared: Shared | undefined;
  provisions: Provisions | undefined;
}

/** On a page that is cross-origin isolated. */
export interface Shared {
  counts: Int32Array;
  /** One piece of the frames for the init. */
  mailbox: Uint8Array;
  /** Frames that the Worker has gathered and not yet posted, which the page takes if it has to terminate it. */
  gathered: Uint8Array;
}

export enum Count {
  InMailbox,
  Gathered,
  Posts,
}

/**
 * "taken" asks for the next piece, and "ending" says that the guest has stopped and its files are coming. From "asleep"
 * to "awake" no code of the guest's runs.
 */
export type Report = Bytes | "ready" | "started" | "asleep" | "awake" | "taken" | "ending" | { fault: string };

export const PIECE_SIZE = 1 << 20;
export const GATHER_SIZE = 1 << 16;
export const MAX_UNREAD = 256 << 20;

export const hasJsx = (name: string): boolean => /\.[jt]sx$/.test(name);
export const sourceKey = (name: string, text: string): string => `${+hasJsx(name)}${text.replace(/^\ufeff/, "")}`;

/** JavaScript Promise Integration, where the browser has it. */
export const jspi = WebAssembly as unknown as {
  Suspending?: new (call: unknown) => unknown;
  promising: <Parameters extends unknown[], Result>(
    call: (...values: Parameters) => Result,
  ) => (...values: Parameters) => Promise<Result>;
};
