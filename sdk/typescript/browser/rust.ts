/** Has a supervisor compile Rust. */

import { refusal } from "../src/envelope";
import { messageOf } from "./assets";
import { writeFields } from "./frames";
import { Answer } from "./host";
import type { Answered } from "./messages";

/** Answers as `POST /v1/compile` does, given its body. */
export type CompileRust = (body: string, signal: AbortSignal) => Promise<Response>;

export function askSupervisor({ url, token }: { url: string | URL; token: string }): CompileRust {
  const route = `${String(url).replace(/\/$/, "")}/v1/compile`;
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return (body, signal) => fetch(route, { method: "POST", headers, body, signal, redirect: "error" });
}

/** The module; or the JSON of an envelope or a refusal, whose error is the run's. */
export async function compileRust(hook: CompileRust | undefined, body: string, ended: AbortSignal): Promise<Answered> {
  if (!hook) {
    const hint = "give the Runner a supervisor, or compileRust";
    throw refusal("unavailable", "Rust is compiled by a supervisor, and this page has none", hint);
  }
  try {
    const response = await hook(body, ended);
    const type = response.headers.get("content-type")?.split(";")[0];
    const isModule = response.ok && type === "application/wasm";
    if (!isModule && type !== "application/json") throw new Error(`it answered ${response.status}, with no module`);
    return [isModule ? Answer.Done : Answer.Rejected, writeFields(new Uint8Array(await response.arrayBuffer()))];
  } catch (error) {
    const hint = "a supervisor answers only pages of its own origin: put it behind the page's server";
    throw refusal("unavailable", `cannot have the supervisor compile Rust: ${messageOf(error)}`, hint);
  }
}
