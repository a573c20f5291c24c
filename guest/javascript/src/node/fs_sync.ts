/** The synchronous functions of `fs`, from which the other forms are made. */
import path from "path-browserify";

import { host, type Status } from "../host";
import { bytesOf } from "../web/encoding";
import { url } from "../web/url";
import { Buffer } from "./buffer";
import { check, EEXIST, ENOENT } from "./fs_errors";
import { readAll } from "./stdio";

interface Options {
  encoding?: string | null;
  flag?: string;
  recursive?: boolean;
  force?: boolean;
  withFileTypes?: boolean;
  throwIfNoEntry?: boolean;
}

const optionsOf = (given?: Options | string | null): Options =>
  typeof given === "string" ? { encoding: given } : (given ?? {});

function nameOf(file: unknown): string {
  const name = file instanceof url.URL ? url.fileURLToPath(file) : file instanceof Buffer ? file.toString() : file;
  if (typeof name === "string" && !name.includes("\0")) return name;
  throw new TypeError('The "path" argument must be a string without null bytes, a Buffer or a URL');
}

class Stats {
  readonly mode: number;
  readonly size: number;
  readonly mtimeMs: number;
  readonly mtime: Date;

  constructor(status: Status) {
    [this.mode, this.size, this.mtimeMs] = status;
    this.mtime = new Date(this.mtimeMs);
  }

  isFile(): boolean {
    return (this.mode & 0o170000) === 0o100000;
  }

  isDirectory(): boolean {
    return (this.mode & 0o170000) === 0o040000;
  }

  isSymbolicLink(): boolean {
    return (this.mode & 0o170000) === 0o120000;
  }
}

function statusOf(call: "stat" | "lstat", file: unknown, options?: Options): Stats | undefined {
  const status = host[call](nameOf(file));
  return status === ENOENT && options?.throwIfNoEntry === false
    ? undefined
    : new Stats(check(status, call, nameOf(file)));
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

const dataOf = (data: string | ArrayBufferView, encoding?: string | null): Uint8Array =>
  typeof data === "string" ? Buffer.from(data, encoding ?? undefined) : bytesOf(data);

const onPath =
  (call: "rmdir" | "unlink" | "mkdir") =>
  (file: unknown): void =>
    void check(host[call](nameOf(file)), call, nameOf(file));

export const sync = {
  open: (file: unknown, flags = "r"): number => check(host.open(nameOf(file), flags), "open", nameOf(file)),
  close: (fd: number): void => void check(host.close(fd), "close"),
  stat: (file: unknown, options?: Options): Stats | undefined => statusOf("stat", file, options),
  lstat: (file: unknown, options?: Options): Stats | undefined => statusOf("lstat", file, options),
  fstat: (fd: number): Stats => new Stats(check(host.fstat(fd), "fstat")),
  access: (file: unknown): void => void check(host.stat(nameOf(file)), "access", nameOf(file)),
  readlink: (file: unknown): string => check(host.readlink(nameOf(file)), "readlink", nameOf(file)),
  unlink: onPath("unlink"),
  rename: (from: unknown, to: unknown): void =>
    void check(host.rename(nameOf(from), nameOf(to)), "rename", nameOf(from)),
  symlink: (target: unknown, file: unknown): void =>
    void check(host.symlink(nameOf(target), nameOf(file)), "symlink", nameOf(file)),
  ftruncate: (fd: number, size = 0): void => void check(host.ftruncate(fd, size), "ftruncate"),
  truncate: (file: unknown, size = 0): void => withFile(file, "r+", (fd) => sync.ftruncate(fd, size)),
  copyFile: (from: unknown, to: unknown): void => sync.writeFile(to, sync.readFile(from)),

  read(
    fd: number,
    into: ArrayBufferView,
    offset = 0,
    length = into.byteLength - offset,
    position?: number | null,
  ): number {
    return check(host.read(fd, bytesOf(into).subarray(offset, offset + length), position ?? -1), "read");
  },

  write(
    fd: number,
    data: string | ArrayBufferView,
    offset?: number | null,
    length?: number,
    position?: number | null,
  ): number {
    if (typeof data === "string") return check(host.write(fd, data.toWellFormed(), offset ?? -1), "write");
    const bytes = bytesOf(data).subarray(offset ?? 0);
    return check(host.write(fd, bytes.subarray(0, length), position ?? -1), "write");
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
    const parentPath = nameOf(folder);
    const names = check<string[]>(host.readdir(parentPath), "scandir", parentPath).sort();
    if (!options.recursive && !options.withFileTypes) return names;
    return names.flatMap((name) => {
      const stats = sync.lstat(path.join(parentPath, name)) as Stats;
      const inner = options.recursive && stats.isDirectory() ? sync.readdir(path.join(parentPath, name), options) : [];
      if (options.withFileTypes) return [Object.assign(stats, { name, parentPath }), ...inner];
      return [name, ...inner.map((rest) => `${name}/${rest as string}`)];
    });
  },

  mkdir(folder: unknown, options?: Options): void {
    if (!options?.recursive) return onPath("mkdir")(folder);
    const name = nameOf(folder);
    const status = host.mkdir(name);
    if (status === ENOENT && name !== path.dirname(name)) {
      sync.mkdir(path.dirname(name), options);
      check(host.mkdir(name), "mkdir", name);
    } else if (status !== EEXIST || !sync.stat(name)?.isDirectory()) {
      check(status, "mkdir", name);
    }
  },

  mkdtemp(prefix: string): string {
    const name = prefix + Math.random().toString(36).slice(2, 8);
    sync.mkdir(name);
    return name;
  },

  rmdir: (folder: unknown, options?: Options): void =>
    options?.recursive ? sync.rm(folder, options) : onPath("rmdir")(folder),

  rm(file: unknown, options?: Options): void {
    const stats = sync.lstat(file, { throwIfNoEntry: !options?.force });
    if (!stats) return;
    if (!stats.isDirectory() || !options?.recursive) return sync.unlink(file);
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
