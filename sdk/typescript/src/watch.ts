/// <reference lib="esnext.disposable" preserve="true" />
/** Changes to a live sandbox's files. */
import { type Handle, Operation } from "./binding";
import { refusal } from "./envelope";
import type { WaitOptions } from "./options";
import { readTimeout, WAIT, writeRequest } from "./request";
import type { Session } from "./session";
import { cancelled, inLibraryForm, Queue, unwatch, watch } from "./waiting";

export interface FileEvent {
  /** After an `overflow`, changes were missed: list the folder again. */
  kind: "created" | "modified" | "attributes" | "removed" | "moved" | "overflow";
  path: string;
}

/** It ends with close(), with `await using`, or when a `for await` loop over it is left. */
export class Watch {
  readonly #session: Session;
  #handle: Handle | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #closer = { cancel: () => void this.close() };
  readonly #reads = new Queue();
  /** The oldest is last. */
  #events: FileEvent[] = [];
  #fetching: AbortController | undefined;

  /** @internal */
  constructor(session: Session, handle: Handle, signal?: AbortSignal | null) {
    [this.#session, this.#handle, this.#signal] = [session, handle, signal ?? undefined];
    if (signal?.aborted) this.#closer.cancel();
    else if (signal) watch(signal, this.#closer);
  }

  /** The next change, or null once the watch is closed or what was watched has gone. A read that throws loses nothing. */
  async read(options: WaitOptions = {}): Promise<FileEvent | null> {
    writeRequest("read()", WAIT, options);
    return await this.#reads.take(readTimeout(options.timeout), options.signal, async (left) => {
      if (options.signal?.aborted) throw cancelled();
      const deadline = performance.now() + left;
      while (this.#handle && this.#events.length === 0) {
        await this.#fetch(this.#handle, deadline - performance.now(), options.signal);
        const isLate = this.#handle && this.#events.length === 0 && performance.now() >= deadline;
        if (isLate) throw refusal("timeout", "nothing has changed");
      }
      if (this.#signal?.aborted) throw cancelled();
      return this.#events.pop() ?? null;
    });
  }

  async #fetch(subject: Handle, timeout: number, signal: WaitOptions["signal"]): Promise<void> {
    const fetching = (this.#fetching = new AbortController());
    const canceller = { cancel: () => fetching.abort() };
    if (signal?.aborted) throw cancelled();
    if (signal) watch(signal, canceller);
    try {
      const order = { operation: Operation.WatchRead, subject, numbers: [inLibraryForm(timeout)] };
      const answer = await this.#session.readUnlessClosed(order, { signal: fetching.signal });
      const events = answer?.envelope.result as FileEvent[] | null | undefined;
      if (events && this.#handle) this.#events = events.reverse();
      else await this.close();
    } catch (error) {
      if (this.#handle) throw error;
    } finally {
      if (signal) unwatch(signal, canceller);
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileEvent, void, undefined> {
    try {
      for (let event; (event = await this.read());) yield event;
    } finally {
      await this.close();
    }
  }

  /** A read that is waiting gives null. */
  async close(): Promise<void> {
    const handle = this.#handle;
    [this.#handle, this.#events] = [undefined, []];
    this.#fetching?.abort();
    if (this.#signal) unwatch(this.#signal, this.#closer);
    if (handle) await this.#session.transport.release(handle);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
