/** The SDK's methods, on a supervisor. */
import { inspect } from "node:util";

import { member, readRun, readSandbox, segment } from "./answers";
import { Endpoint } from "./endpoint";
import { blank, type Envelope, inCamelCase, refusal } from "./envelope";
import { ask, type Route } from "./exchange";
import type {
  AttachOptions,
  AttemptOptions,
  CancelOptions,
  ClientOptions,
  Content,
  PlanOptions,
  RunOptions,
  SandboxOptions,
  TokenOptions,
  Ungranted,
} from "./options";
import { Remote } from "./remote";
import {
  ATTACH,
  ATTEMPT,
  envelopeOf,
  CANCEL_ONLY,
  isRecord,
  PLAN,
  splitArguments,
  TOKEN,
  unknownOption,
  writeRequest,
  wrong,
} from "./request";
import { runOn } from "./run";
import { Sandbox } from "./sandbox";
import { Session } from "./session";

export interface SandboxEntry {
  sandboxId: string;
  language: string;
  engine: string;
  state: string;
  persistent: boolean;
  resumed: "memory" | "files" | null;
  idleTimeoutMs: number;
}

export interface Plan {
  planId: string;
  digest: string;
  expiresAt: string;
  state: "pending" | "approved" | "denied" | "expired" | "withdrawn" | "used";
}

/** A DSSE envelope. As JSON, it is what `cloche verify` takes. */
export interface Receipt {
  payloadType: string;
  payload: string;
  signatures: { keyid: string; sig: string }[];
}

export interface Token {
  token: string;
  tokenId: string;
  expiresAt: string | null;
}

const OPTIONS = ["token", "tools"];
const EMBEDDED_ONLY = {
  policy: "the token carries the policy: see `cloche token create --policy`",
  onApproval: "a person approves with `cloche approve`, beside the supervisor",
};

function refuseGrants(options: unknown): void {
  for (const [name, hint] of Object.entries(EMBEDDED_ONLY)) {
    if (isRecord(options) && options[name] != null) throw refusal("invalid_request", `a Client takes no ${name}`, hint);
  }
}

/** No error here shows a value, which may be the token. */
function readToken(options: unknown): string {
  if (!isRecord(options))
    throw refusal("invalid_request", "the options of a Client must be an object: { token, tools }");
  for (const name in options) if (!OPTIONS.includes(name)) throw unknownOption(name, "a Client", OPTIONS);
  const token = options.token ?? process.env.CLOCHE_TOKEN;
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw refusal(
    "invalid_request",
    "a Client needs what `cloche token create` printed",
    "pass { token }, or set CLOCHE_TOKEN",
  );
}

const readJson = (body: Buffer): object => JSON.parse(body.toString()) as object;
const readPlan = (body: Buffer): Plan => ({ state: "pending", ...(inCamelCase(readJson(body)) as object) }) as Plan;

/** Runs code on a supervisor (`cloche serve`), within a token's policy. */
export class Client {
  readonly #remote: Remote;

  /** As `Sandbox`, but one outlasts this process: it ends with close(), or after `idleTimeout`. */
  readonly Sandbox: {
    new (options?: Ungranted<SandboxOptions>): Sandbox;
    open(options?: Ungranted<SandboxOptions>): Promise<Sandbox>;
  };

  /** `url` is http://, https:// or the path of a socket. The defaults are CLOCHE_URL and CLOCHE_TOKEN. */
  constructor(url?: string | URL | null, options: ClientOptions = {}) {
    url ??= process.env.CLOCHE_URL;
    if (!url) throw refusal("invalid_request", "a Client needs the supervisor's URL", "pass it, or set CLOCHE_URL");
    this.#remote = new Remote(new Endpoint(url, readToken(options)), options.tools);
    const here = (given?: SandboxOptions): object => Session.open(this.#transportFor, given);
    this.Sandbox = class extends Sandbox {
      static override async open(given?: SandboxOptions): Promise<Sandbox> {
        return await Sandbox.open(here(given));
      }

      constructor(given?: SandboxOptions) {
        super(here(given));
      }
    };
  }

  readonly #transportFor = (options: Pick<RunOptions, "tools">): Remote => {
    refuseGrants(options);
    return this.#remote.withTools(options.tools);
  };

