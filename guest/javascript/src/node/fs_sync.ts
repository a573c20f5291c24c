/** The synchronous functions of `fs`, from which the other forms are made. */
import path from "path-browserify";

import { gap, markMissing, refuseOptions } from "../gaps";
import { host } from "../host";
import { bytesOf } from "../web/encoding";
import { url } from "../web/url";
import { DATA_TYPES, wrongType } from "./arguments";
import { Buffer } from "./buffer";
import { check, EEXIST, ENOENT } from "./fs_errors";
import { Dirent, Stats } from "./fs_status";
import { readAll } from "./stdio";

interface Options {
  encoding?: string | null;
  flag?: string;
  recursive?: boolean;
  force?: boolean;
  withFileTypes?: boolean;
  throwIfNoEntry?: boolean;
}

export const constants = { F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4, COPYFILE_EXCL: 1 };
markMissing(constants, "fs.constants");

function optionsOf(given?: Options | string | null): Options {
  if (typeof given === "number") throw gap("permissions for files");
  refuseOptions(given, "a file", ["bigint", "mode", "signal"]);
  return typeof given === "string" ? { encoding: given } : (given ?? {});
}

function nameOf(file: unknown): string {
  const name = file instanceof url.URL ? url.fileURLToPath(file) : file instanceof Buffer ? file.toString() : file;
  if (typeof name === "string" && !name.includes("\0")) return name;
  if (typeof name !== "string") throw wrongType("path", "of type string or an instance of Buffer or URL", name);
  throw Object.assign(new TypeError("The argument 'path' must be without null bytes"), {
    code: "ERR_INVALID_ARG_VALUE",
  });
}

function statusOf(call: "stat" | "lstat", file: unknown, options?: Options): Stats | undefined {
  const [status, { throwIfNoEntry }] = [host[call](nameOf(file)), optionsOf(options)];
  return status === ENOENT && throwIfNoEntry === false ? undefined : new Stats(check(status, call, nameOf(file)));
}

function withFile<Result>(file: unknown, flags: string, use: (fd: number) => Result): Result {
  if (typeof file === "number") return use(file);
  const fd = sync.open(file, flags);
  try {
    return use(fd);
  } finally {
    host.close(fd);
  }
}

function dataOf(data: unknown, encoding?: string | null): Uint8Array {
  if (typeof data === "string") return Buffer.from(data, encoding ?? undefined);
  if (ArrayBuffer.isView(data)) return bytesOf(data);
  if (Symbol.iterator in Object(data) || Symbol.asyncIterator in Object(data))
    throw gap("writing of a file from an iterable");
  throw wrongType("data", DATA_TYPES, data);
}

type Span = [offset?: number | null, length?: number | null, position?: number | null];

/** The part of a buffer that a read or a write names, by numbers or by options, and the position in the file. */
function partOf(buffer: ArrayBufferView, span: unknown[]): [Uint8Array, number] {
  const options = span[0] as Record<string, number> | undefined;
  const [offset, length, position] = (
    typeof options === "object" && options ? [options.offset, options.length, options.position] : span
  ) as Span;
  return [
    bytesOf(buffer)
      .subarray(offset ?? 0)
      .subarray(0, length ?? undefined),
    Number(position ?? -1),
  ];
}

const onPath =
  (call: "rmdir" | "unlink" | "mkdir") =>
  (file: unknown): void =>
    void check(host[call](nameOf(file)), call, nameOf(file));

