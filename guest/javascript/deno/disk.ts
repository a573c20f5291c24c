/** The sandbox's files, as the module loader on Deno reads them. */
import type { Files } from "../src/resolve";
import { noticeSource } from "./record";

export const disk: Files = {
  conditions: ["node"],
  isFile(file) {
    try {
      return Deno.statSync(file).isFile;
    } catch {
      return false;
    }
  },
  read: (file) => noticeSource(Deno.readTextFileSync(file)),
};