  async #ask<Result>(
    route: Omit<Route, "read">,
    options: CancelOptions,
    read: (body: Buffer) => Result,
  ): Promise<Result> {
    const { envelope } = await ask(
      this.#remote.endpoint,
      { ...route, read: (body) => ({ envelope: blank(read(body)) }) },
      options,
    );
    return envelope.check().result as Result;
  }

  #get<Result>(owner: string, path: string, options: CancelOptions, read: (body: Buffer) => Result): Promise<Result> {
    writeRequest(owner, CANCEL_ONLY, options);
    return this.#ask({ method: "GET", path }, options, read);
  }

  /** As `run()`. A refusal, and a supervisor that cannot be reached, are failed envelopes too. */
  run<Result = unknown>(code: Content | null | undefined, options?: Ungranted<RunOptions>): Promise<Envelope<Result>>;
  run<Result = unknown>(options: Ungranted<RunOptions>): Promise<Envelope<Result>>;
  run(first: unknown, second?: RunOptions): Promise<Envelope> {
    return runOn(this.#transportFor, first, second);
  }

  /** The live sandbox with this id. A persistent one is resumed, if it is paused. */
  async attach(sandboxId: string, options: AttachOptions = {}): Promise<Sandbox> {
    writeRequest("attach()", ATTACH, options);
    const remote = this.#remote.withTools(options.tools);
    const answer = await this.#ask(
      { method: "POST", path: `sandboxes/${segment(sandboxId)}/attach` },
      options,
      readSandbox,
    );
    return new Sandbox(new Session(remote, answer));
  }

  async listSandboxes(options: CancelOptions = {}): Promise<SandboxEntry[]> {
    const read = (body: Buffer): SandboxEntry[] => inCamelCase(member(body, "sandboxes")) as SandboxEntry[];
    return await this.#get("listSandboxes()", "sandboxes", options, read);
  }

  /** Freezes a request, for a person to approve. */
  plan(code: Content | null | undefined, options?: PlanOptions): Promise<Plan>;
  plan(options: PlanOptions): Promise<Plan>;
  async plan(first: unknown, second?: PlanOptions): Promise<Plan> {
    const [code, options] = splitArguments(first, second);
    refuseGrants(options);
    if ((options as RunOptions).tools != null) {
      throw refusal("invalid_request", "a plan takes no tools", "it has only those of the token's policy");
    }
    const body = writeRequest("plan()", PLAN, options, ["code", code]);
    return await this.#ask({ method: "POST", path: "plans", body }, options, readPlan);
  }

  async getPlan(planId: string, options: CancelOptions = {}): Promise<Plan> {
    return await this.#get("getPlan()", `plans/${segment(planId)}`, options, readPlan);
  }

  /** Runs a plan, once. It is `denied` until approved, and asking again gives the same envelope. */
  attempt<Result = unknown>(planId: string, options?: AttemptOptions): Promise<Envelope<Result>>;
  async attempt(planId: string, options: AttemptOptions = {}): Promise<Envelope> {
    let path;
    try {
      writeRequest("attempt()", ATTEMPT, options);
      path = `plans/${segment(planId)}/attempt`;
    } catch (error) {
      return envelopeOf(error, options);
    }
    return (await ask(this.#remote.endpoint, { method: "POST", path, read: readRun }, options)).envelope;
  }

  /** The envelope of a past run, whatever its outcome. A `RunError` tells why there is none. */
  getRun<Result = unknown>(runId: string, options?: CancelOptions): Promise<Envelope<Result>>;
  async getRun(runId: string, options: CancelOptions = {}): Promise<Envelope> {
    return (await this.#get("getRun()", `runs/${segment(runId)}`, options, readRun)).envelope;
  }

  async getReceipt(runId: string, options: CancelOptions = {}): Promise<Receipt> {
    return (await this.#get("getReceipt()", `runs/${segment(runId)}/receipt`, options, readJson)) as Receipt;
  }

  /** A child of this client's token. `policy` has a policy file's keys, as they are spelt there, and may only narrow. */
  async createToken(policy: Readonly<Record<string, unknown>> = {}, options: TokenOptions = {}): Promise<Token> {
    if (!isRecord(policy)) throw wrong("a token's policy", "an object", policy);
    const body = writeRequest("createToken()", TOKEN, options, ["policy", policy]);
    const token = inCamelCase(await this.#ask({ method: "POST", path: "tokens", body }, options, readJson)) as Token;
    return Object.defineProperty(token, inspect.custom, { value: () => ({ ...token, token: "..." }) });
  }

  /** Revokes this client's token or a descendant, with all beneath it, and gives how many that was. */
  async revokeToken(tokenId: string, options: CancelOptions = {}): Promise<number> {
    writeRequest("revokeToken()", CANCEL_ONLY, options);
    const path = `tokens/${segment(tokenId)}`;
    return await this.#ask({ method: "DELETE", path }, options, (body) => member(body, "revoked") as number);
  }
}
