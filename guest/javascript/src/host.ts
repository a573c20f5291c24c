/** What the runner needs from the engine that it runs on. native/ gives it for QuickJS. */

/** Compiled code. Only the host can look inside. */
export type Program = { readonly program: unique symbol };

export const enum Form {
  Script,
  /** It may use top-level await, and gives a promise of `{value}`. */
  AsyncScript,
  /** It gives a promise, and leaves its last value in `import.meta.result`. */
  Module,
}

export const enum PromiseState {
  Pending,
  Fulfilled,
  Rejected,
}

export interface Hooks {
  resolve(specifier: string, from: string): string;
  load(path: string): string;
  describe(meta: Record<string, unknown>, path: string): void;
  onRejection(promise: object, reason: unknown, handled: boolean): void;
}

export type Caller = [unknown, number] | undefined;

/** A mode, a size, and the time of the last change in milliseconds. */
export type Status = [number, number, number];

/** A negative number from a call on a file is minus a WASI errno. */
export interface Host {
  setHooks(hooks: Hooks): void;
  compile(source: string, name: string, form: Form): Program;
  run(program: Program): unknown;
  metaOf(module: Program): Record<string, unknown>;
  exportsOf(module: Program): Record<string, unknown>;
  runJobs(): void;
  promiseState(promise: unknown): PromiseState;
  promiseResult(promise: unknown): unknown;
  markHandled(promise: unknown): void;
  previewIterator(iterator: unknown): [unknown[], boolean];
  /** Where in the user's code the runner was called from, and later its file, line and column. */
  caller(): Caller;
  place(code: unknown, offset: number): [string, number, number];
  /** False if JSON text may have a tag, a lone surrogate or a number that a double would round. */
  isPlainJson(text: string): boolean;
  /** The text must be well formed. */
  encodeUtf8(text: string): Uint8Array<ArrayBuffer>;
  decodeUtf8(bytes: Uint8Array): string;

  /** Waits for a frame. Its first `textCount` fields are given as text, and the rest as bytes. */
  receive(textCount: number): (string | Uint8Array)[];
  send(type: number, payload: string | Uint8Array): void;
  /** Sends a frame of two fields. Text must be well formed. */
  sendPair(type: number, first: string | Uint8Array, second: string | Uint8Array): void;
  /** Has the host copy this sandbox as it is, for its tasks. Returns an errno. */
  exportState(): number;
  /** Sleeps, or with `forFrame` only until a frame comes. True if one has. */
  wait(milliseconds: number, forFrame: boolean): boolean;
  now(): number;
  fillRandom(bytes: Uint8Array): void;
  exit(status: number): never;

  /** A position of -1 is the descriptor's own. */
  read(fd: number, into: Uint8Array, position: number): number;
  write(fd: number, data: string | Uint8Array, position: number): number;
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
export const host = givenHost;
