/** The two kinds of guest: an interpreter, from its snapshot, and a module of the user's. */

import { Unsupported } from "./binary";
import { type Bytes, Fields } from "./frames";
import type { Init } from "./init";
import { Ending } from "./host";
import { jspi, type Launch } from "./messages";
import { fit, type Fitted, MOST_PAGES, PAGE_SIZE, REFUSED, type Signature } from "./module";

const DEFAULT_RAM = 512 << 20;
/** The image ends in spare heap, which is the run's to use and so counts against it. */
const SPARE_PAGES = 12;
/**
 * What fits the half megabyte of stack that a Worker has, so that endless recursion is an error of the language and not
 * a trap: bytes of QuickJS's stack, and CPython's nested calls in C.
 */
const DEPTHS = { javascript: 280_000, python: 1500 };

/** An end that the guest did not come to by itself. */
export class Refusal extends Error {
  constructor(
    readonly ending: Ending,
    detail = "",
  ) {
    super(detail);
  }
}

export abstract class Guest {
  /** The pages that do not count against the run. */
  warmPages = 0;
  protected exports: WebAssembly.Exports | undefined;

  constructor(protected readonly init: Init) {}

  get wasRefusedMemory(): boolean {
    return !!(this.exports?.[REFUSED] as WebAssembly.Global | undefined)?.value;
  }

  /** Runs none of the user's code, so the run's clock has not started. */
  abstract load(launch: Launch): Promise<void>;
  abstract run(launch: Launch): Promise<Ending>;

  protected async call(name: string, ...values: (number | bigint)[]): Promise<unknown> {
    const exported = this.exports![name] as (...values: unknown[]) => unknown;
    // Even if it never suspends, a guest gets a larger stack that way.
    return await (jspi.Suspending ? jspi.promising(exported) : exported)(...values);
  }
}

export class Interpreter extends Guest {
  #ram = 0;

  constructor(
    init: Init,
    readonly module: WebAssembly.Module,
    readonly image: Bytes,
    readonly language: keyof typeof DEPTHS,
  ) {
    super(init);
  }

  /** A memory's cap is fixed as it is made, so a spare is made for the default. */
  async load({ ram } = { ram: DEFAULT_RAM }): Promise<void> {
    if (ram === this.#ram) return;
    const stretches = new Fields(this.image);
    const initial = stretches.number() / PAGE_SIZE;
    this.warmPages = initial - SPARE_PAGES;
    const maximum = Math.min(this.warmPages + Math.floor(ram / PAGE_SIZE), MOST_PAGES);
    const memory = new WebAssembly.Memory({ initial, maximum });
    const bytes = new Uint8Array(memory.buffer);
    while (stretches.rest.length) {
      const address = stretches.number();
      bytes.set(stretches.bytes(), address);
    }
    this.exports = (await WebAssembly.instantiate(this.module, this.init.importsFor(memory))).exports;
    this.#ram = ram;
  }

  async run(): Promise<Ending> {
    await this.call("cloche_limit_depth", DEPTHS[this.language] * (jspi.Suspending ? 2 : 1));
    await this.call("cloche_run");
    return Ending.Finished;
  }
}

const MAX_VALUES = 16;

function readNumber(word: string, type: string): number | bigint | undefined {
  if (type === "f" || type === "F") return /^-?[\d.]/.test(word) && !isNaN(+word) ? +word : undefined;
  const number = /^[+-]?\d{1,20}$/.test(word) ? BigInt(word) : undefined;
  if (number === undefined || number !== BigInt.asIntN(64, number) || type === "?") return undefined;
  return type === "I" ? number : number >= -(2 ** 31) && number < 2 ** 32 ? Number(number) : undefined;
}

function writeNumber(value: number | bigint, type: string): string {
  if (type === "i" || type === "I") return `${value}`;
  if (Number.isFinite(value)) return Object.is(value, -0) ? "-0.0" : `${value}`.replace(/^-?\d+$/, "$&.0");
  return `{"$cloche":"float","value":"${value > 0 ? "inf" : value < 0 ? "-inf" : "nan"}"}`;
}

function readArguments({ parameters, results }: Signature, list: Bytes): (number | bigint)[] {
  if (Math.max(parameters.length, results.length) > MAX_VALUES || results.includes("?")) {
    throw new Refusal(Ending.NoEntry, `an entry may take and return only numbers, up to ${MAX_VALUES}`);
  }
  const words = new Fields(list);
  words.bytes();
  const values = Array.from(parameters, (type) => (words.rest.length ? readNumber(words.text(), type) : undefined));
  if (!words.rest.length && values.every((value) => value !== undefined)) return values;
  throw new Refusal(Ending.NoEntry, `args must be the ${parameters.length} numbers that the entry takes`);
}

export class Module extends Guest {
  #fitted!: Fitted;
  #compiled!: WebAssembly.Module;

  async load({ module }: Launch): Promise<void> {
    try {
      // Only compiling says what is wrong.
      if (!WebAssembly.validate(module)) await WebAssembly.compile(module);
      this.#fitted = fit(module);
      this.#compiled = await WebAssembly.compile(this.#fitted.bytes);
    } catch (error) {
      if (!(error instanceof WebAssembly.CompileError || error instanceof Unsupported)) throw error;
      const cause = error.message.replace(/^WebAssembly\.compile\(\): /, "");
      throw new Refusal(Ending.Rejected, `the module is not valid: ${cause}`);
    }
    for (const { from, name, signature } of this.#fitted.imports) {
      if (this.init.offers(from, name, signature)) continue;
      throw new Refusal(Ending.Rejected, `the module imports more than WASI preview 1: ${from}::${name}`);
    }
  }

  #find(name: string): Signature {
    const signature = this.#fitted.exports.get(name);
    if (signature) return signature;
    throw new Refusal(Ending.NoEntry, `the module exports no function named ${name}`);
  }

  async #callPlain(name: string): Promise<void> {
    const { parameters, results } = this.#find(name);
    if (parameters || results) throw new Refusal(Ending.Rejected, `the module cannot run: ${name} has the wrong type`);
    await this.call(name);
  }

  async run({ ram, entry, arguments: list }: Launch): Promise<Ending> {
    const [initial, most] = this.#fitted.pages;
    const maximum = Math.min(most, Math.floor(ram / PAGE_SIZE));
    if (initial > maximum) throw new Refusal(Ending.Memory);
    // A module may have a start function, which is the user's code like any other.
    const imports = this.init.importsFor(new WebAssembly.Memory({ initial, maximum }));
    this.exports = (await WebAssembly.instantiate(this.#compiled, imports)).exports;
    if (!entry) {
      await this.#callPlain("_start");
      return Ending.Exited;
    }

    const signature = this.#find(entry);
    const values = readArguments(signature, list);
    if (this.#fitted.exports.has("_initialize")) await this.#callPlain("_initialize");
    const returned = [await this.call(entry, ...values)].flat() as (number | bigint)[];
    const results = Array.from(signature.results, (type, index) => writeNumber(returned[index], type));
    this.init.return(results.length > 1 ? `[${results.join()}]` : (results[0] ?? "null"));
    return Ending.Finished;
  }
}
