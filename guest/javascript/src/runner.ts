/** Runs one piece of JavaScript on QuickJS, and answers with its result or its error. */
import { forgetCalls } from "./calls";
import { Frame } from "./channel";
import { describe } from "./errors";
import { host } from "./host";
import { finish, forgetTimers, listeners, settle } from "./loop";
import { gatherNeighbours, mainModule } from "./modules";
import { exitIfFailing, forgetProcess, process, startProcess } from "./node/process";
import {
  callTask,
  chooseEntry,
  compile,
  enter,
  isThenable,
  type Job,
  type Main,
  resultOf,
  sendResult,
  setScene,
} from "./program";
import { fixTable } from "./tasks";
import { encode } from "./values";

function runTopLevel(main: Main): unknown {
  try {
    const completion = settle(host.run(main.program));
    return main.isModule ? host.metaOf(main.program)?.result : (completion as { value: unknown }).value;
  } catch (error) {
    if (listeners.uncaught(error)) return undefined;
    throw error;
  }
}

function answerWith(value: unknown): void {
  const result = isThenable(value) ? settle(Promise.resolve(value)) : value;
  finish();
  exitIfFailing();
  sendResult(result);
}

function answerWithError(error: unknown, hasCompiled: boolean): void {
  const claim = JSON.stringify(describe(error, mainModule.filename, hasCompiled));
  try {
    process.emit("exit", 1);
  } catch {
    // The first error is the one to report.
  }
  host.send(Frame.Raised, claim);
}

function run(main: Main, job: Job, input: string, args: string): void {
  const completion = runTopLevel(main);
  const entry = chooseEntry(main, job);
  if (entry === undefined) return answerWith(resultOf(main, completion));
  const values = enter(input, args);
  if (typeof entry === "function") return answerWith(Reflect.apply(entry, undefined, values));
  finish();
  exitIfFailing();
  host.sendPair(Frame.Delegated, entry as string, encode([values]));
}

export function serve(): void {
  const [details, source, original, input, args] = host.receive(5) as string[];
  const job = JSON.parse(details) as Job;
  let main: Main | undefined;
  try {
    startProcess(job.env);
    process.argv = setScene(job, original, input);
    if (job.has_neighbours) gatherNeighbours(source);
    main = compile(source, job);
    run(main, job, input, args);
  } catch (error) {
    answerWithError(error, main !== undefined);
  }
}

/** It starts in a copy of the top level's sandbox, and sheds what belongs to the top level alone. */
export function serveTask(): void {
  const [details, args] = host.receive(2) as string[];
  const job = JSON.parse(details) as Job;
  fixTable();
  forgetCalls();
  forgetTimers();
  forgetProcess();
  startProcess(job.env);
  try {
    answerWith(callTask(job, args));
  } catch (error) {
    answerWithError(error, true);
  }
}
