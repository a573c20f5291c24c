/** Runs a program for a live sandbox. */
import path from "path-browserify";

import { Refusal } from "../src/errors";
import { splitVariable } from "./process";
import { core, root, writeAll } from "./system";

const NOT_FOUND = 127;
const NOT_RUNNABLE = 126;
const DENOS_OWN = /^(DENO_|NO_COLOR$)/;

let base: [string, string][] = [];
let group: number | undefined;

/** For before any code has run. */
export function noteBaseVariables(): void {
  base = Object.entries(Deno.env.toObject()).filter(([name]) => !DENOS_OWN.test(name));
}

function folderAt(cwd: string): string {
  const folder = path.resolve(root, cwd);
  try {
    if (Deno.statSync(folder).isDirectory) return folder;
  } catch {
    // It is reported below.
  }
  throw new Refusal("task_error", `there is no folder ${folder} to run the command in`, "make it first, or change cwd");
}

/** Gives its exit status, or 128 and its signal. */
export async function runCommand([program, ...args]: string[], cwd = ".", variables: string[] = []): Promise<number> {
  const env = Object.fromEntries([...base, ...variables.map(splitVariable)]);
  const streams = { stdin: "inherit", stdout: "inherit", stderr: "inherit" };
  const command = new Deno.Command(program, {
    args,
    cwd: folderAt(cwd),
    env,
    clearEnv: true,
    detached: true,
    ...streams,
  });
  let child;
  try {
    child = command.spawn();
  } catch (error) {
    const isMissing = error instanceof Deno.errors.NotFound;
    const why = isMissing ? "command not found" : (error as Error).message.replace(/^Failed to spawn '.*': /, "");
    writeAll(2, core.encode(`${program}: ${why}\n`));
    return isMissing ? NOT_FOUND : NOT_RUNNABLE;
  }
  group = child.pid;
  const { code } = await child.status;
  if (group === child.pid) group = undefined;
  return code;
}

/** Kills the command that is running, if one is, and the children in its group. */
export function killCommand(): void {
  try {
    if (group) Deno.kill(-group, "SIGKILL");
  } catch {
    // It has just ended.
  }
  group = undefined;
}
