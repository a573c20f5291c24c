/** The caller's functions as tools of a run on a supervisor. Each call is an event, answered in a request of its own. */
import { readBody, segment } from "./answers";
import { type Call, explain } from "./call";
import type { Endpoint } from "./endpoint";
import { ask } from "./exchange";
import { readTools, type Tool, writeSettings } from "./tools";
import { decode, encode, quote } from "./values";

const MAX_RESULT = 16 * 2 ** 20;
const MAX_ERROR = 4096;

export class RemoteTools {
  readonly #tools: Map<string, Tool>;
  readonly #declared: string;

  constructor(
    readonly endpoint: Endpoint,
    tools: unknown,
  ) {
    this.#tools = new Map(readTools(tools));
    this.#declared = [...this.#tools].map(([name, tool]) => `${quote(name)}:${writeSettings(name, tool)}`).join(",");
  }

  get isEmpty(): boolean {
    return this.#tools.size === 0;
  }

  /** The request, with the tools in it. */
  declare(request: string): string {
    return this.isEmpty ? request : `{"tools":{${this.#declared}}${request === "{}" ? "" : ","}${request.slice(1)}`;
  }

  /** It throws if the event is not a supervisor's. */
  take(call: Call, event: string): void {
    const { call_id: id, name, arguments: args } = decode(event) as Record<string, unknown>;
    const tool = this.#tools.get(name as string);
    if (!tool) throw new TypeError("not one of the tools");
    void this.#serve(`tool-calls/${segment(id)}`, () => call.invoke(() => tool.run(args)));
  }

  async #serve(path: string, invoke: () => unknown): Promise<void> {
    let body;
    try {
      const result = encode(await invoke());
      if (Buffer.byteLength(result) > MAX_RESULT) throw new RangeError("its result is larger than the limit of 16 MB");
      body = `{"result":${result}}`;
    } catch (error) {
      body = JSON.stringify({ error: explain(error).slice(0, MAX_ERROR).toWellFormed() });
    }
    // A call is answered only once, so a second try is safe.
    for (let tries = 0; tries < 2; tries++) {
      const { error } = (await ask(this.endpoint, { method: "POST", path, body, read: readBody })).envelope;
      if (error?.errorType !== "unavailable" && error?.errorType !== "busy") return;
    }
  }
}
