/** The `cloche` object: what code in the sandbox can ask of its host. */
import { call, callAndWait, Denied, errorOf, ToolError } from "./calls";
import { Frame, sendFields } from "./channel";
import { host } from "./host";
import { inspect } from "./node/util";
import { decode, encode } from "./values";

async function callTool(name: string, parameters: object = {}): Promise<unknown> {
  const reply = await call({ kind: "tool", name: String(name) }, encode(parameters));
  return decode(host.decodeUtf8(reply.body));
}

function task(options: { name?: string }, body?: () => unknown): never {
  throw errorOf(callAndWait({ kind: "task", name: options.name ?? body?.name ?? "" }));
}

/** Adds text or bytes of the given type to `outputs`; without a type, any value as text. */
function display(value: unknown, mime?: string): void {
  const isData = typeof value === "string" || (value instanceof Uint8Array && mime);
  const data = isData ? value : mime ? encode(value) : inspect(value);
  sendFields(Frame.Display, (mime ?? "text/plain").toLowerCase(), data);
}

export const cloche = { input: null as unknown, callTool, call_tool: callTool, task, display, Denied, ToolError };
