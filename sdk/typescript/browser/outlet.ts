/**
 * The init's frames, on their way to the page.
 *
 * A guest that computes cannot be interrupted, so what it writes is posted at once. But nothing slows a Worker's
 * messages to what the page can take, so a flood is gathered into a few, and the guest is held to a pace.
 */

import type { Bytes } from "./frames";
import { Count, GATHER_SIZE, type Report, type Shared } from "./messages";

const POSTS_AT_ONCE = 4096;
const POSTS_A_MILLISECOND = 0.5;
const BYTES_AT_ONCE = 32 << 20;
const BYTES_A_MILLISECOND = 32 << 10;

export function report(message: Report): void {
  postMessage(message, { transfer: message instanceof Uint8Array ? [message.buffer] : [] });
}

/** This memory can be waited on even where it could not be shared. */
let idle: Int32Array | undefined;

export function sleep(milliseconds: number): void {
  idle ??= new Int32Array(new WebAssembly.Memory({ initial: 1, maximum: 1, shared: true }).buffer);
  Atomics.wait(idle, 0, 0, milliseconds);
}

export class Outlet {
  readonly #counts: Int32Array;
  readonly #gathered: Uint8Array;
  #posts = POSTS_AT_ONCE;
  #bytes = BYTES_AT_ONCE;
  #counted = performance.now();

  constructor(shared: Shared | undefined) {
    this.#counts = shared?.counts ?? new Int32Array(3);
    this.#gathered = shared?.gathered ?? new Uint8Array(GATHER_SIZE);
  }

  #replenish(): void {
    const elapsed = performance.now() - this.#counted;
    this.#counted += elapsed;
    this.#posts = Math.min(this.#posts + elapsed * POSTS_A_MILLISECOND, POSTS_AT_ONCE);
    this.#bytes = Math.min(this.#bytes + elapsed * BYTES_A_MILLISECOND, BYTES_AT_ONCE);
  }

  #post(frames: Bytes): void {
    this.#posts = Math.max(this.#posts - 1, 0);
    this.#bytes -= frames.length;
    Atomics.add(this.#counts, Count.Posts, 1);
    Atomics.store(this.#counts, Count.Gathered, 0);
    report(frames);
    if (this.#bytes < 0) sleep(-this.#bytes / BYTES_A_MILLISECOND);
  }

  send(frames: Bytes): void {
    this.#replenish();
    if (this.#counts[Count.Gathered] + frames.length > GATHER_SIZE) this.flush();
    if (frames.length > GATHER_SIZE) return this.#post(frames.slice());
    this.#gathered.set(frames, this.#counts[Count.Gathered]);
    Atomics.add(this.#counts, Count.Gathered, frames.length);
    if (this.#posts >= 1) this.flush();
  }

  flush(): void {
    const length = this.#counts[Count.Gathered];
    if (length) this.#post(this.#gathered.slice(0, length));
  }
}
