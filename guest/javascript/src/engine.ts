/**
 * What the shared source needs from the engine that it runs on. Each runner's tsconfig.json says which file gives it
 * as "#host", and likewise "#disk", "#scope" and "#util".
 */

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
}

export type Caller = [unknown, number] | undefined;

export interface Engine {
  /** The working folder. */
  readonly root: string;
  /**
   * `entry` is an expression. An engine on which an async script's declarations are not global gives its value as
   * `entry` of the script's `metaOf`.
   */
  compile(source: string, name: string, form: Form, entry?: string): Program;
  run(program: Program): unknown;
  metaOf(program: Program): Record<string, unknown> | undefined;
  exportsOf(module: Program): Record<string, unknown>;
  promiseState(promise: unknown): PromiseState;
  promiseResult(promise: unknown): unknown;
  markHandled(promise: unknown): void;
  /** Where in the user's code the runner was called from, and later its file, line and column. */
  caller(): Caller;
  place(code: unknown, offset: number): [string, number, number] | undefined;
  /** Whether it is a timer, a stream or the like, which as a result is null. */
  isHandle?(value: object): boolean;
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
  /** Gives the host what this sandbox's tasks start from. Returns an errno. */
  exportState(): number;
  now(): number;
  /** A position of -1 is the descriptor's own. */
  write(fd: number, data: string | Uint8Array, position: number): number;
}

/** The variables of a live sandbox: they last, can be declared again, and are left usable by an error. */
export interface Scope {
  /** Compiles an async script. `declare` comes just before it is run, and `columnOf` is there if it was rewritten. */
  compile(
    source: string,
    name: string,
  ): { program: Program; declare?: () => void; columnOf?: (line: number, column: number) => number };
  /** Makes an imported name. */
  bind(name: string, get: () => unknown): void;
}

export const stalled = (): Error => new Error("the code waits on a promise that nothing is left to settle");
