/** The answer to a run. */
import { camelCase, inOptions } from "./hints";
import { encode, encodeMembers, parse, tagIntegers, untag } from "./values";

export type ErrorType =
  | "task_error"
  | "syntax_error"
  | "denied"
  | "crashed"
  | "invalid_request"
  | "timeout"
  | "cpu_limit"
  | "fuel_exhausted"
  | "memory_limit"
  | "result_limit"
  | "unavailable"
  | "teardown_failed"
  | "internal"
  | "cancelled"
  | "unauthorized"
  | "not_found"
  | "conflict"
  | "busy"
  | "sandbox_gone";

export interface Failure {
  errorType: ErrorType;
  message: string;
  exception: string | null;
  /** In the code's own source, as is `traceback`. */
  line: number | null;
  traceback: string | null;
  /** What to change. */
  hint: string | null;
}

/** A rich result, such as a plot. */
export interface Output {
  mime: string;
  /** Text for a text type, and otherwise base64. */
  data: string;
}

/** A call to a tool or a host, or a refusal. */
export interface HostRecord {
  kind: string;
  [detail: string]: unknown;
}

/** What the host made of one test. */
export interface Verdict {
  id: string | number | bigint | boolean;
  passed: boolean;
  reason: "wrong_stdout" | "wrong_result" | "not_run" | ErrorType | null;
  /** The start of the wrong answer, or of the error. */
  detail: string | null;
  durationMs: number;
  cpuMs: number;
}

export interface Execution {
  runId: string | null;
  taskName: string;
  language: string | null;
  engine: string | null;
  /** Why the run went to the process engine, if it began on another. */
  moved: { from: "wasm"; reason: string } | null;
  isolation: string[];
  durationMs: number;
  cpuMs: number;
  ramUsed: number;
  fuelConsumed: number | null;
  limits: Record<string, "exact" | "sampled" | "none">;
  ended: "returned" | "exited" | "raised" | "killed" | null;
  /** Whether a live sandbox outlasted the call. */
  state: "kept" | "lost" | null;
  retries: number;
  exitCode: number | null;
  hostRequests: HostRecord[];
  denials: HostRecord[];
  teardown: "verified" | "failed" | "pending" | null;
  /** The id of the changes that it left in review mounts, for `cloche changes`. */
  changes: string | null;
  /** Only if the run was recorded. */
  recording?: "kept" | "too_large" | "holds_secret" | "not_written";
}

interface Common<Result> {
  id: string | number | bigint | boolean | null;
  stdout: string;
  stderr: string;
  /** The full sizes, if either stream was cut. */
  truncated: { stdout: number; stderr: number } | null;
  outputs: Output[];
  /** What the code left in `output/`, and what a one-shot run saved elsewhere in its working folder: text, or bytes. */
  files: Record<string, string | Uint8Array>;
  /** Those that did not fit, or clashed with a name from `output/`. */
  filesOmitted: { name: string; size: number }[];
  /** Only if the request had tests. */
  tests?: Verdict[];
  execution: Execution;
  /** Throws a `RunError` if the run failed, and otherwise returns this envelope. */
  check(): Succeeded<Result>;
  /** For `JSON.stringify()`: what JSON lacks is tagged, and a large integer is a `decimal`. */
  toJSON(): Record<string, unknown>;
}

interface Succeeded<Result> extends Common<Result> {
  success: true;
  result: Result;
  error: null;
}

interface Failed<Result> extends Common<Result> {
  success: false;
  result: null;
  error: Failure;
}

/** What came of a run. `Result` is the caller's word: nothing checks that the code gave one. */
export type Envelope<Result = unknown> = Succeeded<Result> | Failed<Result>;

/** The code wrote the message, and an uncaught error goes to a terminal. */
const printable = (text: string): string =>
  text.replace(/[^\P{Cc}\n\t]/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);

/** A failure, with the envelope that tells of it. */
export class RunError extends Error {
  declare readonly envelope: Failed<unknown>;
  /** The name of a file operation's errno, such as "ENOENT", and otherwise the `errorType`. */
  readonly code: string;

  constructor(envelope: Failed<unknown>, code: string = envelope.error.errorType) {
    const { message, exception, line, hint } = envelope.error;
    const where = line === null ? "" : ` (line ${line})`;
    const text = [envelope.error.errorType, exception, message].filter(Boolean).join(": ");
    super(printable(`${text}${where}${hint ? `\nhint: ${hint}` : ""}`));
    this.code = code;
    // Not enumerable, or an uncaught error would print all that the code printed.
    Object.defineProperty(this, "envelope", { value: envelope });
  }

  static {
    this.prototype.name = "RunError";
  }
}

type Members = Record<string, unknown>;

const Answer = class Envelope {
  declare files: Members;

  check(this: Succeeded<unknown> | Failed<unknown>): Succeeded<unknown> {
    if (!this.success) throw new RunError(this);
    return this;
  }

  toJSON(): Members {
    const plain = (text: string): Members => JSON.parse(tagIntegers(text, "decimal")) as Members;
    return { ...plain(encode({ ...this, files: null })), files: plain(encodeMembers(Object.entries(this.files))) };
  }
};

const camelNames = new Map<string, string>();

/** @internal For Cloche's own fields, never a user's value. */
export function inCamelCase(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(inCamelCase);
  const renamed: Members = {};
  for (const key of Object.keys(value)) {
    let name = camelNames.get(key);
    if (!name) camelNames.set(key, (name = camelCase(key)));
    const member = (value as Members)[key];
    renamed[name] = key === "hint" && typeof member === "string" ? inOptions(member) : inCamelCase(member);
  }
  return renamed;
}

/** @internal */
export function readEnvelope(text: string): Envelope {
  const { value, hasTags } = parse(text);
  // An envelope that an earlier version stored has no such list.
  const { files_omitted: filesOmitted = [], execution, ...members } = value as Members;
  const envelope = Object.assign(new Answer(), members);
  envelope.filesOmitted = filesOmitted;
  envelope.error &&= inCamelCase(envelope.error);
  if (envelope.tests) envelope.tests = inCamelCase(hasTags ? untag(envelope.tests) : envelope.tests);
  envelope.execution = inCamelCase(execution);
  if (hasTags) {
    envelope.id = untag(envelope.id);
    envelope.result = untag(envelope.result);
    for (const [name, content] of Object.entries(envelope.files)) envelope.files[name] = untag(content);
  }
  return envelope as unknown as Envelope;
}

/** @internal The envelope of a call that succeeded and ran no code. */
export function blank(result: unknown = null): Envelope {
  const execution: Execution = {
    runId: null,
    taskName: "main",
    language: null,
    engine: null,
    moved: null,
    isolation: [],
    durationMs: 0,
    cpuMs: 0,
    ramUsed: 0,
    fuelConsumed: null,
    limits: {},
    ended: null,
    state: null,
    retries: 0,
    exitCode: null,
    hostRequests: [],
    denials: [],
    teardown: null,
    changes: null,
  };
  const fields = { id: null, success: true, result, error: null, stdout: "", stderr: "", truncated: null };
  return Object.assign(new Answer(), fields, { outputs: [], files: {}, filesOmitted: [], execution }) as Envelope;
}

/** @internal The error for a call that the library gave no envelope for. */
export function refusal(errorType: ErrorType, message: string, hint: string | null = null): RunError {
  const error: Failure = { errorType, message, exception: null, line: null, traceback: null, hint };
  return new RunError(Object.assign(blank(), { success: false, error }));
}
