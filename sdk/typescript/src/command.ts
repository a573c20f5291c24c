/** The package's `cloche` command, which runs the native one. */
import { spawn } from "node:child_process";
import { constants } from "node:os";
import { join } from "node:path";

import { checkPlatform, prefix } from "./binding";

const UNAVAILABLE = 125;

// The command cancels on either of the first two, and dies if the same one comes again. One that is sent to the whole
// group, as Ctrl-C is, reaches it directly too, so each is passed on as the other.
const FORWARDED = { SIGINT: "SIGTERM", SIGTERM: "SIGINT", SIGHUP: "SIGHUP" } as const;

function fail(error: unknown): void {
  console.error(`cloche: ${(error as Error).message}`);
  process.exit(UNAVAILABLE);
}

try {
  checkPlatform();
  for (const [received, sent] of Object.entries(FORWARDED)) process.on(received, () => command.kill(sent));
  const command = spawn(join(prefix(), "bin/cloche"), process.argv.slice(2), { stdio: "inherit" });
  command.on("error", fail);
  command.on("exit", (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : status));
} catch (error) {
  fail(error);
}
