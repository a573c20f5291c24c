/** Puts right the commonly seen ways in which Deno differs from Node. */
import { streams } from "../src/node/console";
import { withNodesFailure } from "../src/web/invalid_url";

type Call = (this: unknown, ...values: unknown[]) => unknown;
type Mend = (error: NodeJS.ErrnoException, values: unknown[]) => void;

const EEXIST = 17;

/** Pure code loses the original. */
const node = process.getBuiltinModule.bind(process);

/** It is made when it is first read. */
function mendStream(name: "stdin" | "stdout" | "stderr"): void {
  const property = Object.getOwnPropertyDescriptor(process, name);
  const seen = new WeakSet<object>();
  function get(): unknown {
    const stream = property?.get?.call(process) as NodeJS.WriteStream & { fd: number };
    if (seen.has(stream)) return stream;
    seen.add(stream);
    Object.defineProperty(stream, "isTTY", { value: undefined, writable: true, configurable: true });
    if (name !== "stdin") streams[stream.fd] ??= { stream, write: Reflect.get(stream, "write") };
    return stream;
  }
  Object.defineProperty(process, name, { ...property, get });
}

/** The error may be thrown, be a promise's, or go to a callback. */
function mendErrors(owner: object, name: string, mend: Mend): void {
  const call = Reflect.get(owner, name) as Call;
  function mended(this: unknown, ...values: unknown[]): unknown {
    const fix = (error: unknown): unknown => (error instanceof Error && mend(error, values), error);
    const fail = (error: unknown): never => {
      throw fix(error);
    };
    const callback = values.at(-1) as Call;
    if (typeof callback === "function")
      values[values.length - 1] = (error: unknown, ...rest: unknown[]) => callback(fix(error), ...rest);
    try {
      const result = call.apply(this, values);
      return result instanceof Promise ? result.catch(fail) : result;
    } catch (error) {
      fail(error);
    }
  }
  Reflect.set(owner, name, Object.defineProperties(mended, Object.getOwnPropertyDescriptors(call)));
}

const FILE_ERRORS: Record<string, Mend> = {
  readdir(error) {
    if (error.syscall === "readdir")
      Object.assign(error, { syscall: "scandir", message: error.message.replace(", readdir ", ", scandir ") });
  },
  readFile(error) {
    if (error.code !== "EISDIR") return;
    Object.assign(error, { syscall: "read", message: "EISDIR: illegal operation on a directory, read" });
    delete error.path;
  },
  copyFile(error, values) {
    const number = error.message.startsWith("A file exists") ? EEXIST : /\(os error (\d+)\)/.exec(error.message)?.[1];
    const [errno, [path, dest]] = [-Number(number), values.slice(0, 2).map(String)];
    const [code, text] = node("util").getSystemErrorMap().get(errno) ?? [];
    if (code)
      Object.assign(error, {
        errno,
        code,
        syscall: "copyfile",
        path,
        dest,
        message: `${code}: ${text}, copyfile '${path}' -> '${dest}'`,
      });
  },
};

let areFilesMended = false;

/** Deno loads `fs` only when it is asked for. */
export function mendFiles(): void {
  if (areFilesMended) return;
  areFilesMended = true;
  const fs = node("fs");
  for (const [name, mend] of Object.entries(FILE_ERRORS)) {
    mendErrors(fs, name, mend);
    mendErrors(fs, `${name}Sync`, mend);
    mendErrors(fs.promises, name, mend);
  }
}

function mendJson(): void {
  const original = JSON.parse;
  JSON.parse = function parse(text, reviver): unknown {
    try {
      return original(text, reviver);
    } catch (error) {
      if (error instanceof SyntaxError) error.message = error.message.replace(/ \(line \d+ column \d+\)$/, "");
      throw error;
    }
  };
}

export function mendDeno(): void {
  for (const name of ["stdin", "stdout", "stderr"] as const) mendStream(name);
  mendJson();
  globalThis.URL = withNodesFailure(URL);
  // In a function that is called on nothing, `this.name` would be a window's.
  Reflect.deleteProperty(globalThis, "name");
}
