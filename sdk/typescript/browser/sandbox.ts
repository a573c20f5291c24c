/** The page's side of a sandbox's Worker: what passes to and from it, and its time limit. */

import type { ErrorType } from "../src/envelope";
import { type Bytes, join } from "./frames";
import {
  Count,
  GATHER_SIZE,
  jspi,
  type Launch,
  MAX_UNREAD,
  type Order,
  PIECE_SIZE,
  type Provisions,
  type Report,
  type Shared,
} from "./messages";

/** For taking in the files and compiling a module, and for handing the files back. */
const SET_UP_TIME = 60_000;
/** The Worker ends a guest that calls it. One that stays silent for this long past its time is terminated. */
const SILENCE = 50;
/** A guest that sleeps does nothing past its time, so its Worker has longer to wake and report the end. */
const WAKING_TIME = 2000;
const LONGEST_TIMER = 2 ** 31 - 1;

export const canWait = (): boolean => globalThis.crossOriginIsolated || !!jspi.Suspending;

export type Timer = ReturnType<typeof setTimeout>;

/** As setTimeout(), which would take a very long time for none. */
export const after = (milliseconds: number, then: () => void): Timer =>
  setTimeout(then, Math.min(milliseconds, LONGEST_TIMER));

export interface Watcher {
  hear(frames: Bytes): void;
  timeUp(): void;
  fail(type: ErrorType, message: string): void;
}

function share(): Shared {
  const bytes = (size: number): Uint8Array => new Uint8Array(new SharedArrayBuffer(size));
  return { counts: new Int32Array(bytes(12).buffer), mailbox: bytes(PIECE_SIZE), gathered: bytes(GATHER_SIZE) };
}

export class Sandbox {
  readonly #shared = globalThis.crossOriginIsolated ? share() : undefined;
  #replies: Bytes[] = [];
  #unread = 0;
  #isExpecting = true;
  #posts = 0;
  #timer: Timer | undefined;
  #isLate = false;
  #isAsleep = false;

  constructor(
    readonly worker: Worker,
    readonly watcher: Watcher,
    readonly timeout: number,
  ) {}

  start(launch: Launch, provisions: Provisions | undefined): void {
    this.worker.onmessage = ({ data }: MessageEvent<Report>) => this.#take(data);
    this.worker.onerror = (event) => {
      event.preventDefault();
      this.#take({ fault: event.message });
    };
    this.#allow(SET_UP_TIME);
    this.worker.postMessage({ ...launch, shared: this.#shared, provisions } satisfies Order);
  }

  /** A page that was busy may have the Worker's last messages still to read, so each puts the end off a little. */
  #allow(milliseconds: number, isLate = false): void {
    clearTimeout(this.#timer);
    this.#isLate = isLate;
    this.#timer = after(milliseconds, () => {
      if (!isLate) return this.#allow(this.#isAsleep ? WAKING_TIME : SILENCE, true);
      this.salvage();
      this.watcher.timeUp();
    });
  }

  #take(report: Report): void {
    if (this.#isLate) this.#allow(report === "asleep" ? WAKING_TIME : SILENCE, true);
    if (report === "asleep" || report === "awake") {
      this.#isAsleep = report === "asleep";
    } else if (report instanceof Uint8Array) {
      this.#posts++;
      this.watcher.hear(report);
    } else if (report === "taken") {
      this.#isExpecting = true;
      this.#deliver();
    } else if (typeof report === "string") {
      this.#allow(report === "started" ? this.timeout : SET_UP_TIME);
    } else {
      this.watcher.fail("internal", `the sandbox's init failed: ${report.fault}`);
    }
  }

  /** Takes what the Worker has gathered and not posted, if the page has had all that came before. */
  salvage(): void {
    if (!this.#shared) return;
    const { counts, gathered } = this.#shared;
    const frames = gathered.slice(0, Atomics.load(counts, Count.Gathered));
    if (Atomics.load(counts, Count.Posts) === this.#posts) this.watcher.hear(frames);
  }

  send(frames: Bytes): void {
    if (!canWait()) return;
    for (let at = 0; at < frames.length; at += PIECE_SIZE) this.#replies.push(frames.subarray(at, at + PIECE_SIZE));
    this.#unread += frames.length;
    if (this.#unread > MAX_UNREAD) this.watcher.fail("crashed", "the code calls the host without reading its replies");
    else this.#deliver();
  }

  /** One piece is under way at a time, so the page knows how much lies unread. */
  #deliver(): void {
    if (!this.#isExpecting || !this.#unread) return;
    let size = 0;
    const count = this.#replies.findIndex((reply) => (size += reply.length) > PIECE_SIZE);
    const piece = join(this.#replies.splice(0, count < 0 ? Infinity : count));
    this.#unread -= piece.length;
    this.#isExpecting = false;
    if (!this.#shared) return this.worker.postMessage(piece, [piece.buffer]);
    this.#shared.mailbox.set(piece);
    Atomics.store(this.#shared.counts, Count.InMailbox, piece.length);
    Atomics.notify(this.#shared.counts, Count.InMailbox);
  }

  destroy(): void {
    clearTimeout(this.#timer);
    this.worker.onmessage = null;
    this.worker.terminate();
  }
}
