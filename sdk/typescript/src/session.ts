/** What a Sandbox shares with its processes, watches and streams: its handle, and the making of its calls. */
import { types } from "node:util";

import { Operation } from "./binding";
import { type Answer, Call, type Order, type Transport } from "./call";
import { isCalledBack } from "./callbacks";
import { type Envelope, refusal, RunError } from "./envelope";
import type { CancelOptions, RunOptions, SandboxOptions } from "./options";
import { isRecord, OPEN, writeRequest } from "./request";
import { turnOf, Turns } from "./turns";
import { bytesOf } from "./values";

/** A file that is larger than this is written after the opening, and not as a part of its JSON. */
const MAX_INLINE = 2 ** 20;

type Files = [name: string, content: Uint8Array][];

/** A sandbox that is paused on `process` is frozen for as long as it is held here. One that is let go keeps its files. */
const frozen = new Map<string, Session>();
const MOST_FROZEN = 32;

function ignore(): void {}

/** Large files go in empty, so that their names are judged with the rest. */
function takeLargeFiles(options: SandboxOptions): [SandboxOptions, Files] {
  const given = options.files;
  const files = new Map<string, unknown>(types.isMap(given) ? given : isRecord(given) ? Object.entries(given) : []);
  const large: Files = [];
  for (const [name, content] of files) {
    const bytes = typeof content === "string" && content.length > MAX_INLINE ? Buffer.from(content) : bytesOf(content);
    if (!bytes || bytes.length <= MAX_INLINE) continue;
    large.push([name, bytes]);
    files.set(name, "");
  }
  return [
    large.length ? (Object.create(options, { files: { value: files, enumerable: true } }) as object) : options,
    large,
  ];
}

export class Session {
  /** It never rejects. */
  readonly opening: Promise<Answer>;
  #opened: Answer | undefined;
  readonly #turns = new Turns();
  /** Whether this program has asked for its end, so that it is no surprise to a reader. */
  #isClosing = false;

