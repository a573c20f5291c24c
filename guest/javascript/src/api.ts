/** The `cloche` object: what code in the sandbox can ask of its host. */
import { Denied, errorOf, send, ToolError } from "./calls";
import { Frame, toBytes } from "./channel";
import { host } from "./host";
import { inspect } from "./node/util";
import { task } from "./tasks";
import { decode, encode } from "./values";

function callTool(name: string, parameters: object = {}): Promise<unknown> {
  const origin = host.caller();
  return new Promise((resolve, reject) => {
    send(`"kind":"tool","name":${JSON.stringify(`${name}`.toWellFormed())}`, encode(parameters), (reply) => {
      if (reply.error) reject(errorOf(reply, origin));
      else resolve(decode(host.decodeUtf8(reply.body)));
    });
  });
}

/** Adds text or bytes of the given type to `outputs`; without a type, any value as text. */
function display(value: unknown, mime?: string): void {
  const isData = typeof value === "string" || (value instanceof Uint8Array && mime);
  const data = isData ? value : mime ? encode(value) : inspect(value);
  host.sendPair(Frame.Display, toBytes((mime ?? "text/plain").toLowerCase()), toBytes(data));
}

export const cloche = { input: null as unknown, callTool, call_tool: callTool, task, display, Denied, ToolError };
