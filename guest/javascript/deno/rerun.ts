/** Runs the top level again in a task's sandbox, answering its calls from the record, up to where the task began. */
import { forgetCalls, takeReply } from "../src/calls";
import { Refusal } from "../src/errors";
import { fixTable } from "../src/tasks";
import { bytesOf, splitFields, textOf } from "./frames";
import { closeServices, drain, halt } from "./halt";
import { host } from "./host";
import { type Line, line, liveLine } from "./line";
import { watchers } from "./loop";
import { type Call, identify, readRecord } from "./record";
import { core, disable, sayRerunEnded } from "./system";
import { clock, forgetTimers, later, skipAhead, stopTimers, trackTimers } from "./timers";

type Recorded = ReturnType<typeof readRecord>;

export interface Outcome {
  /** Why the task cannot start, if it cannot. */
  failure?: Refusal;
  /** Whether something of the top level's still keeps the event loop going. */
  isLoopHeld: boolean;
}

function diverged(cause: unknown): Refusal {
  return new Refusal(
    "task_error",
    `the top level went another way when it was run again for this task: ${String(cause)}`,
    "have the top level do the same each time, and move the rest into a task",
  );
}

function lineFrom(record: Recorded, stop: (failure?: Refusal) => void): Line {
  const unused = new Set(record.calls);
  const due: { id: number; reply: number }[] = [];
  let exports = 0;

  function take(matches: (call: Call) => boolean): Call | undefined {
    const call = unused.values().find(matches);
    if (call) unused.delete(call);
    return call;
  }

  return {
    send: () => undefined,
    call(head, body) {
      const { id, kind, fingerprint } = identify(head, body);
      const call = take((old) => old.fingerprint === fingerprint) ?? take((old) => old.kind === kind);
      if (call?.reply === undefined) return;
      const { reply, sentAt, answeredAt = sentAt } = call;
      due.splice(due.findLastIndex((other) => other.reply < reply) + 1, 0, { id, reply });
      clock.now = Math.max(clock.now, sentAt);
      // A blocking wait may take it first.
      const deliver = (): void => {
        while (due.length && due[0].reply <= reply) takeReply();
      };
      later(setTimeout, deliver, Math.max(answeredAt - clock.now, 0));
    },
    receive() {
      const next = due.shift();
      if (!next) {
        stop(diverged("it waits for a call that it did not make before"));
        halt();
      }
      const [head, body] = splitFields(record.replies[next.reply]);
      return [bytesOf(JSON.stringify({ ...(JSON.parse(textOf(head)) as object), id: next.id })), body];
    },
    exportState() {
      if (++exports < record.stop || record.isAtEnd) return;
      stop();
      halt();
    },
  };
}

function isInMount(path: string): boolean {
  try {
    const { isFile, isDirectory, dev } = Deno.statSync(path);
    return (isFile || isDirectory) && [host.root, "/tmp"].every((scratch) => Deno.statSync(scratch).dev !== dev);
  } catch {
    return false;
  }
}

function descriptors(): string[] {
  try {
    return Array.from(Deno.readDirSync("/proc/self/fd"), ({ name }) => name);
  } catch {
    // A sandbox without namespaces has no /proc, and no mounts to leave either.
    return [];
  }
}

/** Notes what the process holds now, and returns a function that lets go of what the top level adds. */
function markHoldings(): { closeServices(): void; leaveMounts(): void } {
  const resources = core.resources();
  const files = new Set(descriptors().filter((fd) => isInMount(`/proc/self/fd/${fd}`)));
  return {
    closeServices: () => closeServices(resources),
    leaveMounts() {
      for (const fd of descriptors()) if (!files.has(fd) && isInMount(`/proc/self/fd/${fd}`)) disable(Number(fd));
      if (isInMount(".")) Deno.chdir(host.root);
    },
  };
}

function restoreEnvironment(variables: Record<string, string>): void {
  for (const name of Object.keys(Deno.env.toObject())) Deno.env.delete(name);
  for (const [name, value] of Object.entries(variables)) Deno.env.set(name, value);
}

/** `runTopLevel` is given the seed that the first run had. Resolves when the task's own RUN may be read. */
export async function rerun(payload: Uint8Array, runTopLevel: (seed: string) => Promise<unknown>): Promise<Outcome> {
  const record = readRecord(payload);
  const variables = Deno.env.toObject();
  const holdings = markHoldings();
  const { failed } = watchers;
  const failure = await new Promise<Refusal | undefined>((resolve) => {
    let hasStopped = false;
    function stop(why?: Refusal): void {
      if (hasStopped) return;
      hasStopped = true;
      stopTimers();
      forgetCalls();
      // Not at once, since halting empties the queue of microtasks.
      setImmediate(resolve, why);
    }
    const fail = (error: unknown): void => stop(diverged(error));
    const start = (): void => void runTopLevel(record.seed).then(() => stop(), fail);
    trackTimers();
    line.current = lineFrom(record, stop);
    Object.assign(watchers, { idle: skipAhead, failed: fail });
    if (record.isAtEnd) start();
    else queueMicrotask(start);
  });
  fixTable();
  process.removeAllListeners("exit").removeAllListeners("beforeExit");
  holdings.closeServices();
  const isLoopHeld = !(await drain());
  forgetTimers();
  forgetCalls();
  holdings.leaveMounts();
  restoreEnvironment(variables);
  process.exitCode = undefined;
  watchers.failed = failed;
  line.current = liveLine;
  sayRerunEnded();
  return { failure, isLoopHeld };
}
