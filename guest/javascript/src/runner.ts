/** Runs one piece of JavaScript, and answers with its result or its error. */
import { cloche } from "./api";
import { forgetCalls } from "./calls";
import { Frame } from "./channel";
import { describe, Refusal } from "./errors";
import { Form, host, type Program } from "./host";
import { finish, forgetTimers, listeners, settle } from "./loop";
import { gatherNeighbours, mainModule } from "./modules";
import { exitIfFailing, forgetProcess, process, startProcess } from "./node/process";
import { originals } from "./stack";
import { bodies, calledAtTopLevel, declareToHost, fixTable, taskNames } from "./tasks";
import { decode, encode, TooLarge } from "./values";

const IDENTIFIER = /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u;
const ENTRY_EXPORT = "__cloche_entry";

interface Job {
  name: string;
  entry?: string;
  task?: string;
  has_neighbours?: boolean;
  argv?: string[];
  env?: string[];
}

interface Main {
  program: Program;
  isModule: boolean;
}

const lookUp = (name: string): string => `typeof ${name} === "function" ? ${name} : undefined`;

function isVariableName(name: string): boolean {
  try {
    return (
      IDENTIFIER.test(name) && Boolean(host.compile(`"use strict"; let ${name};`, "cloche:name", Form.AsyncScript))
    );
  } catch {
    return false;
  }
}

/** Source is a script, and so not in strict mode, unless it parses only as a module. */
function compile(source: string, job: Job): Main {
  try {
    return { program: host.compile(source, mainModule.filename, Form.AsyncScript), isModule: false };
  } catch (error) {
    if (!(error instanceof SyntaxError) || !/\b(import|export)\b/.test(source)) throw error;
    // A module's own functions can be seen from outside only if it exports them.
    const exposed =
      job.entry && isVariableName(job.entry) ? `\n;export const ${ENTRY_EXPORT} = ${lookUp(job.entry)};` : "";
    return { program: host.compile(source + exposed, mainModule.filename, Form.Module), isModule: true };
  }
}

function findEntry(main: Main, job: Job): unknown {
  const exports = main.isModule
    ? host.exportsOf(main.program)
    : (Object(mainModule.exports) as Record<string, unknown>);
  if (job.entry === undefined) {
    const isClass = typeof exports.default === "function" && /^class\b/.test(String(exports.default));
    return isClass ? undefined : exports.default;
  }
  let entry = Object.hasOwn(exports, job.entry) ? exports[job.entry] : exports[ENTRY_EXPORT];
  if (!entry && !main.isModule && isVariableName(job.entry)) {
    entry = host.run(host.compile(lookUp(job.entry), "cloche:entry", Form.Script));
  }
  if (typeof entry === "function") return entry;
  throw new Refusal(
    "task_error",
    `${job.name} defines no function named ${job.entry}`,
    "--entry names a function at the top level",
  );
}

function runTopLevel(main: Main): unknown {
  try {
    const completion = settle(host.run(main.program));
    return main.isModule ? host.metaOf(main.program).result : (completion as { value: unknown }).value;
  } catch (error) {
    if (listeners.uncaught(error)) return undefined;
    throw error;
  }
}

function isThenable(value: unknown): boolean {
  return typeof value === "object" && typeof (value as { then?: unknown } | null)?.then === "function";
}

function answerWith(value: unknown): void {
  const result = isThenable(value) ? settle(Promise.resolve(value)) : value;
  finish();
  exitIfFailing();
  try {
    host.send(Frame.Returned, encode(result));
  } catch (error) {
    if (!(error instanceof TooLarge)) throw error;
    throw new Refusal("result_limit", `the result ${error.message}`, "write large data to files in output/");
  }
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

/** A function to call here, or the name of a task for the host to run once this sandbox has gone. */
function chooseEntry(main: Main, job: Job): unknown {
  if (bodies.size) declareToHost(true);
  fixTable();
  const name = job.entry ?? "main";
  if (bodies.has(name) && (job.entry !== undefined || !calledAtTopLevel.has(name))) return name;
  const entry = main.isModule || job.entry !== undefined ? findEntry(main, job) : undefined;
  return taskNames.get(entry) ?? (typeof entry === "function" ? entry : undefined);
}

function run(main: Main, job: Job, input: string, args: string): void {
  const completion = runTopLevel(main);
  const entry = chooseEntry(main, job);
  if (entry === undefined) {
    // A script that ends in a declaration of a task has no result.
    const result = taskNames.has(completion) ? undefined : completion;
    return answerWith(result === undefined && main.isModule ? host.exportsOf(main.program).default : result);
  }
  host.send(Frame.Entering, "");
  const values = args ? (decode(args) as unknown[]) : input ? [cloche.input] : [];
  if (typeof entry === "function") return answerWith(Reflect.apply(entry, undefined, values));
  finish();
  exitIfFailing();
  host.sendPair(Frame.Delegated, entry as string, encode([values]));
}

function setScene(job: Job, original: string, input: string): void {
  const path = `/sandbox/${job.name}`;
  mainModule.filename = path;
  (globalThis as Record<string, unknown>).__filename = path;
  if (original) originals.set(path, original);
  process.argv = job.argv ? ["cloche", path, ...job.argv] : ["cloche", path];
  startProcess(job.env);
  if (input) cloche.input = decode(input);
}

export function serve(): void {
  const [details, source, original, input, args] = host.receive(5) as string[];
  const job = JSON.parse(details) as Job;
  let main: Main | undefined;
  try {
    setScene(job, original, input);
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
    answerWith(bodies.get(job.task ?? "")?.(...(decode(args) as unknown[][])[0]));
  } catch (error) {
    answerWithError(error, true);
  }
}
