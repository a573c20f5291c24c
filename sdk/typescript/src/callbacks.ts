/** Runs the caller's functions during a call, and knows which calls are waiting for the code that is running. */
import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";

const waiting = new AsyncLocalStorage<readonly Callbacks[]>();
let running = 0;

function leave(): void {
  // While it is on, Node tracks every promise of the program.
  if (--running === 0) waiting.disable();
}

/** Whether this code was called back by a call that is still going on: any, or one of `sandbox`. */
export function isCalledBack(sandbox?: object): boolean {
  return waiting.getStore()?.some((outer) => !outer.isOver && (!sandbox || outer.sandbox === sandbox)) ?? false;
}

/** Made where the call is made, so that its callbacks see the caller's own AsyncLocalStorage. */
export class Callbacks {
  readonly #context = new AsyncResource("cloche");
  readonly #chain: readonly Callbacks[] = [...(waiting.getStore() ?? []).filter((outer) => !outer.isOver), this];
  #unfinished = 0;
  isOver = false;

  constructor(readonly sandbox: object | undefined) {}

  async invoke(callback: () => unknown): Promise<unknown> {
    if (this.isOver) return undefined;
    if (this.#unfinished++ === 0) running++;
    try {
      return await this.#context.runInAsyncScope(() => waiting.run(this.#chain, callback));
    } finally {
      if (--this.#unfinished === 0 && !this.isOver) leave();
    }
  }

  end(): void {
    if (this.#unfinished && !this.isOver) leave();
    this.isOver = true;
  }
}
