/** What `stat` and `readdir` tell of a file. */
import { markAbsent, markMissing } from "../gaps";
import type { Status } from "../host";

class Kind {
  readonly #type: number;

  constructor(mode: number) {
    this.#type = mode >> 12;
  }

  isFIFO(): boolean {
    return this.#type === 0o01;
  }

  isCharacterDevice(): boolean {
    return this.#type === 0o02;
  }

  isDirectory(): boolean {
    return this.#type === 0o04;
  }

  isBlockDevice(): boolean {
    return this.#type === 0o06;
  }

  isFile(): boolean {
    return this.#type === 0o10;
  }

  isSymbolicLink(): boolean {
    return this.#type === 0o12;
  }

  isSocket(): boolean {
    return this.#type === 0o14;
  }
}

export class Stats extends Kind {
  readonly size: number;
  readonly atimeMs: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;
  readonly atime: Date;
  readonly mtime: Date;
  readonly ctime: Date;

  constructor(status: Status) {
    super(status[0]);
    [, this.size, this.mtimeMs, this.atimeMs, this.ctimeMs] = status;
    [this.atime, this.mtime, this.ctime] = [this.atimeMs, this.mtimeMs, this.ctimeMs].map((time) => new Date(time));
  }
}

export class Dirent extends Kind {
  readonly path: string;

  constructor(
    readonly name: string,
    readonly parentPath: string,
    mode: number,
  ) {
    super(mode);
    this.path = parentPath;
  }
}

markAbsent(Stats.prototype, "mode", "permissions for files");
markMissing(Stats.prototype, "Stats");
