/** `EventTarget` and `AbortController`, without the propagation that only a document needs. */
import { refuseOptions } from "../gaps";
import { timers } from "../loop";

type Listener = ((event: Event) => void) | { handleEvent(event: Event): void };

export class Event {
  target: EventTarget | null = null;

  constructor(readonly type: string) {}
}

export class CustomEvent extends Event {
  readonly detail: unknown;

  constructor(type: string, init?: { detail?: unknown }) {
    super(type);
    this.detail = init?.detail ?? null;
  }
}

export class EventTarget {
  /** For each type, whether each listener is for one event only. */
  readonly #listeners = new Map<string, Map<Listener, boolean>>();

  addEventListener(type: string, listener: Listener, options?: { once?: boolean }): void {
    refuseOptions(options, "a listener", ["signal"]);
    const listeners = this.#listeners.get(type) ?? new Map<Listener, boolean>();
    this.#listeners.set(type, listeners.set(listener, Boolean(options?.once)));
  }

  removeEventListener(type: string, listener: Listener): void {
    this.#listeners.get(type)?.delete(listener);
  }

  dispatchEvent(event: Event): boolean {
    event.target = this;
    for (const [listener, once] of [...(this.#listeners.get(event.type) ?? [])]) {
      if (once) this.removeEventListener(event.type, listener);
      if (typeof listener === "function") listener.call(this, event);
      else listener.handleEvent(event);
    }
    return true;
  }
}

export class AbortSignal extends EventTarget {
  aborted = false;
  reason: unknown;
  onabort: ((event: Event) => void) | null = null;

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  static abort(reason?: unknown): AbortSignal {
    const controller = new AbortController();
    controller.abort(reason);
    return controller.signal;
  }

  static timeout(milliseconds: number): AbortSignal {
    const controller = new AbortController();
    const expire = (): void =>
      controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError"));
    timers.setTimeout(expire, milliseconds).unref();
    return controller.signal;
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason: unknown = new DOMException("This operation was aborted", "AbortError")): void {
    if (this.signal.aborted) return;
    Object.assign(this.signal, { aborted: true, reason });
    const event = new Event("abort");
    this.signal.onabort?.(event);
    this.signal.dispatchEvent(event);
  }
}
