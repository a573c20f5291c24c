/** Calls to a supervisor: the route of each operation. */
import {
  member,
  readBody,
  readMember,
  readResult,
  readRun,
  readSandbox,
  type Resource,
  segment,
  translate,
} from "./answers";
import { type Handle, Operation } from "./binding";
import { type Answer, type Call, explain, type Nudge, type Order, type Transport } from "./call";
import type { Endpoint } from "./endpoint";
import { blank, refusal, RunError } from "./envelope";
import { ask, exchange, type Route } from "./exchange";
import { Forwarders } from "./forwarder";
import { askProcess } from "./remote-processes";
import { RemoteTools } from "./remote-tools";
import { Changes, Download, type Transfer, Upload } from "./transfers";

/** An open file or a watch. The connection does not hold this, so it can be collected. */
interface Open {
  transfer: Transfer;
}

/** For a call that is not just one request. */
function during(call: Call, work: (signal: AbortSignal) => Promise<Answer>): Nudge {
  const control = new AbortController();
  work(control.signal).then(
    (answer) => call.end(answer),
    (error) => call.refuse(error instanceof RunError ? error : refusal("unavailable", explain(error))),
  );
  return (_, cancel) => cancel && control.abort();
}

function to(method: Route["method"], path: string, read: Route["read"], body?: Route["body"]): Route {
  return { method, path, read, body, translate };
}

const escape = (text: unknown): string => encodeURIComponent(String(text).toWellFormed());
const portOf = (request: string): string => escape((JSON.parse(request) as { port: unknown }).port);

export class Remote implements Transport {
  readonly #dropped: FinalizationRegistry<string | Transfer>;
  readonly #forwarders: Forwarders;
  readonly #tools: RemoteTools;

  constructor(
    readonly endpoint: Endpoint,
    tools: unknown,
    original?: Remote,
  ) {
    this.#tools = new RemoteTools(endpoint, tools ?? {});
    this.#forwarders = original ? original.#forwarders : new Forwarders(endpoint);
    this.#dropped = original ? original.#dropped : new FinalizationRegistry((what) => void this.#free(what));
  }

  /** The same supervisor, with those tools in place of its own. */
  withTools(tools: unknown): Remote {
    return tools == null ? this : new Remote(this.endpoint, tools, this);
  }

  get callsBack(): boolean {
    return !this.#tools.isEmpty;
  }

  start(call: Call, order: Order): Nudge {
    const { operation, text = "", subject } = order;
    if (!subject || operation === Operation.LiveRun) {
      return exchange(this.endpoint, call, this.#requesting(call, operation, text, subject as Resource | undefined));
    }
    if ("transfer" in subject) return during(call, (signal) => (subject as Open).transfer.step(order, signal));
    const sandbox = (subject as Resource).path;
    if (order.process !== undefined) return during(call, (signal) => askProcess(this.endpoint, sandbox, order, signal));
    const route = this.#route(order, sandbox);
    switch (operation) {
      case Operation.CreateFile:
        return during(call, async (signal) => this.#hold(await Upload.begin(this.endpoint, route, signal)));
      case Operation.Expose:
        return during(call, (signal) => this.#expose(route, signal));
      case Operation.Unexpose:
      case Operation.Close:
      case Operation.Delete:
        this.#forwarders.stop(route.path);
        break;
      case Operation.Pause:
        this.#forwarders.stop(sandbox);
    }
    return exchange(this.endpoint, call, route);
  }

  release(handle: Handle): Promise<void> {
    this.#dropped.unregister(handle);
    return this.#free("transfer" in handle ? (handle as Open).transfer : (handle as Resource).path);
  }

  /** A snapshot that cannot be freed goes with its sandboxes. */
  async #free(what: string | Transfer): Promise<void> {
    if (typeof what === "string") await ask(this.endpoint, { method: "DELETE", path: what, read: readBody });
    else what.close();
  }

  #hold(transfer: Transfer): Answer {
    const made: Open = { transfer };
    this.#dropped.register(made, transfer, made);
    return { envelope: blank(), made };
  }

  #readSnapshot(body: Buffer): Answer {
    const id = segment(member(body, "snapshot_id"));
    const made: Resource = { id, path: `snapshots/${id}` };
    this.#dropped.register(made, made.path, made);
    return { envelope: blank(), made };
  }

