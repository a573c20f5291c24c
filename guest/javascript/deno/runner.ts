/** Runs one piece of JavaScript on Deno, and answers with its result or its error. */
import { Frame } from "../src/channel";
import { PromiseState } from "../src/engine";
import { describe } from "../src/errors";
import { gatherNeighbours, mainModule } from "../src/modules";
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
} from "../src/program";
import { encode } from "../src/values";
import { topLevel } from "./compiler";
import { fetching } from "./fetch";
import { readFrame } from "./frames";
import { mainFile } from "./globals";
import { host } from "./host";
import { serveLive } from "./live";
import { idle, isCaught, settle, watchers } from "./loop";
import { moveOriginToNow } from "./origin";
import { announceExit, type Request, requestIn, setVariables } from "./process";
import { withdrawSystem } from "./purity";
import { freshSeed, reseed, seedCrypto } from "./random";
import { noticeTopLevelEnded, startRecording, stopRecording } from "./record";
import { rerun } from "./rerun";
import { giveUpIdleSockets, sayFinished } from "./system";
import { reseedV8 } from "./template";

let hasCompiled = false;

function startProcess(job: Job, seed: string): void {
  reseed(seed);
  if (job.seed !== undefined) seedCrypto();
  setVariables(job.env);
}

function prepare({ job, source, original, input }: Request, seed: string): Main {
  startProcess(job, seed);
  process.argv = setScene(job, original, input);
  Object.defineProperty(Deno, "args", { value: job.argv ?? [] });
  fetching.isPure = giveUpIdleSockets() || Boolean(job.pure);
  if (job.pure) withdrawSystem(job.allowed_imports);
  if (job.has_neighbours) gatherNeighbours(source);
  if (job.stops_at_seal) source = "";
  topLevel.isShared = job.entry !== undefined;
  const main = compile(source, job);
  Object.assign(mainFile, { source, isModule: main.isModule });
  hasCompiled = true;
  return main;
}

/** A program that does not await is seen to end or to throw at once, before any of the jobs that it has queued. */
function runTopLevel<Value>(main: Main, then: (completion: unknown) => Promise<Value>): Promise<Value> {
  const valueOf = (ending: unknown): unknown =>
    main.isModule ? host.metaOf(main.program)?.result : (ending as { value: unknown }).value;
  const recover = (error: unknown): Promise<Value> => {
    if (isCaught(error)) return then(undefined);
    return (watchers.failed(error), new Promise(() => undefined));
  };
  let ending: unknown;
  try {
    ending = host.run(main.program);
  } catch (error) {
    return recover(error);
  }
  const state = ending instanceof Promise ? host.promiseState(ending) : PromiseState.Fulfilled;
  if (state === PromiseState.Pending) return settle(ending).then(({ value }) => then(valueOf(value)), recover);
  if (state === PromiseState.Fulfilled) return then(valueOf(ending));
  host.markHandled(ending);
  return recover(host.promiseResult(ending));
}

/** Lets the loop run dry, runs the exit listeners, and exits if the code has set a status other than 0. */
async function finish(waitsForLoop = true): Promise<void> {
  const status = (): number => Number(process.exitCode ?? 0);
  if (waitsForLoop) await idle();
  if (waitsForLoop && process.emit("beforeExit", status())) await idle();
  announceExit(status());
  if (status() & 0xff) process.exit();
}

async function answerWith(value: unknown, waitsForLoop = true): Promise<void> {
  const result = isThenable(value) ? (await settle(value)).value : value;
  await finish(waitsForLoop);
  sendResult(result);
}

function answerWithError(error: unknown): never {
  const claim = JSON.stringify(describe(error, mainModule.filename, hasCompiled));
  try {
    announceExit(1);
  } catch {
    // The first error is the one to report.
  }
  host.send(Frame.Raised, claim);
  sayFinished();
}

async function runEntry(main: Main, { job, input, args }: Request, completion: unknown): Promise<void> {
  noticeTopLevelEnded();
  const entry = chooseEntry(main, job);
  stopRecording();
  if (entry === undefined) return answerWith(resultOf(main, completion));
  const values = enter(input, args);
  if (typeof entry === "function") return answerWith(callOrFail(() => Reflect.apply(entry, undefined, values)));
  await finish();
  host.sendPair(Frame.Delegated, entry as string, encode([values]));
}

/** Fails the run at once, before the jobs that the function has queued. */
function callOrFail(action: () => unknown): unknown {
  try {
    return action();
  } catch (error) {
    answerWithError(error);
  }
}

async function run(request: Request): Promise<void> {
  const seed = request.job.seed ?? freshSeed();
  startRecording(seed, request.job.ram);
  const main = prepare(request, seed);
  // Node runs a module from a promise job, so its own jobs come before its ticks.
  if (main.isModule) await Promise.resolve();
  return runTopLevel(main, (completion) => runEntry(main, request, completion));
}

async function runTask(record: Uint8Array): Promise<void> {
  const request = requestIn(readFrame().payload);
  const { failure, isLoopHeld } = await rerun(record, async (seed) =>
    runTopLevel(prepare(request, seed), () => Promise.resolve()),
  );
  const [details, args] = host.receive(2) as string[];
  const job = JSON.parse(details) as Job;
  if (failure) throw failure;
  startProcess(job, job.seed ?? freshSeed());
  return answerWith(
    callOrFail(() => callTask(job, args)),
    !isLoopHeld,
  );
}

export function serve(): void {
  watchers.failed = answerWithError;
  const { type, payload } = readFrame();
  // Only now, since a virtual machine is cloned while it waits.
  reseedV8();
  moveOriginToNow();
  const request = type === Number(Frame.Rerun) ? undefined : requestIn(payload);
  if (request?.job.live) return serveLive(request);
  (request ? run(request) : runTask(payload)).then(sayFinished, answerWithError);
}
