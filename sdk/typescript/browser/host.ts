/** An instance of Cloche's own C, as a run's supervisor or a sandbox's init. src/browser/page.h is the other side. */

import { type Bytes, Fields, textOf } from "./frames";

export enum Notice {
  Envelope = 1,
  Compile,
  Launch,
  Output,
  Tool,
  Reply,
  Over,
  Source,
  Rust,
}

export enum Answer {
  Done,
  Failed,
  Rejected,
  Late,
  Abandoned,
  Missing,
}

/** Those of src/wire/protocol.h that are decided outside C. */
export enum Ending {
  None = 0,
  Finished = 1,
  Exited = 2,
  Trapped = 3,
  Timeout = 4,
  Memory = 7,
  Rejected = 9,
  NoEntry = 10,
}

interface Exports {
  memory: WebAssembly.Memory;
  _initialize(): void;
  inbox_open(length: number): number;
  run_open(canWait: boolean): number;
  run_list_sources(): void;
  run_answer(call: number, answer: Answer): void;
  run_hear(): void;
  run_stop(ending: Ending): void;
  init_open(hasRunner: boolean): number;
  init_start(): void;
  init_arguments(): number;
  init_call: (call: number, guestPages: number) => number;
  init_return(): void;
  init_end(ending: Ending, guestPages: number): void;
}

const MOST_RANDOM = 65536;

export class Host {
  exports!: Exports;
  #view = new Uint8Array();

  /** `imports` are those of page.h that the role needs. */
  static async open(module: WebAssembly.Module, imports: (host: Host) => Record<string, unknown>): Promise<Host> {
    const host = new Host();
    const page = { now: (isReal: number) => (isReal ? Date.now() : performance.now()), ...imports(host) };
    Object.assign(page, { random: host.#random, decode: host.#decode });
    const all: Record<string, Record<string, unknown>> = { page };
    for (const { module: from, name } of WebAssembly.Module.imports(module)) {
      (all[from] ??= {})[name] ??= () => {
        throw new Error(`${name}() has no place in a browser`);
      };
    }
    const instance = await WebAssembly.instantiate(module, all as WebAssembly.Imports);
    host.exports = instance.exports as unknown as Exports;
    host.exports._initialize();
    return host;
  }

  /** Good until the next call into the instance. */
  get memory(): Bytes {
    // Growing empties the old view.
    if (this.#view.length === 0) this.#view = new Uint8Array(this.exports.memory.buffer);
    return this.#view;
  }

  bytesAt(address: number, length: number): Bytes {
    return this.memory.subarray(address >>> 0, (address >>> 0) + (length >>> 0));
  }

  textAt(address: number): string {
    return textOf(this.memory.subarray(address, this.memory.indexOf(0, address)));
  }

  /** Fills the inbox, for the call that follows. */
  given(bytes: Uint8Array): Exports {
    const address = this.exports.inbox_open(bytes.length) >>> 0;
    if (!address) throw new RangeError("memory has run out");
    this.memory.set(bytes, address);
    return this.exports;
  }

  readonly #decode = (encoding: number, units: number, length: number, out: number, room: number): number => {
    const decoder = new TextDecoder(this.textAt(encoding), { fatal: true, ignoreBOM: true });
    try {
      return new TextEncoder().encodeInto(decoder.decode(this.bytesAt(units, length)), this.bytesAt(out, room)).written;
    } catch {
      return -1;
    }
  };

  readonly #random = (address: number, count: number): void => {
    const bytes = this.bytesAt(address, count);
    for (let at = 0; at < bytes.length; at += MOST_RANDOM) crypto.getRandomValues(bytes.subarray(at, at + MOST_RANDOM));
  };
}

/** Its notices are added to `notices`, to be acted on once the call that gave them has returned. */
export function openSupervisor(module: WebAssembly.Module, notices: [Notice, Fields][]): Promise<Host> {
  return Host.open(module, (host) => ({
    send: (address: number, length: number) => notices.push(new Fields(host.bytesAt(address, length).slice()).frame()),
  }));
}
