/** `process` and `performance`. */
import EventEmitter from "events";

import { host } from "../host";
import { listeners, nextTick } from "../loop";
import { Input, Output } from "./stdio";

let started = 0;
let isExiting = false;
let leave = (status: number): never => host.exit(status);

export const performance = {
  now: (): number => host.now() - started,
  get timeOrigin(): number {
    return Date.now() - performance.now();
  },
};

function hrtime(since: [number, number] = [0, 0]): [number, number] {
  const nanoseconds = Math.round(host.now() * 1e6) - since[0] * 1e9 - since[1];
  return [Math.floor(nanoseconds / 1e9), nanoseconds % 1e9];
}

function announceExit(): number {
  if (!isExiting) {
    isExiting = true;
    process.emit("exit", process.exitCode ?? 0);
  }
  return Number(process.exitCode ?? 0) & 0xff;
}

class Process extends EventEmitter {
  argv = ["cloche"];
  env: Record<string, string> = { HOME: "/sandbox" };
  exitCode: number | undefined;
  readonly arch = "wasm32";
  readonly platform = "linux";
  readonly pid = 1;
  readonly version = "";
  readonly versions = {};
  stdin = new Input();
  readonly stdout = new Output(1);
  readonly stderr = new Output(2);
  readonly nextTick = nextTick;
  readonly hrtime = Object.assign(hrtime, { bigint: () => BigInt(Math.round(host.now() * 1e6)) });
  readonly cwd = (): string => "/sandbox";
  readonly uptime = (): number => performance.now() / 1000;
  readonly emitWarning = (warning: unknown): void => void this.stderr.write(`Warning: ${String(warning)}\n`);
  readonly exit = (status?: number): never => {
    this.exitCode = status ?? this.exitCode;
    return leave(announceExit());
  };

  /** A script that ends by adding a listener has no result. */
  toJSON(): null {
    return null;
  }
}

export const process = new Process();
shared.process = process;
listeners.uncaught = (error) => process.emit("uncaughtException", error);
listeners.unhandled = (reason, promise) => process.emit("unhandledRejection", reason, promise);

export function startProcess(variables?: string[]): void {
  started = host.now();
  setVariables(variables);
}

/** To `process`, each live call is a run of its own, but for the clock and the variables. */
export function resumeProcess(variables: string[] | undefined, exit: typeof leave): void {
  started ||= host.now();
  leave = exit;
  // The listeners that have heard one call end are not the next one's.
  process.removeAllListeners("exit");
  isExiting = false;
  process.exitCode = undefined;
  process.stdin = new Input();
  setVariables(variables);
}

function setVariables(variables?: string[]): void {
  variables?.forEach((variable) => {
    const at = variable.indexOf("=");
    process.env[variable.slice(0, at)] = variable.slice(at + 1);
  });
}

/** In a task's sandbox: the top level's variables and exit listeners are not the task's. */
export function forgetProcess(): void {
  for (const name in process.env) if (name !== "HOME") delete process.env[name];
  process.removeAllListeners("exit");
}

/** Runs the exit listeners, and exits if the code has set a status other than 0. */
export function exitIfFailing(): void {
  const status = announceExit();
  if (status) leave(status);
}
