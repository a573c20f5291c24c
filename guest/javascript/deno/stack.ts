/** Makes `error.stack` read as in Node: in the user's own lines, without our frames or Deno's. */
import type { Rewritten } from "../src/edits";
import { mapFrame } from "../src/stack";

type Place = [string, number, number];

export const rewritten = new Map<string, Rewritten>();

/** Holds a stack that is wanted only for its place. V8 works that out when it is first read. */
export class Origin {
  declare stack: Place | undefined;

  constructor() {
    Error.captureStackTrace(this);
  }
}

function placeOf(site: NodeJS.CallSite): Place | undefined {
  const file = site.getFileName();
  if (!file?.startsWith("/")) return undefined;
  const [line, column] = [site.getLineNumber() ?? 1, site.getColumnNumber() ?? 1];
  return [file, line, rewritten.get(file)?.columnOf(line, column) ?? column];
}

function frameOf(site: NodeJS.CallSite, place: Place | undefined): string {
  const method = site.isToplevel() || site.isConstructor() ? null : site.getTypeName();
  const name = site.getFunctionName() && `${method ? `${method}.` : ""}${site.getFunctionName()}`;
  const manner = site.isAsync() ? "async " : site.isConstructor() ? "new " : "";
  const where = place?.join(":") ?? "<anonymous>";
  return mapFrame(`    at ${manner}${name ? `${name} (${where})` : where}`);
}

function headingOf(error: Error & { code?: unknown }): string {
  const isNodes =
    typeof error.code === "string" && error.code.startsWith("ERR_") && !String(error.name).includes(error.code);
  return isNodes ? `${error.name} [${String(error.code)}]: ${error.message}` : Error.prototype.toString.call(error);
}

function present(error: Error, sites: NodeJS.CallSite[]): string | Place | undefined {
  if ((error as object) instanceof Origin) return sites.map(placeOf).find(Boolean);
  const places = sites.map(placeOf);
  // A frame with no file is a built-in function's or an eval's, and is the user's only if their code called it.
  const isTheirs = (index: number): boolean =>
    index < sites.length && (sites[index].getFileName() ? places[index] !== undefined : isTheirs(index + 1));
  const frames = sites.flatMap((site, index) => (isTheirs(index) ? [frameOf(site, places[index])] : []));
  return [headingOf(error), ...frames].join("\n");
}

export function installStacks(): void {
  Error.prepareStackTrace = present;
  // Our own frames count against it.
  Error.stackTraceLimit = 20;
}