  static open(transportFor: (options: SandboxOptions) => Transport, given?: SandboxOptions): Session {
    const [options, large] = takeLargeFiles(given ?? {});
    const text = writeRequest("Sandbox.open()", OPEN, options);
    return new Session(transportFor(options), (session) => session.#open(text, large, options));
  }

  constructor(
    readonly transport: Transport,
    from: Answer | ((session: Session) => Promise<Answer>),
  ) {
    if (typeof from === "function") this.opening = from(this).then((answer) => (this.#opened = answer));
    else this.opening = Promise.resolve((this.#opened = from));
  }

  #callAtOnce(order: Order, options: CancelOptions): Promise<Answer> {
    const call = new Call(options, this.transport.callsBack, this);
    call.start(() => this.transport.start(call, order));
    return call.answer;
  }

  async #open(text: string, large: Files, options: CancelOptions): Promise<Answer> {
    const opened = await this.#callAtOnce({ operation: Operation.Open, text }, options);
    const subject = opened.made;
    for (const [name, operand] of opened.envelope.success ? large : []) {
      const order = { operation: Operation.WriteFile, text: name, subject, operand };
      const { error } = (await this.#callAtOnce(order, options)).envelope;
      if (!error) continue;
      await this.#callAtOnce({ operation: Operation.Delete, subject }, {});
      const errorType = error.errorType === "task_error" ? "invalid_request" : error.errorType;
      return { envelope: refusal(errorType, error.message, error.hint).envelope };
    }
    return opened;
  }

  get id(): string {
    if (!this.#opened) throw new Error("the sandbox is not open yet: use await Sandbox.open()");
    this.#opened.envelope.check();
    return this.#opened.sandboxId as string;
  }

  /** The order's subject is the sandbox, unless it has one. It rejects if the sandbox never opened. */
  call(order: Order, options: RunOptions): Promise<Answer> {
    const turn = turnOf(order.operation);
    if (!turn) return this.#callAtOnce({ subject: this.#opened?.made, ...order }, { signal: options.signal });
    if (isCalledBack(this)) {
      throw new Error("a tool or listener cannot use the sandbox that is waiting for it: use another");
    }
    const call = new Call(options, this.transport.callsBack, this);
    const ended = call.answer.then(ignore, ignore);
    void this.opening.then(({ envelope, made }) => {
      if (!envelope.success) return call.abandon(new RunError(envelope));
      // That engine does one thing at a time.
      const isAlone = envelope.execution.engine === "wasm" && turn !== "aside";
      this.#turns.take(isAlone ? "alone" : turn, () => {
        call.start(() => this.transport.start(call, { subject: made, ...order }));
        return ended;
      });
    });
    return call.answer;
  }

  /** For a call that gives no envelope, and so throws. */
  async perform(order: Order, { signal }: CancelOptions): Promise<Answer> {
    const answer = await this.call(order, { signal });
    const { envelope } = answer;
    if (envelope.success) return answer;
    const { errorType, exception } = envelope.error;
    const isErrno = errorType === "task_error" && exception !== null && /^E[A-Z0-9]+$/.test(exception);
    throw new RunError(envelope, isErrno ? exception : errorType);
  }

  async result<Result>(order: Order, options: CancelOptions): Promise<Result> {
    return (await this.perform(order, options)).envelope.result as Result;
  }

  /** For a call that ends something, which the sandbox's own end does too. */
  async performUnlessGone(order: Order, options: CancelOptions): Promise<Answer | undefined> {
    try {
      return await this.perform(order, options);
    } catch (error) {
      if (!(error instanceof RunError) || (error.code !== "sandbox_gone" && this.#opened?.made)) throw error;
    }
  }

  /** For a read, which ends quietly when this program closes the sandbox. */
  async readUnlessClosed(order: Order, options: CancelOptions): Promise<Answer | undefined> {
    try {
      return await this.perform(order, options);
    } catch (error) {
      if (!(error instanceof RunError && error.code === "sandbox_gone" && this.#isClosing)) throw error;
    }
  }

  /** Closing a persistent sandbox pauses it. */
  async end(how: Operation.Close | Operation.Pause | Operation.Delete): Promise<Envelope | undefined> {
    this.#isClosing ||= how !== Operation.Pause && !isCalledBack(this);
    if (!this.#opened) await this.opening;
    const operation = how === Operation.Close && this.persistence ? Operation.Pause : how;
    const answer = await (how === Operation.Pause
      ? this.perform({ operation }, {})
      : this.performUnlessGone({ operation }, {}));
    if (answer && this.persistence) {
      this.#isClosing = true;
      frozen.delete(this.id);
      if (operation === Operation.Pause && this.transport.freezes && answer.envelope.execution.engine === "process") {
        frozen.set(this.id, this);
      }
      for (const id of [...frozen.keys()].slice(0, -MOST_FROZEN)) frozen.delete(id);
    }
    return answer?.envelope;
  }

  /** Only a persistent sandbox has this. */
  get persistence(): { resumed: "memory" | "files" | null } | null {
    return (this.#opened?.envelope.result ?? null) as { resumed: "memory" | "files" | null } | null;
  }

  /** One that is still frozen in this process has the tools and the policy that it was opened with. */
  static async attach(transport: Transport, id: string, options: CancelOptions): Promise<Session> {
    const held = frozen.get(id);
    if (held) {
      const { envelope } = await held.call({ operation: Operation.Resume }, options);
      if (envelope.error?.errorType !== "sandbox_gone") envelope.check();
      frozen.delete(id);
      if (envelope.success) return new Session(held.transport, { ...held.#opened, envelope });
    }
    const order = { operation: Operation.Attach, text: id };
    const session = new Session(transport, (each) => each.#callAtOnce(order, options));
    (await session.opening).envelope.check();
    return session;
  }
}
