/** Describes an uncaught error for the envelope. */
import { inspect } from "#util";

import { Denied } from "./calls";
import { lineIn } from "./stack";

const MOST_TEXT = 16000;

const HINTS: Record<string, string | undefined> = {
  ENOENT: "the sandbox sees no file of the host's: copy it in with --copy, or grant its folder with --mount",
  ENOSPC: "raise the limit on scratch space with --disk",
  EROFS: "only /sandbox, /tmp and a folder given as --mount FOLDER:rw can be written",
};

/** The run fails, though the code threw nothing. */
export class Refusal extends Error {
  constructor(
    readonly errorType: string,
    message: string,
    readonly hint: string,
  ) {
    super(message);
  }
}

function shorten(text: string): string {
  const half = MOST_TEXT / 2;
  return (
    text.length > MOST_TEXT ? `${text.slice(0, half)}\n[... cut ...]\n${text.slice(-half)}` : text
  ).toWellFormed();
}

function classify(error: Error, hasCompiled: boolean): string {
  if (error instanceof Denied || error.cause instanceof Denied) return "denied";
  if (error.name === "InternalError" && error.message === "out of memory") return "memory_limit";
  if (error instanceof RangeError && error.message === "Array buffer allocation failed") return "memory_limit";
  const isTooDeep = error instanceof RangeError && error.message.includes("stack size");
  return !hasCompiled && (error instanceof SyntaxError || isTooDeep) ? "syntax_error" : "task_error";
}

const ofNetwork = new WeakSet<Error>();

export function markAsOfNetwork(error: Error): Error {
  ofNetwork.add(error);
  return error;
}

/** Whether a lookup or a connection has failed. The host may know why. */
function isOfNetwork(error: unknown, depth = 0): boolean {
  if (!(error instanceof Error) || depth > 3) return false;
  const { code, syscall, errors } = error as { code?: unknown; syscall?: unknown; errors?: unknown[] };
  return (
    ofNetwork.has(error) ||
    /^(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ECONNRESET)$/.test(String(code)) ||
    syscall === "connect" ||
    error.message.includes("failed to lookup address") ||
    isOfNetwork(error.cause ?? errors?.[0], depth + 1)
  );
}

function nameOf(error: Error): string {
  // A subclass that sets no name of its own is better known by its class.
  return String(error.name === "Error" ? error.constructor.name || error.name : error.name);
}

function describeError(error: Error & { code?: string; hint?: unknown }, path: string, hasCompiled: boolean): object {
  const stack = String(error.stack);
  const cause = error.cause instanceof Error ? `\nCaused by: ${error.cause.stack}` : "";
  const isInOutput = error.code === "ENOENT" && error.message.includes("output/");
  const hint = error.hint ?? (isInOutput ? "make the folder first, with fs.mkdirSync" : HINTS[error.code ?? ""]);
  return {
    error_type: classify(error, hasCompiled),
    exception: shorten(nameOf(error)),
    message: shorten(String(error.message)),
    line: lineIn(stack, path),
    traceback: shorten(`${stack}${cause}\n`),
    hint: typeof hint === "string" ? shorten(hint) : null,
    network: isOfNetwork(error),
  };
}

export function describe(error: unknown, path: string, hasCompiled: boolean): object {
  try {
    if (error instanceof Refusal) return { error_type: error.errorType, message: error.message, hint: error.hint };
    if (error instanceof Error) return describeError(error, path, hasCompiled);
    return { error_type: "task_error", message: shorten(typeof error === "string" ? error : inspect(error)) };
  } catch {
    return { error_type: "task_error", message: "the code threw something that cannot be shown" };
  }
}
