/** The sandbox's files, as the module loader on QuickJS reads them. */
import { host } from "./host";
import { sync } from "./node/fs_sync";
import type { Files } from "./resolve";

export const disk: Files = {
  // This is neither Node nor a browser.
  conditions: [],
  isFile: (file) => typeof host.stat(file) !== "number" && sync.stat(file)?.isFile() === true,
  read: (file) => sync.readFile(file, "utf8") as string,
};
