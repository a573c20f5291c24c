/** The parts of Deno that the runner uses. Those under `internal` hold for the version in deps.lock. */

declare namespace Deno {
  const internal: unique symbol;
  const env: {
    get(name: string): string | undefined;
    toObject(): Record<string, string>;
    set(name: string, value: string): void;
    delete(name: string): void;
  };
  const permissions: { revokeSync(descriptor: { name: string }): unknown };
  const UnsafePointerView: new (pointer: unknown) => { getInt32(): number };
  const args: string[];
  const mainModule: string;
  const build: { arch: string };
  let stdin: object;
  let exit: (status?: number) => never;
  function addSignalListener(signal: string, listener: () => void): void;
  function dlopen(path: string | URL, symbols: object): { symbols: unknown };
  function cwd(): string;
  function execPath(): string;
  function mkdirSync(path: string, options: { recursive: boolean }): void;
  function symlinkSync(target: string, path: string): void;
  function chdir(path: string): void;
  function statSync(path: string): { isFile: boolean; isDirectory: boolean; dev: number };
  function readDirSync(path: string): Iterable<{ name: string }>;
  function readTextFileSync(path: string): string;

  interface Core {
    encode(text: string): Uint8Array<ArrayBuffer>;
    decode(bytes: Uint8Array): string;
    getPromiseDetails(promise: unknown): [number, unknown];
    promiseIdSymbol: symbol;
    unrefOpPromise(promise: object): void;
    runMicrotasks(): void;
    resources(): Record<string, string>;
    tryClose(resource: number): void;
  }
}

interface GlobalEvent extends Event {
  error: unknown;
  reason: unknown;
  promise: Promise<unknown>;
}

declare function addEventListener(name: string, listener: (event: GlobalEvent) => void, ...rest: unknown[]): void;
declare function removeEventListener(name: string, listener: (event: GlobalEvent) => void): void;