export const sync = {
  open(file: unknown, flags?: string | null, mode?: unknown): number {
    if (mode !== undefined) throw gap("permissions for files");
    if (!/^(rs?|wx?|a[sx]?)\+?$/.test(flags ?? "r")) throw gap(`support for the flags ${flags} in opening a file`);
    return check(host.open(nameOf(file), flags ?? "r"), "open", nameOf(file));
  },
  fsync: (fd: number): void => void check(host.fstat(fd), "fsync"),
  close: (fd: number): void => void check(host.close(fd), "close"),
  stat: (file: unknown, options?: Options): Stats | undefined => statusOf("stat", file, options),
  lstat: (file: unknown, options?: Options): Stats | undefined => statusOf("lstat", file, options),
  fstat: (fd: number): Stats => new Stats(check(host.fstat(fd), "fstat")),
  access(file: unknown, mode = constants.F_OK): void {
    const stats = new Stats(check(host.stat(nameOf(file)), "access", nameOf(file)));
    if (mode & constants.X_OK || (mode & constants.W_OK && !stats.isFile())) throw gap("permissions for files");
    if (mode & constants.W_OK) host.close(check(host.open(nameOf(file), "r+"), "access", nameOf(file)));
  },
  readlink: (file: unknown): string => check(host.readlink(nameOf(file)), "readlink", nameOf(file)),
  unlink: onPath("unlink"),
  rename: (from: unknown, to: unknown): void =>
    void check(host.rename(nameOf(from), nameOf(to)), "rename", nameOf(from), nameOf(to)),
  symlink: (target: unknown, file: unknown): void =>
    void check(host.symlink(nameOf(target), nameOf(file)), "symlink", nameOf(target), nameOf(file)),
  ftruncate: (fd: number, size = 0): void => void check(host.ftruncate(fd, size), "ftruncate"),
  truncate: (file: unknown, size = 0): void => withFile(file, "r+", (fd) => sync.ftruncate(fd, size)),

  copyFile(from: unknown, to: unknown, mode = 0): void {
    const checked = (result: unknown): number => check(result, "copyfile", nameOf(from), nameOf(to)) as number;
    checked(host.stat(nameOf(from)));
    const bytes = sync.readFile(from);
    const fd = checked(host.open(nameOf(to), mode & constants.COPYFILE_EXCL ? "wx" : "w"));
    try {
      sync.writeFile(fd, bytes);
    } finally {
      host.close(fd);
    }
  },

  read: (fd: number, into: ArrayBufferView, ...span: unknown[]): number =>
    check(host.read(fd, ...partOf(into, span)), "read"),

  /** A string is followed by a position and an encoding. */
  write(fd: number, data: string | ArrayBufferView, ...span: unknown[]): number {
    const [bytes, position] =
      typeof data === "string" ? [dataOf(data, span[1] as string), Number(span[0] ?? -1)] : partOf(data, span);
    return check(host.write(fd, bytes, position), "write");
  },

  readFile(file: unknown, given?: Options | string | null): Buffer | string {
    const { encoding, flag = "r" } = optionsOf(given);
    const bytes = withFile(file, flag, (fd) => check<Buffer>(readAll(fd, sync.fstat(fd).size), "read"));
    return encoding ? bytes.toString(encoding) : bytes;
  },

  writeFile(file: unknown, data: string | ArrayBufferView, given?: Options | string | null): void {
    const { encoding, flag = "w" } = optionsOf(given);
    const bytes = dataOf(data, encoding);
    withFile(file, flag, (fd) => {
      for (let done = 0; done < bytes.length;) done += sync.write(fd, bytes, done);
    });
  },

  appendFile(file: unknown, data: string | ArrayBufferView, given?: Options | string | null): void {
    sync.writeFile(file, data, { flag: "a", ...optionsOf(given) });
  },

  readdir(folder: unknown, given?: Options | string | null): unknown[] {
    const options = optionsOf(given);
    if (!/^utf-?8$/.test(options.encoding ?? "utf8")) throw gap(`names of files in the encoding ${options.encoding}`);
    const parentPath = nameOf(folder);
    const names = check<string[]>(host.readdir(parentPath), "scandir", parentPath).sort();
    if (!options.recursive && !options.withFileTypes) return names;
    const found: unknown[] = [];
    // Each folder's own entries come before those beneath it.
    const folders: [string, string[]][] = [["", names]];
    for (const [inner, entries] of folders) {
      for (const name of entries) {
        const [relative, whole] = [path.join(inner, name), path.join(parentPath, inner, name)];
        const entry = new Dirent(
          name,
          inner ? path.dirname(whole) : parentPath,
          check<number[]>(host.lstat(whole), "lstat", whole)[0],
        );
        found.push(options.withFileTypes ? entry : relative);
        if (options.recursive && entry.isDirectory()) folders.push([relative, sync.readdir(whole) as string[]]);
      }
    }
    return found;
  },

  /** With `recursive`, it returns the first folder that it made. */
  mkdir(folder: unknown, options?: Options): string | undefined {
    if (!optionsOf(options).recursive) return void onPath("mkdir")(folder);
    const name = nameOf(folder);
    const status = host.mkdir(name);
    if (status === ENOENT && name !== path.dirname(name)) {
      const first = sync.mkdir(path.dirname(name), options);
      check(host.mkdir(name), "mkdir", name);
      return first;
    }
    if (status === EEXIST && sync.stat(name)?.isDirectory()) return undefined;
    check(status, "mkdir", name);
    return name;
  },

  mkdtemp(prefix: string): string {
    const name = prefix + Math.random().toString(36).slice(2, 8).padEnd(6, "0");
    sync.mkdir(name);
    return name;
  },

  rmdir: (folder: unknown, options?: Options): void =>
    options?.recursive ? sync.rm(folder, options) : onPath("rmdir")(folder),

  rm(file: unknown, options?: Options): void {
    const stats = sync.lstat(file, { throwIfNoEntry: !options?.force });
    if (!stats) return;
    if (!stats.isDirectory()) return sync.unlink(file);
    const message = `Path is a directory: rm returned EISDIR (is a directory) ${nameOf(file)}`;
    if (!options?.recursive) throw Object.assign(new Error(message), { code: "ERR_FS_EISDIR" });
    for (const name of sync.readdir(file)) sync.rm(path.join(nameOf(file), name as string), options);
    sync.rmdir(file);
  },
};

export function existsSync(file: unknown): boolean {
  try {
    return typeof host.stat(nameOf(file)) !== "number";
  } catch {
    return false;
  }
}
