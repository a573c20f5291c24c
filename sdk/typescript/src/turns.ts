/** Which earlier calls to a sandbox a call waits for. The library would queue them too, but in no order. */
import { Operation } from "./binding";

/**
 * Every call waits for earlier ones that are `brief` or `alone`. Besides, a `run` waits for earlier runs, and one that
 * is `alone` for earlier runs and commands. Nothing waits for one that is `aside`.
 */
export type Turn = "brief" | "run" | "command" | "alone" | "aside";

/** Those of a process or a watch have none: they go at once. */
export function turnOf(operation: Operation): Turn | undefined {
  switch (operation) {
    case Operation.LiveRun:
    case Operation.Restart:
    case Operation.Changes:
    case Operation.Diff:
    case Operation.Apply:
      return "run";
    case Operation.Exec:
      return "command";
    case Operation.Fork:
    case Operation.Snapshot:
    case Operation.Restore:
    case Operation.Discard:
    case Operation.Pause:
    case Operation.Delete:
    case Operation.Close:
      return "alone";
    case Operation.Expose:
    case Operation.FileRead:
    case Operation.FileWrite:
      return "aside";
    case Operation.ProcessWrite:
    case Operation.ProcessRead:
    case Operation.ProcessResize:
    case Operation.ProcessCloseStdin:
    case Operation.ProcessKill:
    case Operation.ProcessWait:
    case Operation.WatchRead:
      return undefined;
    default:
      return "brief";
  }
}

export class Turns {
  /** Each resolves when such calls, of those made so far, have ended. */
  #brief: Promise<void> = Promise.resolve();
  #runs: Promise<void> = Promise.resolve();
  readonly #commands = new Set<Promise<void>>();

  /** Calls `start` when its turn comes. What that gives must resolve when the call has ended, and never reject. */
  take(turn: Turn, start: () => Promise<void>): void {
    const earlier = [this.#brief];
    if (turn === "run" || turn === "alone") earlier.push(this.#runs);
    const ended = Promise.all(turn === "alone" ? [...earlier, ...this.#commands] : earlier).then(start);
    if (turn === "brief" || turn === "alone") this.#brief = ended;
    if (turn === "run") this.#runs = ended;
    if (turn !== "command") return;
    this.#commands.add(ended);
    void ended.then(() => this.#commands.delete(ended));
  }
}
