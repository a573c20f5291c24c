/** What native/ gives the runner on QuickJS. */
import type { Engine, Hooks, Program } from "./engine";

/** A mode, a size, and the time of the last change in milliseconds. */
export type Status = [number, number, number];

/** A negative number from a call on a file is minus a WASI errno. */
export interface Host extends Engine {
  setHooks(hooks: Hooks & { onRejection(promise: object, reason: unknown, handled: boolean): void }): void;
  runJobs(): void;
  dropJobs(): void;
  /** Ends a live call as an interrupt does, so that no `catch` or `finally` runs. */
  unwind(): never;
  /** The global `let`, `const` and classes, as properties. It first removes any that has yet to get a value. */
  lexicals(): Record<string, unknown>;
  /** A script's `var`s and functions, and its other global names, which may from now on hide an earlier `var`. */
  declarationsOf(script: Program): [variables: string[], lexicals: string[]];
  previewIterator(iterator: unknown): [unknown[], boolean];
  /** Sleeps, or with `forFrame` only until a frame comes. True if one has. */
  wait(milliseconds: number, forFrame: boolean): boolean;
  fillRandom(bytes: Uint8Array): void;
  exit(status: number): never;

  /** A position of -1 is the descriptor's own. */
  read(fd: number, into: Uint8Array, position: number): number;
  close(fd: number): number;
  ftruncate(fd: number, size: number): number;
  fstat(fd: number): Status | number;
  open(path: string, flags: string): number;
  stat(path: string): Status | number;
  lstat(path: string): Status | number;
  readdir(path: string): string[] | number;
  readlink(path: string): string | number;
  mkdir(path: string): number;
  rmdir(path: string): number;
  unlink(path: string): number;
  rename(from: string, to: string): number;
  symlink(target: string, path: string): number;
}

/** The parameter of the function that build.mjs wraps the bundle in. */
declare const givenHost: Host;
export const host: Host = Object.assign(givenHost, { root: "/sandbox" });
