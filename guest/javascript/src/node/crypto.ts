/** Random values from the host, and the common hashes. */
import { hmac } from "@noble/hashes/hmac";
import { md5, sha1 } from "@noble/hashes/legacy";
import { sha224, sha256, sha384, sha512 } from "@noble/hashes/sha2";
import type { CHash } from "@noble/hashes/utils";

import { gap, markMissing, refuseOptions } from "../gaps";
import { host } from "../host";
import { afterWork } from "../loop";
import { bytesOf } from "../web/encoding";
import { DATA_TYPES, wrongType } from "./arguments";
import { asBuffer, Buffer } from "./buffer";

const HASHES: Record<string, CHash | undefined> = { md5, sha1, sha224, sha256, sha384, sha512 };

type Data = string | ArrayBufferView | ArrayBuffer;

function getRandomValues<View extends ArrayBufferView>(view: View): View {
  host.fillRandom(bytesOf(view));
  return view;
}

const randomBytes = (count: number): Buffer => asBuffer(getRandomValues(new Uint8Array(count)));

function randomUUID(): string {
  const bytes = randomBytes(16);
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function randomInt(first: number, second?: number): number {
  const [least, span] = second === undefined ? [0, first] : [first, second - first];
  if (!Number.isSafeInteger(span) || span < 1 || span >= 2 ** 48)
    throw new RangeError("the range is empty or too wide");
  for (;;) {
    const drawn = randomBytes(6).readUIntBE(0, 6);
    if (drawn < 2 ** 48 - (2 ** 48 % span)) return least + (drawn % span);
  }
}

function hashNamed(name: string): CHash {
  const hash = HASHES[name.toLowerCase().replace("-", "")];
  if (!hash) throw gap(`hash named ${name}, only ${Object.keys(HASHES).join(", ")}`);
  return hash;
}

const toData = (data: Data, encoding?: string): Uint8Array =>
  typeof data === "string" ? Buffer.from(data, encoding) : bytesOf(data);

class Hash {
  readonly #state: { update(data: Uint8Array): unknown; digest(): Uint8Array };

  constructor(name: string, key?: Data) {
    this.#state = key === undefined ? hashNamed(name).create() : hmac.create(hashNamed(name), toData(key));
  }

  update(data: Data, encoding?: string): this {
    if (typeof data !== "string" && !ArrayBuffer.isView(data)) throw wrongType("data", DATA_TYPES, data);
    this.#state.update(toData(data, encoding));
    return this;
  }

  digest(encoding?: string): Buffer | string {
    const bytes = asBuffer(this.#state.digest());
    return encoding ? bytes.toString(encoding) : bytes;
  }
}

const subtle = {
  digest: (algorithm: string | { name: string }, data: Data): Promise<ArrayBufferLike> =>
    Promise.resolve().then(
      () => hashNamed(typeof algorithm === "string" ? algorithm : algorithm.name)(toData(data)).buffer,
    ),
};

export const webCrypto = { getRandomValues, randomUUID, subtle };

markMissing(Hash.prototype, "Hash");
markMissing(subtle, "subtle", "crypto.subtle");

/** Its last argument may be a callback. */
function orLater<Given extends unknown[]>(make: (...values: Given) => unknown): (...values: unknown[]) => unknown {
  return (...values) => {
    const callback =
      typeof values.at(-1) === "function" ? (values.pop() as (error: null, made: unknown) => void) : undefined;
    const made = make(...(values as Given));
    return callback ? afterWork(() => callback(null, made)) : made;
  };
}

function timingSafeEqual(first: Data, second: Data): boolean {
  const [a, b] = [toData(first), toData(second)];
  if (a.length === b.length) return a.reduce((differences, byte, i) => differences | (byte ^ b[i]), 0) === 0;
  const error = new RangeError("Input buffers must have the same byte length");
  throw Object.assign(error, { code: "ERR_CRYPTO_TIMING_SAFE_EQUAL_LENGTH" });
}

export const nodeCrypto = {
  ...webCrypto,
  webcrypto: webCrypto,
  randomBytes: orLater(randomBytes),
  randomInt: orLater(randomInt),
  timingSafeEqual,
  createHash: (name: string, options?: object): Hash => (
    refuseOptions(options, "a hash", ["outputLength"]),
    new Hash(name)
  ),
  createHmac: (name: string, key: Data): Hash => new Hash(name, key),
};