  async #expose(route: Route, signal: AbortSignal): Promise<Answer> {
    const { envelope } = await ask(this.endpoint, route, { signal });
    const { port, frozen } = envelope.check().result as { port: number; frozen: boolean };
    return { envelope: blank({ url: await this.#forwarders.urlOf(`${route.path}/${escape(port)}`), frozen }) };
  }

  /** For the requests that list the tools. */
  #requesting(call: Call, operation: Operation, request: string, sandbox: Resource | undefined): Route {
    const body = this.#tools.declare(request);
    if (operation === Operation.Open) return { method: "POST", path: "sandboxes", body, read: readSandbox };
    const onTool = this.callsBack ? (event: string) => this.#tools.take(call, event) : undefined;
    if (sandbox) return { ...to("POST", `${sandbox.path}/runs`, readRun, body), onTool };
    return { method: "POST", path: "runs", body, read: readRun, onTool };
  }

  #restoring(sandbox: string, snapshot: Resource): Route {
    const read = (body: Buffer): Answer => {
      const answer = readRun(body);
      if (answer.envelope.success) this.#forwarders.stop(sandbox);
      return answer;
    };
    return { method: "POST", path: `${sandbox}/restore`, read, body: JSON.stringify({ snapshot_id: snapshot.id }) };
  }

  #route(order: Order, sandbox: string): Route {
    const { operation, text = "", operand } = order;
    switch (operation) {
      case Operation.Exec:
        return to("POST", `${sandbox}/exec`, readRun, text);
      case Operation.Spawn:
        return to("POST", `${sandbox}/processes`, readResult, text);
      case Operation.Processes:
        return to("GET", `${sandbox}/processes`, readMember("processes"));
      case Operation.Expose:
        return to("POST", `${sandbox}/ports`, readResult, text);
      case Operation.Unexpose:
        return to("DELETE", `${sandbox}/ports/${portOf(text)}`, readBody);
      case Operation.Fork:
        return to("POST", `${sandbox}/fork`, readSandbox);
      case Operation.Snapshot:
        return to("POST", `${sandbox}/snapshot`, (body) => this.#readSnapshot(body));
      case Operation.Restore:
        return this.#restoring(sandbox, operand as Resource);
      case Operation.Restart:
        return to("POST", `${sandbox}/restart`, readRun);
      case Operation.Changes:
        return to("GET", `${sandbox}/changes`, readRun);
      case Operation.Diff:
      case Operation.Apply:
      case Operation.Discard:
        return to("POST", `${sandbox}/${Operation[operation].toLowerCase()}`, readRun, text);
      case Operation.Pause:
        return to("POST", `${sandbox}/pause`, readRun);
      case Operation.Delete:
      case Operation.Close:
        return to("DELETE", sandbox, readRun);
      default:
        return this.#fileRoute(order, sandbox);
    }
  }

  #fileRoute({ operation, text, operand, numbers = [] }: Order, sandbox: string): Route {
    const [name, flag, { url }] = [escape(text), numbers[0] === 1, this.endpoint];
    const file = `${sandbox}/files/${name}`;
    switch (operation) {
      case Operation.WriteFile:
      case Operation.CreateFile:
        return to("PUT", file, readBody, operand as Uint8Array | undefined);
      case Operation.OpenFile:
        return { ...to("GET", file, readBody), follow: (response) => this.#hold(new Download(response, url)) };
      case Operation.ListFiles:
        return to("GET", `${file}?list=true`, readMember("entries"));
      case Operation.Stat:
        return to("GET", `${file}?stat=true&follow_link=${flag}`, readResult);
      case Operation.MakeFolder:
        return to("PUT", `${sandbox}/folders/${name}`, readMember("made"));
      case Operation.Move:
        return to("POST", `${file}?move_to=${escape(operand)}`, readBody);
      case Operation.Remove:
        return to("DELETE", file, readBody);
      case Operation.Watch: {
        const route = to("GET", `${sandbox}/watch/${name}?recursive=${flag}`, readBody);
        return { ...route, follow: (response) => this.#hold(new Changes(response, url)) };
      }
      default:
        return to("GET", file, readBody);
    }
  }
}
