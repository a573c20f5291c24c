/** The init's instance, and the WASI functions that are all that a guest is given. */

import { chacha20orig } from "@noble/ciphers/chacha";

import { type Bytes, bytesOf } from "./frames";
import { type Ending, Host } from "./host";
import type { Inlet } from "./inlets";
import { jspi } from "./messages";
import { PAGE_SIZE, type Signature } from "./module";
import { type Outlet, report, sleep } from "./outlet";

/** Unwinds a guest whose run is over. */
export const STOP = new Error("the run has ended");
/** A failure of the init's own, as it passes through the guest. */
export class Fault extends Error {}

/** The calls that may wait for a reply. */
const WAITING = ["fd_read", "poll_oneoff"];

/** In milliseconds. The page is told of a wait this long, since a busy machine may end it late. */
const LONG_WAIT = 20;

export class Init {
  /** The guest's. */
  memory = new WebAssembly.Memory({ initial: 0, maximum: 0 });
  outlet!: Outlet;
  inlet!: Inlet;
  #host!: Host;
  #calls: [name: string, parameters: string][] = [];
  #arrived: Uint8Array | undefined;
  #guest = new Uint8Array();
  #hasEnded = false;

  constructor(readonly suspends: boolean) {}

  async open(module: WebAssembly.Module, pack: Bytes | undefined, hasRunner: boolean): Promise<void> {
    const wait = this.suspends ? new jspi.Suspending!(this.#wait) : this.#wait;
    const host = await Host.open(module, (host) => ({
      wait,
      send: (address: number, length: number) => this.#send(host.bytesAt(address, length)),
      receive: (address: number) => host.memory.set(this.#arrived!, address >>> 0),
      read_guest: (address: number, from: number, length: number) =>
        host.memory.set(this.#guestBytes.subarray(from >>> 0, (from >>> 0) + length), address >>> 0),
      write_guest: (address: number, to: number, length: number) =>
        this.#guestBytes.set(host.bytesAt(address, length), to >>> 0),
      chacha20(address: number, count: number, nonce: number, key: number) {
        const bytes = host.bytesAt(address, count).fill(0);
        bytes.set(chacha20orig(host.bytesAt(key, 32).slice(), host.bytesAt(nonce, 8).slice(), bytes.slice()));
      },
    }));
    this.#host = host;
    const table = host.textAt(host.given(pack ?? new Uint8Array()).init_open(hasRunner));
    this.#calls = Array.from(table.matchAll(/(\w+):(\w*)/g), ([, name, parameters]) => [name, parameters]);
  }

  get #guestBytes(): Uint8Array {
    if (this.#guest.length === 0) this.#guest = new Uint8Array(this.memory.buffer);
    return this.#guest;
  }

  get pages(): number {
    return this.#guestBytes.length / PAGE_SIZE;
  }

  #send(frames: Bytes): void {
    if (!this.#hasEnded) this.inlet.overhear?.(frames);
    this.outlet.send(frames);
  }

  readonly #wait = (milliseconds: number, forFrames: number): number | Promise<number> => {
    const isLong = milliseconds >= LONG_WAIT;
    const keep = (piece: Uint8Array | undefined | void): number => {
      if (isLong) report("awake");
      return (this.#arrived = piece ?? undefined)?.length ?? 0;
    };
    this.outlet.flush();
    if (isLong) report("asleep");
    const piece = forFrames ? this.inlet.wait(milliseconds) : sleep(milliseconds);
    return piece instanceof Promise ? piece.then(keep) : keep(piece);
  };

  #bind(number: number, name: string, parameters: string): unknown {
    const { exports } = this.#host;
    const address = exports.init_arguments();
    let slots = new BigUint64Array();
    const put = (values: (number | bigint)[]): void => {
      if (slots.length === 0) slots = new BigUint64Array(exports.memory.buffer, address, parameters.length);
      for (let i = 0; i < parameters.length; i++) {
        slots[i] = parameters[i] === "I" ? (values[i] as bigint) : BigInt((values[i] as number) >>> 0);
      }
    };
    const check = (status: number): number => {
      if (status < 0) throw STOP;
      return status;
    };
    // A RangeError is the stack running out, which the guest has done.
    const blame = (error: unknown): never => {
      if (error === STOP || error instanceof RangeError) throw error as Error;
      throw new Fault(String(error));
    };

    if (this.suspends && WAITING.includes(name)) {
      const call = jspi.promising(exports.init_call);
      return new jspi.Suspending!((...values: number[]) => {
        put(values);
        return call(number, this.pages).then(check, blame);
      });
    }
    return (...values: number[]) => {
      try {
        put(values);
        return check(exports.init_call(number, this.pages));
      } catch (error) {
        return blame(error);
      }
    };
  }

  /** Whether the wasm engine has that function, with that type. */
  offers(from: string, name: string, { parameters, results }: Signature): boolean {
    const isListed = this.#calls.some((call) => call[0] === name && call[1] === parameters);
    return isListed && from === homeOf(name) && results === (name === "proc_exit" ? "" : "i");
  }

  /** For a guest of `memory`. They have no prototype, in which a guest could name something of the Worker's. */
  importsFor(memory: WebAssembly.Memory): WebAssembly.Imports {
    this.memory = memory;
    this.#guest = new Uint8Array();
    const bare = <Value>(): Record<string, Value> => Object.create(null) as Record<string, Value>;
    const imports = bare<Record<string, unknown>>();
    this.#calls.forEach(([name, parameters], number) => {
      (imports[homeOf(name)] ??= bare())[name] = this.#bind(number, name, parameters);
    });
    imports.cloche.memory = memory;
    return imports as WebAssembly.Imports;
  }

  start(frames: Bytes): void {
    this.#host.given(frames).init_start();
    report("started");
  }

  return(json: string): void {
    this.#host.given(bytesOf(json)).init_return();
  }

  /** `used` is the memory that counts against the run, in pages. */
  end(ending: Ending, detail: string, used: number): void {
    this.#hasEnded = true;
    report("ending");
    this.#host.given(bytesOf(detail)).init_end(ending, used);
    this.outlet.flush();
  }
}

const homeOf = (name: string): string => (name.startsWith("cloche_") ? "cloche" : "wasi_snapshot_preview1");
